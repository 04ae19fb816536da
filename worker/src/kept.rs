//! Runs that are on disk and stay in memory for their readers, until new frames need the room.

use std::collections::VecDeque;
use std::sync::Arc;

use humpyard_file::Sorted;
use humpyard_proto::SlotKey;

use crate::budget::Permit;

/// Blocks that have passed their checks, with the memory reserved for them.
pub struct Frame {
    pub bytes: Box<[u8]>,
    pub permit: Permit,
}

impl AsRef<[u8]> for Frame {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// A run in memory, as a read holds it.
pub type SortedRun = Arc<Sorted<Frame>>;

/// What entitles a run to its memory. A read finds the run through this, and then holds only the
/// run, so reads that overlap cannot keep one for ever.
pub struct HeldRun(pub SortedRun);

/// Oldest first.
#[derive(Default)]
pub struct Kept {
    runs: VecDeque<(SlotKey, Arc<HeldRun>)>,
    bytes: usize,
}

fn charge(run: &HeldRun) -> usize {
    run.0.frames().iter().map(|frame| frame.permit.num_permits()).sum()
}

impl Kept {
    /// What the runs have reserved.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn add(&mut self, key: SlotKey, run: Arc<HeldRun>) {
        self.bytes += charge(&run);
        self.runs.push_back((key, run));
    }

    pub fn drop_oldest(&mut self, least_bytes: usize) {
        let allowed = self.bytes.saturating_sub(least_bytes);
        while self.bytes > allowed
            && let Some((_, run)) = self.runs.pop_front()
        {
            self.bytes -= charge(&run);
        }
    }

    pub fn drop_slot(&mut self, key: SlotKey) {
        self.runs.retain(|(owner, run)| {
            self.bytes -= if *owner == key { charge(run) } else { 0 };
            *owner != key
        });
    }
}
