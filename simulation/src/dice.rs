//! The one source of a seed's choices.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

#[derive(Clone)]
pub struct Dice(Arc<Mutex<ChaCha8Rng>>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(ChaCha8Rng::seed_from_u64(seed))))
    }

    pub fn word(&self) -> u64 {
        self.0.lock().random()
    }

    pub fn within(&self, range: Range<usize>) -> usize {
        self.0.lock().random_range(range)
    }

    pub fn one_in(&self, times: usize) -> bool {
        self.within(0..times) == 0
    }

    pub fn millis(&self, range: Range<usize>) -> Duration {
        Duration::from_millis(self.within(range) as u64)
    }

    pub fn pick<'a, T>(&self, items: &'a [T]) -> &'a T {
        &items[self.within(0..items.len())]
    }
}
