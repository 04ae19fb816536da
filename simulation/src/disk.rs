//! A worker's disk in memory. It can be slow, hang, fill, fail, rot and lose what was not synced.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use humpyard_worker::{Catalogue, Disk, DiskFile, Job, Lane};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::dice::Dice;

#[derive(Default)]
pub struct Faults {
    /// Counts the processes that have used the disk. A job ends with its own.
    pub process: u64,
    pub hung: bool,
    pub slow: bool,
    pub full: bool,
    /// After this many more operations every one fails, so a job can stop between any two.
    pub failing_after: Option<usize>,
}

impl Faults {
    fn operate(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.failing_after {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the disk has failed"))?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    /// Files only grow, so what is synced is a prefix.
    synced: usize,
    published_at: Option<Duration>,
    /// A fault has changed it, or has failed a read of it.
    harmed: bool,
}

struct File {
    contents: Mutex<Contents>,
    faults: Arc<Mutex<Faults>>,
}

#[derive(Clone, Default)]
struct Folder {
    files: BTreeMap<String, Arc<File>>,
    catalogue: BTreeMap<String, Vec<u8>>,
}

pub struct SimulatedDisk {
    pub faults: Arc<Mutex<Faults>>,
    path: PathBuf,
    dice: Dice,
    folder: Mutex<Folder>,
    /// The folder as of its last sync.
    durable: Mutex<Folder>,
}

impl SimulatedDisk {
    pub fn new(path: String, dice: Dice) -> Arc<Self> {
        let (faults, folder, durable) = Default::default();
        Arc::new(Self { faults, path: path.into(), dice, folder, durable })
    }

    /// Names go back to their last sync or stay, and files keep any part of their unsynced ends.
    pub fn cut_power(&self) {
        let (mut folder, mut durable) = (self.folder.lock(), self.durable.lock());
        if self.dice.one_in(2) {
            folder.files = durable.files.clone();
        }
        if self.dice.one_in(2) {
            folder.catalogue = durable.catalogue.clone();
        }
        for file in folder.files.values() {
            let Contents { bytes, synced, .. } = &mut *file.contents.lock();
            bytes.truncate(self.dice.within(*synced..bytes.len() + 1));
            *synced = bytes.len();
        }
        *durable = folder.clone();
    }

    pub fn wipe(&self) {
        (*self.folder.lock(), *self.durable.lock()) = Default::default();
    }

    pub fn spoil_catalogue(&self) {
        self.folder.lock().catalogue.retain(|_, manifest| {
            let at = self.dice.within(0..manifest.len());
            manifest[at] ^= 1;
            self.dice.one_in(2)
        });
    }

    /// Flips a bit in one of the slot files, cuts it short or deletes it. False if there is none.
    pub fn rot(&self) -> bool {
        let names = self.slot_files();
        let Some(name) = (!names.is_empty()).then(|| self.dice.pick(&names)) else { return false };
        let file = self.folder.lock().files[name].clone();
        let Contents { bytes, synced, harmed, .. } = &mut *file.contents.lock();
        if bytes.is_empty() {
            return false;
        }
        let at = self.dice.within(0..bytes.len());
        match self.dice.within(0..4) {
            0 => bytes.truncate(at),
            1 => _ = self.folder.lock().files.remove(name),
            _ => bytes[at] ^= 1 << self.dice.within(0..8),
        }
        (*synced, *harmed) = (bytes.len().min(*synced), true);
        true
    }

    pub fn slot_files(&self) -> Vec<String> {
        let folder = self.folder.lock();
        folder.files.keys().filter(|name| !name.starts_with("identity")).cloned().collect()
    }

    /// Whether the file has had this name since `time`, and no fault has touched it.
    pub fn is_sound_since(&self, name: &str, time: Duration) -> bool {
        self.folder.lock().files.get(name).is_some_and(|file| {
            let contents = file.contents.lock();
            !contents.harmed && contents.published_at.is_some_and(|at| at <= time)
        })
    }
}

impl Disk for SimulatedDisk {
    fn folder(&self) -> &Path {
        &self.path
    }

    fn execute(&self, _: Lane, job: Job) {
        let (faults, process) = (self.faults.clone(), self.faults.lock().process);
        let delay = self.dice.millis(if faults.lock().slow { 500..3000 } else { 0..30 });
        tokio::spawn(async move {
            sleep(delay).await;
            while faults.lock().hung {
                sleep(Duration::from_millis(100)).await;
            }
            if faults.lock().process == process {
                job();
            }
        });
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.faults.lock().operate()?;
        Ok(self.folder.lock().files.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.faults.lock().operate()?;
        let file = Arc::new(File { contents: Mutex::default(), faults: self.faults.clone() });
        self.folder.lock().files.insert(name.into(), file.clone());
        Ok(file)
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let file = self.folder.lock().files.get(name).cloned().ok_or(io::ErrorKind::NotFound)?;
        file.operate()?;
        Ok(file)
    }

    fn publish(&self, from: &str, to: &str) -> io::Result<()> {
        self.faults.lock().operate()?;
        let mut folder = self.folder.lock();
        let file = folder.files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        file.contents.lock().published_at = turmoil::sim_elapsed();
        folder.files.insert(to.into(), file);
        self.faults.lock().operate()?;
        *self.durable.lock() = folder.clone();
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.faults.lock().operate()?;
        self.folder.lock().files.remove(name);
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let mut faults = self.faults.lock();
        faults.operate().map(|()| if faults.full { 0 } else { 1 << 40 })
    }

    fn catalogue(&self) -> &dyn Catalogue {
        self
    }
}

impl Catalogue for SimulatedDisk {
    fn get(&self, name: &str) -> Option<Vec<u8>> {
        self.folder.lock().catalogue.get(name).cloned()
    }

    fn put(&self, name: &str, manifest: &[u8]) {
        self.folder.lock().catalogue.insert(name.into(), manifest.into());
    }

    fn remove(&self, name: &str) {
        self.folder.lock().catalogue.remove(name);
    }
}

impl File {
    fn operate(&self) -> io::Result<()> {
        self.faults.lock().operate().inspect_err(|_| self.contents.lock().harmed = true)
    }
}

impl DiskFile for File {
    fn write_at(&self, offset: u64, new: &[u8]) -> io::Result<()> {
        self.operate()?;
        let bytes = &mut self.contents.lock().bytes;
        assert!(offset as usize >= bytes.len(), "a write does not append");
        bytes.resize(offset as usize, 0);
        bytes.extend_from_slice(new);
        Ok(())
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.operate()?;
        let contents = self.contents.lock();
        io::Read::read_exact(&mut contents.bytes.get(offset as usize..).unwrap_or_default(), into)
    }

    fn size(&self) -> io::Result<u64> {
        self.operate().map(|()| self.contents.lock().bytes.len() as u64)
    }

    fn sync(&self) -> io::Result<()> {
        self.operate()?;
        let Contents { bytes, synced, .. } = &mut *self.contents.lock();
        *synced = bytes.len();
        Ok(())
    }
}
