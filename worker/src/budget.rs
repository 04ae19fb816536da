//! The worker's one memory limit, divided so that no part can wait for another in a cycle.
//!
//! Buffers wait only for the disk. A replica in transit waits only for a buffer. A push in transit
//! waits for a buffer and for the peer's replica share. So two full workers that replicate to each
//! other both go on.

use std::sync::Arc;

use bytesize::ByteSize;
use humpyard_proto::{Error, Result};
use humpyard_transport::Hop;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// With less, a share could not hold one whole frame in transit.
pub const MIN_MEMORY_BYTES: u64 = 32 << 20;
const MAX_MEMORY_BYTES: u64 = 1 << 50;

/// A message in transit is also in the transport's receive and send buffers.
const TRANSIT_COPIES: usize = 3;
/// The transport's fixed buffers for one call.
const CALL_BYTES: usize = 32 << 10;

pub type Permit = OwnedSemaphorePermit;

struct Share {
    bytes: usize,
    free: Arc<Semaphore>,
}

impl Share {
    fn new(bytes: usize) -> Self {
        Self { bytes, free: Arc::new(Semaphore::new(bytes)) }
    }

    async fn reserve(&self, bytes: usize) -> Permit {
        assert!(bytes <= self.bytes, "callers check sizes against the protocol's limits");
        self.free.clone().acquire_many_owned(bytes as u32).await.expect("shares are never closed")
    }

    fn used(&self) -> usize {
        self.bytes - self.free.available_permits()
    }
}

pub struct Budget {
    limit_bytes: u64,
    buffers: Share,
    pushes: Share,
    replicas: Share,
    fetches: Share,
    pressure: Notify,
}

impl Budget {
    pub fn new(limit_bytes: u64) -> Result<Self> {
        if !(MIN_MEMORY_BYTES..=MAX_MEMORY_BYTES).contains(&limit_bytes) {
            let [given, least, most] =
                [limit_bytes, MIN_MEMORY_BYTES, MAX_MEMORY_BYTES].map(ByteSize);
            return Err(Error::invalid(format!(
                "--memory is {given} and must be from {least} to {most}; give it a unit, as in 1GiB"
            )));
        }
        let eighth = (limit_bytes / 8) as usize;
        Ok(Self {
            limit_bytes,
            buffers: Share::new(5 * eighth),
            pushes: Share::new(eighth),
            replicas: Share::new(eighth),
            fetches: Share::new(eighth),
            pressure: Notify::new(),
        })
    }

    /// Room to receive a frame and pass it on.
    pub async fn transit(&self, hop: Hop, frame_bytes: usize) -> Permit {
        let share = if hop == Hop::ToPrimary { &self.pushes } else { &self.replicas };
        share.reserve(TRANSIT_COPIES * frame_bytes + CALL_BYTES).await
    }

    /// Room to read a page and send it.
    pub async fn fetch(&self, page_bytes: usize) -> Permit {
        self.fetches.reserve(2 * page_bytes + CALL_BYTES).await
    }

    /// Room to keep data until it is flushed. Call [`Self::buffered`] once a flusher can find it.
    pub async fn buffer(&self, bytes: usize) -> Permit {
        self.buffers.reserve(bytes).await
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

    /// Completes when more is buffered, after this call, while [`Self::should_flush`] holds.
    pub fn next_pressure(&self) -> impl Future<Output = ()> {
        self.pressure.notified()
    }

    pub fn used_bytes(&self) -> u64 {
        [&self.buffers, &self.pushes, &self.replicas, &self.fetches]
            .iter()
            .map(|s| s.used() as u64)
            .sum()
    }

    pub fn limit_bytes(&self) -> u64 {
        self.limit_bytes
    }
}
