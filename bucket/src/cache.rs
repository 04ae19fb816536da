//! Byte ranges of objects, fetched once for all the readers in a process.
//!
//! Readers go through partitions in order, so what follows one reader's bytes is another's. The
//! cache never waits for room: a read that finds none goes straight to the store.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use humpyard_proto::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

use crate::upload::MAX_OBJECT_BYTES;
use crate::{Bucket, Name, Object};

/// A store's first byte takes about as long as this many more, so longer requests gain little.
const WINDOW_BYTES: u64 = 2 << 20;
/// What a range costs besides its bytes.
const OVERHEAD_BYTES: u64 = 256;

/// One request's bytes. Whoever needs them first fetches them, and the others wait.
struct Window {
    range: Range<u64>,
    bytes: OnceCell<Bytes>,
}

impl Window {
    fn new(range: Range<u64>) -> Arc<Self> {
        Arc::new(Self { range, bytes: OnceCell::new() })
    }

    fn cost(&self) -> u64 {
        self.range.end - self.range.start + OVERHEAD_BYTES
    }

    async fn load(&self, bucket: &Bucket, object: Object) -> Result<&Bytes> {
        // The answer can be a slice of a larger receive buffer, which a copy lets go of.
        let read =
            async || Ok(Bytes::copy_from_slice(&bucket.read(object, self.range.clone()).await?));
        self.bytes.get_or_try_init(read).await
    }
}

/// An object, and where a window starts in it. An object's windows never overlap.
type Key = (Name, u64);

#[derive(Default)]
struct State {
    /// Each with the time of its last use.
    windows: BTreeMap<Key, (Arc<Window>, u64)>,
    by_use: BTreeMap<u64, Key>,
    clock: u64,
    free_bytes: u64,
    prefetches: JoinSet<()>,
}

pub struct Cache {
    pub(crate) bucket: Arc<Bucket>,
    capacity_bytes: u64,
    state: Mutex<State>,
}

impl Cache {
    pub fn new(bucket: Arc<Bucket>, capacity_bytes: u64) -> Self {
        let state = Mutex::new(State { free_bytes: capacity_bytes, ..State::default() });
        Self { bucket, capacity_bytes, state }
    }

    pub fn bucket(&self) -> &Arc<Bucket> {
        &self.bucket
    }

    pub fn capacity_bytes(&self) -> u64 {
        self.capacity_bytes
    }

    pub fn used_bytes(&self) -> u64 {
        self.capacity_bytes - self.state.lock().free_bytes
    }

    /// Drops what it has of the objects that are `gone`.
    pub fn forget(&self, gone: impl Fn(&Name) -> bool) {
        let mut state = self.state.lock();
        let keys: Vec<Key> = state.windows.keys().filter(|key| gone(&key.0)).copied().collect();
        keys.iter().for_each(|key| state.remove(key));
    }

    /// The `wanted` bytes, in pieces. With `around`, what must be fetched is widened within that
    /// range and kept, and whole windows after it are fetched ahead.
    pub(crate) async fn read(
        &self,
        object: Object,
        wanted: Range<u64>,
        around: Option<Range<u64>>,
    ) -> Result<Vec<Bytes>> {
        if wanted.end > object.bytes || object.bytes > MAX_OBJECT_BYTES {
            return Err(Error::corrupt("its index points past its end"));
        }
        let windows = self.plan(object, &wanted, around);
        try_join_all(windows.iter().map(async |window| {
            let Range { start, end } = window.range;
            let part =
                (wanted.start.max(start) - start) as usize..(wanted.end.min(end) - start) as usize;
            Ok(window.load(&self.bucket, object).await?.slice(part))
        }))
        .await
    }

    fn plan(
        &self,
        object: Object,
        wanted: &Range<u64>,
        around: Option<Range<u64>>,
    ) -> Vec<Arc<Window>> {
        let keeps = around.is_some();
        let around = around.unwrap_or(wanted.clone());
        let mut state = self.state.lock();
        let (mut windows, mut position) = (Vec::new(), wanted.start);
        while position < wanted.end {
            let window = state.find(object.name, position).unwrap_or_else(|gap| {
                let earliest = if windows.is_empty() { around.start } else { position };
                let start = gap.start.max(earliest.min(position));
                let end = gap.end.min(wanted.end.max(around.end.min(start + WINDOW_BYTES)));
                let kept = keeps.then(|| state.insert(object.name, start..end)).flatten();
                kept.unwrap_or_else(|| Window::new(position..end.min(wanted.end)))
            });
            position = window.range.end;
            windows.push(window);
        }
        while state.prefetches.try_join_next().is_some() {}
        while position + WINDOW_BYTES <= around.end {
            position = match state.find(object.name, position) {
                Ok(window) => window.range.end,
                Err(gap) => {
                    let end = gap.end.min(position + WINDOW_BYTES);
                    let Some(window) = state.insert(object.name, position..end) else { break };
                    let bucket = self.bucket.clone();
                    // A failure is left for the reader that needs the bytes.
                    state.prefetches.spawn(async move { _ = window.load(&bucket, object).await });
                    end
                }
            };
        }
        windows
    }
}

