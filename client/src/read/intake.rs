//! The memory that a reader holds between calls. The pool can take it back from an idle reader,
//! such as one that a `LIMIT` has abandoned; if it is used again, its ledger says what to fetch.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::pass::{Page, Pass};
use crate::pool::{Permit, Reclaim};

/// Readers that are in use must keep their pages, or they would evict each other in turn.
const IDLE_AFTER: Duration = Duration::from_secs(1);

pub struct Intake {
    pub pass: Option<Pass>,
    /// Passes in a row that delivered nothing.
    pub fruitless_passes: u32,
    /// Unread blocks; the top is read first.
    pub pages: Vec<Page>,
    /// Blocks that overtook another, by stream and sequence number.
    pub early: BTreeMap<(usize, u32), Page>,
    pub last_used: Instant,
    _floor: Permit,
}

impl Intake {
    pub fn new(floor: Permit) -> Self {
        Self {
            pass: None,
            fruitless_passes: 0,
            pages: Vec::new(),
            early: BTreeMap::new(),
            last_used: Instant::now(),
            _floor: floor,
        }
    }
}

impl Reclaim for Mutex<Option<Intake>> {
    fn release_if_idle(&self) {
        if let Ok(mut intake) = self.try_lock() {
            intake.take_if(|intake| intake.last_used.elapsed() >= IDLE_AFTER);
        }
    }
}
