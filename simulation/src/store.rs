//! A master's store in memory, which a power cut takes back to some write since the last sync.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use humpyard_master::{Change, Store};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::dice::Dice;

type Pairs = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Default)]
struct Contents {
    current: Pairs,
    durable: Pairs,
    unsynced: VecDeque<Vec<Change>>,
    writes: usize,
}

impl Contents {
    fn sync_through(&mut self, write: usize) {
        let count = self.unsynced.len().saturating_sub(self.writes - write);
        self.unsynced.drain(..count).for_each(|changes| apply(&mut self.durable, &changes));
    }
}

fn apply(pairs: &mut Pairs, changes: &[Change]) {
    for change in changes {
        match change {
            Change::Put(key, value) => _ = pairs.insert(key.clone(), value.clone()),
            Change::Delete(keys) => pairs.retain(|key, _| !keys.contains(key)),
        }
    }
}

pub struct SimulatedStore {
    contents: Arc<Mutex<Contents>>,
    dice: Dice,
}

impl SimulatedStore {
    pub fn new(dice: Dice) -> Arc<Self> {
        Arc::new(Self { contents: Arc::default(), dice })
    }

    pub fn cut_power(&self) {
        let mut contents = self.contents.lock();
        let last_kept = contents.writes - self.dice.within(0..contents.unsynced.len() + 1);
        contents.sync_through(last_kept);
        contents.unsynced.clear();
        contents.current = contents.durable.clone();
    }

    pub fn wipe(&self) {
        *self.contents.lock() = Contents::default();
    }
}

impl Store for SimulatedStore {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Ok(self.contents.lock().current.get(key).cloned())
    }

    fn scan(&self, keys: Range<Vec<u8>>, only_last: bool) -> io::Result<Vec<Vec<u8>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let contents = self.contents.lock();
        let values = contents.current.range(keys).map(|(_, value)| value.clone());
        Ok(if only_last { values.rev().take(1).collect() } else { values.collect() })
    }

    fn write(&self, changes: Vec<Change>, sync: bool) -> BoxFuture<'static, io::Result<()>> {
        let mut contents = self.contents.lock();
        apply(&mut contents.current, &changes);
        contents.unsynced.push_back(changes);
        contents.writes += 1;
        let (shared, write, delay) =
            (self.contents.clone(), contents.writes, self.dice.millis(0..30));
        Box::pin(async move {
            if sync {
                sleep(delay).await;
                shared.lock().sync_through(write);
            }
            Ok(())
        })
    }
}