impl State {
    /// The window that has the byte at `position`, or else the gap that it is in.
    fn find(&mut self, name: Name, position: u64) -> Result<Arc<Window>, Range<u64>> {
        let before = self.windows.range_mut((name, 0)..=(name, position)).next_back();
        let start = match before {
            Some((key, (window, used))) if position < window.range.end => {
                self.clock += 1;
                self.by_use.remove(&std::mem::replace(used, self.clock));
                self.by_use.insert(self.clock, *key);
                return Ok(window.clone());
            }
            before => before.map_or(0, |(_, (window, _))| window.range.end),
        };
        let after = self.windows.range((name, position)..=(name, u64::MAX)).next();
        Err(start..after.map_or(u64::MAX, |(key, _)| key.1))
    }

    /// Makes room among the windows that nobody is using, the longest unused first.
    fn insert(&mut self, name: Name, range: Range<u64>) -> Option<Arc<Window>> {
        let (key, window) = ((name, range.start), Window::new(range));
        while self.free_bytes < window.cost() {
            let is_idle = |key: &&Key| Arc::strong_count(&self.windows[*key].0) == 1;
            let oldest = *self.by_use.values().find(is_idle)?;
            self.remove(&oldest);
        }
        self.free_bytes -= window.cost();
        self.clock += 1;
        self.windows.insert(key, (window.clone(), self.clock));
        self.by_use.insert(self.clock, key);
        Some(window)
    }

    fn remove(&mut self, key: &Key) {
        if let Some((window, used)) = self.windows.remove(key) {
            self.by_use.remove(&used);
            self.free_bytes += window.cost();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use humpyard_proto::{ErrorKind, SlotKey};

    use super::*;
    use crate::{Owner, Upload};

    #[tokio::test]
    async fn any_reads_give_their_bytes_within_the_capacity_and_kept_ones_outlast_the_object() {
        let folder = tempfile::tempdir().unwrap();
        let location = format!("file://{}", folder.path().display()).parse().unwrap();
        let bucket = Bucket::open(&location, Duration::from_secs(5)).unwrap();
        let name = Name { owner: Owner(1), key: SlotKey::new(1, 0), id: 7 };
        let bytes: Vec<u8> = (0..12u32 << 20).map(|n| (n % 251) as u8).collect();
        let mut upload = Upload::new(bucket.clone(), name);
        upload.write(&bytes, |_| None).await.unwrap();
        let object = upload.finish().await.unwrap();

        let mut seed = 1u64;
        let mut below = |bound: u64| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            (seed >> 33) % bound
        };
        for capacity in [0, 100_000, 5 << 20] {
            let cache = Cache::new(bucket.clone(), capacity);
            for _ in 0..300 {
                let (scale, start) = (2 << below(21), below(object.bytes));
                let end = object.bytes.min(start + 1 + below(scale));
                let around =
                    start.saturating_sub(below(scale))..object.bytes.min(end + below(4 * scale));
                let read = cache.read(object, start..end, (below(4) > 0).then_some(around)).await;
                assert!(read.unwrap().concat() == bytes[start as usize..end as usize]);
                assert!(cache.used_bytes() <= capacity);
            }
        }

        let cache = Cache::new(bucket.clone(), 1 << 20);
        cache.read(object, 10..20, Some(10..1000)).await.unwrap();
        bucket.remove(name.owner, None).await.unwrap();
        assert_eq!(cache.read(object, 900..1000, None).await.unwrap().concat(), bytes[900..1000]);
        assert_eq!(cache.read(object, 900..1001, None).await.unwrap_err().kind(), ErrorKind::Lost);
        cache.forget(|_| true);
        assert_eq!(cache.used_bytes(), 0);
    }
}
