//! One disk: how much more it can take, and which of its slots have frames in memory.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use humpyard_proto::{Error, ErrorKind, Result, SlotKey};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::disk::Disk;
use crate::metrics::Metrics;
use crate::slot::Slot;

/// How long a disk takes no frames after a failed write.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Room {
    /// Free when last measured, less what was in memory then and what has been taken since.
    bytes: u64,
    growing_slots: u64,
    failed: bool,
    resting_until: Option<Instant>,
}

pub struct Volume {
    pub disk: Arc<dyn Disk>,
    pub metrics: Arc<Metrics>,
    room: Mutex<Room>,
    dirty: Mutex<BTreeMap<SlotKey, Weak<Slot>>>,
}

impl Volume {
    pub fn new(disk: Arc<dyn Disk>, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self { disk, metrics, room: Mutex::default(), dirty: Mutex::default() })
    }

    /// Sets aside disk space before a frame is acknowledged, because a flush that found the disk
    /// full would lose frames, and probably on the peer too.
    pub fn claim(&self, bytes: u64) -> Result<()> {
        let mut room = self.room.lock();
        room.bytes = room.bytes.checked_sub(bytes).ok_or_else(|| {
            let state = if room.failed || room.resting_until.is_some() {
                "has failed a write"
            } else {
                "is full"
            };
            Error::new(
                ErrorKind::Storage,
                format!("the disk of {} {state}", self.disk.folder().display()),
            )
        })?;
        Ok(())
    }

    pub fn write_failed(&self) {
        let mut room = self.room.lock();
        (room.bytes, room.failed) = (0, true);
    }

    /// Takes a new measurement, and returns the room that it leaves.
    pub fn measured(&self, free_bytes: u64, buffered_bytes: u64, growing_slots: u64) -> u64 {
        let (mut room, now) = (self.room.lock(), Instant::now());
        let resting_until = if room.failed {
            Some(now + REST_AFTER_FAILURE)
        } else {
            room.resting_until.filter(|until| *until > now)
        };
        let bytes =
            if resting_until.is_some() { 0 } else { free_bytes.saturating_sub(buffered_bytes) };
        *room = Room { bytes, growing_slots, failed: false, resting_until };
        bytes
    }

    /// What one more slot could expect to fill.
    pub fn room_for_a_slot(&self) -> u64 {
        let room = self.room.lock();
        room.bytes / (room.growing_slots + 1)
    }

    pub fn slot_opened(&self) {
        self.room.lock().growing_slots += 1;
    }

    pub fn mark_dirty(&self, slot: Arc<Slot>) {
        self.dirty.lock().insert(slot.key(), Arc::downgrade(&slot));
    }

    pub fn mark_clean(&self, key: SlotKey) {
        self.dirty.lock().remove(&key);
    }

    /// The fullest slot makes the longest run, and so the largest reads later.
    pub fn take_fullest(&self) -> Option<Arc<Slot>> {
        let mut dirty = self.dirty.lock();
        let fullest =
            dirty.values().filter_map(Weak::upgrade).max_by_key(|slot| slot.buffered_bytes())?;
        dirty.remove(&fullest.key());
        Some(fullest)
    }
}
