//! Chooses what each disk's flusher threads write next.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use humpyard_proto::{Error, SlotKey};
use parking_lot::Mutex;

use crate::budget::Budget;
use crate::disk::Disk;
use crate::metrics::Metrics;
use crate::slot::Slot;

/// A disk, and its slots that have frames in memory.
pub struct Volume {
    pub disk: Arc<dyn Disk>,
    pub metrics: Arc<Metrics>,
    dirty: Mutex<BTreeMap<SlotKey, Weak<Slot>>>,
}

impl Volume {
    pub fn new(disk: Arc<dyn Disk>, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self { disk, metrics, dirty: Mutex::default() })
    }

    pub fn mark_dirty(&self, slot: Arc<Slot>) {
        self.dirty.lock().insert(slot.key(), Arc::downgrade(&slot));
    }

    pub fn mark_clean(&self, key: SlotKey) {
        self.dirty.lock().remove(&key);
    }

    /// The fullest slot makes the longest run, and so the largest reads later.
    fn take_fullest(&self) -> Option<Arc<Slot>> {
        let mut dirty = self.dirty.lock();
        let fullest =
            dirty.values().filter_map(Weak::upgrade).max_by_key(|slot| slot.buffered_bytes())?;
        dirty.remove(&fullest.key());
        Some(fullest)
    }
}

/// Keeps one flusher thread of `volume` busy whenever memory is short. Never returns.
pub async fn run(volume: Arc<Volume>, budget: Arc<Budget>) -> Error {
    loop {
        let pressure = budget.next_pressure();
        match budget.should_flush().then(|| volume.take_fullest()).flatten() {
            // A failed flush has logged itself, freed its memory and marked the copy lost.
            Some(slot) => _ = slot.flush().await,
            None => pressure.await,
        }
    }
}
