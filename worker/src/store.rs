//! Every copy that this worker holds.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use humpyard_proto::rpc::SlotSize;
use humpyard_proto::{Error, ErrorKind, Generation, Result, SlotKey};
use humpyard_serving::unusable_folder;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use crate::disk::Disk;
use crate::file::{self, Manifest};
use crate::identity::Identity;
use crate::metrics::Metrics;
use crate::slot::Slot;
use crate::volume::Volume;

/// How long pushes to a removed generation are refused. A later straggler's data lasts until the
/// next heartbeat, and no reader can name it.
const REMEMBER_REMOVAL: Duration = Duration::from_secs(600);

#[derive(Default)]
struct Index {
    slots: BTreeMap<SlotKey, Arc<Slot>>,
    removed: HashMap<Generation, Instant>,
}

pub struct Store {
    volumes: Vec<Arc<Volume>>,
    index: Mutex<Index>,
}

/// What a heartbeat reports.
#[derive(Default)]
pub struct Inventory {
    pub generations: Vec<u64>,
    pub growing: Vec<SlotSize>,
    pub stored_bytes: u64,
    pub room_bytes: u64,
}

impl Store {
    /// Takes up the committed files and deletes the others. There is no other way to start, so a
    /// crash and a clean stop are recovered alike.
    pub fn recover(disks: &[Arc<dyn Disk>], metrics: Arc<Metrics>) -> Result<Self> {
        let volumes: Vec<_> =
            disks.iter().map(|disk| Volume::new(disk.clone(), metrics.clone())).collect();
        let mut index = Index::default();
        for volume in &volumes {
            recover_volume(volume, &mut index)
                .map_err(|cause| unusable_folder(volume.disk.folder(), cause))?;
        }
        Ok(Self { volumes, index: Mutex::new(index) })
    }

    pub fn volumes(&self) -> &[Arc<Volume>] {
        &self.volumes
    }

    pub fn get(&self, key: SlotKey) -> Result<Arc<Slot>> {
        let absent = || Error::new(ErrorKind::Lost, format!("it holds no copy of {key}"));
        self.index.lock().find(key)?.ok_or_else(absent)
    }

    /// Opens a new slot on the disk with the most free space for each slot that is filling it.
    pub fn get_or_open(&self, key: SlotKey) -> Result<Arc<Slot>> {
        let mut index = self.index.lock();
        if let Some(slot) = index.find(key)? {
            return Ok(slot);
        }
        let roomiest = self.volumes.iter().max_by_key(|volume| volume.room_for_a_slot());
        let volume = roomiest.expect("a worker has at least one disk");
        volume.slot_opened();
        Ok(index.slots.entry(key).or_insert(Slot::open(key, volume.clone())).clone())
    }

    pub fn remove(&self, generation: Generation) {
        let mut index = self.index.lock();
        index.removed.insert(generation, Instant::now());
        let keys = SlotKey::new(generation.0, 0)..=SlotKey::new(generation.0, u32::MAX);
        let slots: Vec<_> = index.slots.extract_if(keys, |_, _| true).collect();
        drop(index);
        slots.into_iter().for_each(|(_, slot)| slot.remove(removed(generation)));
    }

    /// Counts what is held, and takes `free_bytes`, one per volume, as the basis of new choices.
    pub fn take_inventory(&self, free_bytes: &[u64]) -> Inventory {
        let mut index = self.index.lock();
        index.removed.retain(|_, at| at.elapsed() < REMEMBER_REMOVAL);
        let mut filling = vec![(0, 0); self.volumes.len()];
        let mut inventory = Inventory::default();
        for (key, slot) in &index.slots {
            let (generation, bytes) = (key.generation.0, slot.accepted_bytes());
            inventory.generations.push(generation);
            inventory.stored_bytes += bytes;
            if slot.is_growing() {
                inventory.growing.push(SlotSize { generation, slot: key.slot.0, bytes });
                let on_volume =
                    self.volumes.iter().position(|volume| Arc::ptr_eq(volume, slot.volume()));
                let (buffered, slots) =
                    &mut filling[on_volume.expect("slots are on this store's volumes")];
                (*buffered, *slots) = (*buffered + slot.buffered_bytes() as u64, *slots + 1);
            }
        }
        inventory.generations.dedup();
        for ((volume, free), (buffered, slots)) in self.volumes.iter().zip(free_bytes).zip(filling)
        {
            inventory.room_bytes += volume.measured(*free, buffered, slots);
        }
        self.volumes[0].metrics.holding(index.slots.len(), inventory.stored_bytes);
        inventory
    }

    pub async fn commit_all(&self) {
        let slots: Vec<_> =
            self.index.lock().slots.values().filter(|slot| slot.is_growing()).cloned().collect();
        join_all(slots.iter().map(Slot::commit)).await;
    }
}

impl Index {
    fn find(&self, key: SlotKey) -> Result<Option<Arc<Slot>>> {
        if self.removed.contains_key(&key.generation) {
            return Err(removed(key.generation));
        }
        Ok(self.slots.get(&key).cloned())
    }
}

fn removed(generation: Generation) -> Error {
    Error::new(ErrorKind::Removed, format!("generation {generation} was removed"))
}

fn recover_volume(volume: &Arc<Volume>, index: &mut Index) -> io::Result<()> {
    let disk = &*volume.disk;
    // Without an identity the files could be another cluster's, whose generations overlap ours.
    let ours = Identity::is_on(disk)?;
    for name in disk.list()? {
        let Some(key) = file::key_of(&name) else { continue };
        if !ours || name != file::committed_name(key) {
            disk.catalogue().remove(&name);
            disk.remove(&name)?;
            continue;
        }
        let slot = match load_manifest(disk, &name, key) {
            Ok(manifest) => Slot::recovered(key, volume.clone(), manifest),
            Err(cause) => {
                let error = crate::disk::failure(disk, &name, cause);
                warn!(slot = %key, %error, "a committed copy is unreadable");
                Slot::unreadable(key, volume.clone(), error)
            }
        };
        index.slots.insert(key, slot);
    }
    Ok(())
}

fn load_manifest(disk: &dyn Disk, name: &str, key: SlotKey) -> io::Result<Manifest> {
    if let Some(Ok(manifest)) =
        disk.catalogue().get(name).map(|bytes| Manifest::from_bytes(&bytes, key))
    {
        return Ok(manifest);
    }
    let bytes = Manifest::read_bytes(&*disk.open(name)?)?;
    let manifest = Manifest::from_bytes(&bytes, key)?;
    disk.catalogue().put(name, &bytes);
    Ok(manifest)
}
