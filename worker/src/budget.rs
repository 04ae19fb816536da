//! One disk's part of the memory limit, divided so that no share can wait for another in a cycle.
//!
//! Buffers wait only for the disk. A replica in transit waits only for a buffer. A push in transit
//! waits for a buffer and for the peer's replica share. So two full workers that replicate to each
//! other both go on. Disks share no memory, so one that hangs holds up no other.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytesize::ByteSize;
use humpyard_proto::{Error, Result, RunId};
use humpyard_transport::Hop;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// With less, a share could not hold one whole frame in transit.
pub const MIN_MEMORY_PER_DISK: u64 = 32 << 20;
const MAX_MEMORY_BYTES: u64 = 1 << 50;

/// A message in transit is also in the transport's receive and send buffers.
const TRANSIT_COPIES: usize = 3;
/// The transport's fixed buffers for one call.
const CALL_BYTES: usize = 32 << 10;

pub type Permit = OwnedSemaphorePermit;

struct Share {
    bytes: usize,
    free: Arc<Semaphore>,
    /// Only the head of each application's queue waits for `free`, so applications take turns.
    queues: Mutex<BTreeMap<RunId, Arc<tokio::sync::Mutex<()>>>>,
}

impl Share {
    fn new(bytes: usize) -> Self {
        Self { bytes, free: Arc::new(Semaphore::new(bytes)), queues: Mutex::default() }
    }

    async fn reserve(&self, run: RunId, bytes: usize) -> Permit {
        assert!(bytes <= self.bytes, "callers check sizes against the protocol's limits");
        // This overtakes nobody, because a waiter gets what is freed first.
        if let Ok(permit) = self.free.clone().try_acquire_many_owned(bytes as u32) {
            return permit;
        }
        let queue = {
            let mut queues = self.queues.lock();
            queues.retain(|_, queue| Arc::strong_count(queue) > 1);
            queues.entry(run).or_default().clone()
        };
        let _turn = queue.lock().await;
        self.free.clone().acquire_many_owned(bytes as u32).await.expect("shares are never closed")
    }

    fn used(&self) -> usize {
        self.bytes - self.free.available_permits()
    }
}

pub struct Budget {
    buffers: Share,
    pushes: Share,
    replicas: Share,
    fetches: Share,
    pressure: Notify,
}

impl Budget {
    /// The budget of each of `disks` disks, which have `limit_bytes` between them.
    pub fn new(limit_bytes: u64, disks: usize) -> Result<Self> {
        let least = MIN_MEMORY_PER_DISK * disks as u64;
        if !(least..=MAX_MEMORY_BYTES).contains(&limit_bytes) {
            let [given, least, each, most] =
                [limit_bytes, least, MIN_MEMORY_PER_DISK, MAX_MEMORY_BYTES].map(ByteSize);
            return Err(Error::invalid(format!(
                "--memory is {given} and must be from {least} ({each} for each --data-dir) to \
                 {most}; give it a unit, as in 1GiB"
            )));
        }
        let eighth = limit_bytes as usize / disks / 8;
        Ok(Self {
            buffers: Share::new(5 * eighth),
            pushes: Share::new(eighth),
            replicas: Share::new(eighth),
            fetches: Share::new(eighth),
            pressure: Notify::new(),
        })
    }

    /// Room to receive a frame and pass it on.
    pub async fn transit(&self, run: RunId, hop: Hop, frame_bytes: usize) -> Permit {
        let share = if hop == Hop::ToPrimary { &self.pushes } else { &self.replicas };
        share.reserve(run, TRANSIT_COPIES * frame_bytes + CALL_BYTES).await
    }

    /// Room to read a page and send it.
    pub async fn fetch(&self, run: RunId, page_bytes: usize) -> Permit {
        self.fetches.reserve(run, 2 * page_bytes + CALL_BYTES).await
    }

    /// Room to keep data until it is flushed. Call [`Self::buffered`] once a flusher can find it.
    pub async fn buffer(&self, run: RunId, bytes: usize) -> Permit {
        self.buffers.reserve(run, bytes).await
    }

    pub fn buffered(&self) {
        if self.should_flush() {
            self.pressure.notify_waiters();
        }
    }

    /// Flushing starts at half full: later would stall senders, and sooner would shorten runs.
    pub fn should_flush(&self) -> bool {
        self.buffers.used() > self.buffers.bytes / 2
    }

    /// Whether frames come faster than the disk takes them.
    pub fn is_backed_up(&self) -> bool {
        self.buffers.used() > self.buffers.bytes / 8 * 7
    }

    /// Completes when more is buffered, after this call, while [`Self::should_flush`] holds.
    pub fn next_pressure(&self) -> impl Future<Output = ()> {
        self.pressure.notified()
    }

    pub fn buffered_bytes(&self) -> u64 {
        self.buffers.used() as u64
    }

    pub fn used_bytes(&self) -> u64 {
        [&self.buffers, &self.pushes, &self.replicas, &self.fetches]
            .iter()
            .map(|s| s.used() as u64)
            .sum()
    }
}
