//! A real disk that a test can make small, unwritable, slow or stuck.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::sleep;
use std::time::Duration;

use humpyard_worker::{Catalogue, Disk, DiskFile, Job, Lane};

/// What is wrong with a disk.
#[derive(Default)]
pub struct DiskFaults {
    /// If it is not zero, the disk holds only this many bytes.
    pub capacity: AtomicU64,
    pub read_only: AtomicBool,
    /// Its threads block before their next job until this is cleared.
    pub hung: AtomicBool,
    /// How many jobs have met the hang.
    pub stuck_jobs: AtomicU64,
    /// How long each job takes longer.
    pub delay_ms: AtomicU64,
}

pub struct FaultyDisk {
    pub real: Arc<dyn Disk>,
    pub faults: Arc<DiskFaults>,
}

impl Disk for FaultyDisk {
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        if self.faults.read_only.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        }
        self.real.create(name)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let capacity = self.faults.capacity.load(Ordering::Relaxed);
        if capacity == 0 {
            return self.real.free_bytes();
        }
        let sizes = self.list()?.into_iter().filter_map(|name| self.open(&name).ok()?.size().ok());
        Ok(capacity.saturating_sub(sizes.sum()))
    }

    fn folder(&self) -> &Path {
        self.real.folder()
    }

    fn execute(&self, lane: Lane, job: Job) {
        let faults = self.faults.clone();
        let faulty = move || {
            faults
                .stuck_jobs
                .fetch_add(faults.hung.load(Ordering::Relaxed).into(), Ordering::Relaxed);
            while faults.hung.load(Ordering::Relaxed) {
                sleep(Duration::from_millis(20));
            }
            sleep(Duration::from_millis(faults.delay_ms.load(Ordering::Relaxed)));
            job()
        };
        self.real.execute(lane, Box::new(faulty));
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.real.list()
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.real.open(name)
    }

    fn open_uncached(&self, name: &str) -> Option<Arc<dyn DiskFile>> {
        self.real.open_uncached(name)
    }

    fn publish(&self, from: &str, to: &str) -> io::Result<()> {
        self.real.publish(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.real.remove(name)
    }

    fn catalogue(&self) -> &dyn Catalogue {
        self.real.catalogue()
    }
}
