//! Fetches pages ahead of a reader, slot by slot, from whichever copy answers.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use humpyard_proto::block;
use humpyard_proto::limits::{MAX_BLOCK_BYTES, MAX_FRAME_BYTES};
use humpyard_proto::rpc::{self, CopyState, FetchRequest, SlotState, SlotTable};
use humpyard_proto::{Error, ErrorKind, Generation, Recovery, Result, required};
use humpyard_transport::{Address, Backoff, SLOW_CALL, within};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use crate::pool::{self, Permit};
use crate::slots::Slots;

/// Pages that may wait for the reader, besides the one it has and the one on its way.
const PAGES_AHEAD: usize = 2;
/// The transport's receive buffer for a page can be twice its size.
const BUFFER_FACTOR: usize = 2;

/// Whole blocks whose CRCs match.
pub struct Page {
    pub blocks: Bytes,
    pub _permit: Permit,
}

pub struct Failure {
    pub slot: u32,
    pub error: Error,
}

/// One pass over some slots. It may deliver a block twice, and stops when it is dropped.
pub struct Pass {
    pub pages: mpsc::Receiver<Result<Page, Failure>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub struct Fetcher {
    pub slots: Arc<Slots>,
    pub table: Arc<SlotTable>,
    /// In ascending order, which is the order in which each partition's slots were filled.
    pub slot_ids: Vec<u32>,
    pub partitions: Range<u32>,
    pub maps: Range<u32>,
    pub first_sequence: u32,
    /// Which of a slot's copies to try first, counting round.
    pub first_copy: usize,
}

impl Fetcher {
    pub fn start(self) -> Pass {
        let (sender, pages) = mpsc::channel(PAGES_AHEAD);
        let task = tokio::spawn(async move {
            let output = Output { sender, floor: Arc::new(Semaphore::new(1)) };
            for &slot in &self.slot_ids {
                if let Err(error) = self.fetch_slot(slot, &output).await {
                    output.sender.send(Err(Failure { slot, error })).await.ok();
                    return;
                }
            }
        });
        Pass { pages, _task: AbortOnDropHandle::new(task) }
    }

    /// Copies differ in their runs, so the next copy is read from the start. Each copy that is
    /// left for being slow doubles the patience with the next, so reads end even if all are slow.
    async fn fetch_slot(&self, id: u32, output: &Output) -> Result<()> {
        let session = &self.slots.session;
        let mut table = self.table.clone();
        let (mut backoff, mut slow) = (None, SLOW_CALL);
        let mut furthest_bytes = 0;
        loop {
            let slot = required(table.slots.get(id as usize), "slot")?.clone();
            let mut copies: Vec<&rpc::Copy> = slot.copies.iter().collect();
            copies.rotate_left(self.first_copy % slot.copies.len().max(1));
            copies.sort_by_cached_key(|copy| {
                (copy.state() == CopyState::Lost, session.suspects(&copy.address))
            });
            let mut failures = Vec::new();
            let has_choice =
                copies.iter().filter(|copy| copy.state() != CopyState::Lost).count() > 1;
            for copy in copies {
                let sole_hope = !has_choice && copy.state() != CopyState::Lost;
                let patience = if sole_hope { Duration::MAX } else { slow };
                let (started, mut bytes) = (Instant::now(), 0);
                let fetched =
                    self.fetch_copy(id, copy.address.parse()?, patience, output, &mut bytes);
                let Err(error) = fetched.await else { return Ok(()) };
                if backoff.is_none() {
                    warn!(shuffle = %self.slots.spec.id, slot = id, %error, "cannot read a copy");
                }
                if error.recovery() == Recovery::Retry {
                    session.suspect(&copy.address);
                    slow *= if started.elapsed() >= slow { 2 } else { 1 };
                }
                // The deadline is for a read that gets no further.
                if bytes > furthest_bytes {
                    (furthest_bytes, backoff) = (bytes, None);
                }
                failures.push(error);
            }
            let backoff = backoff.get_or_insert_with(|| Backoff::new(session.config.timeout));
            // The slot may have been copied elsewhere or declared lost, or a worker have moved.
            let refreshed = self.slots.refreshed(Generation(table.generation)).await?;
            let unsure = refreshed.is_none();
            table = refreshed.unwrap_or(table);
            let latest = required(table.slots.get(id as usize), "slot")?;
            let declared = latest.state() == SlotState::Lost;
            let hopeful =
                !declared && (unsure || failures.iter().any(|e| e.recovery() == Recovery::Retry));
            if latest.copies == slot.copies && !(hopeful && backoff.pause().await) {
                let causes = failures.iter().map(Error::to_string).collect::<Vec<_>>().join("; ");
                let verdict = if declared { ", and the master has declared it lost" } else { "" };
                return Err(Error::new(
                    ErrorKind::Lost,
                    format!("no copy of slot {id} can be read ({causes}){verdict}"),
                ));
            }
        }
    }

    async fn fetch_copy(
        &self,
        slot: u32,
        worker: Address,
        patience: Duration,
        output: &Output,
        fetched_bytes: &mut u64,
    ) -> Result<()> {
        let session = &self.slots.session;
        let mut cursor = None;
        loop {
            let (mut permit, max_bytes) =
                match session.pool.try_spare_with_headroom(BUFFER_FACTOR * MAX_FRAME_BYTES) {
                    Some(spare) => (spare, MAX_FRAME_BYTES),
                    None => (
                        output.floor.clone().acquire_owned().await.map_err(Error::internal)?,
                        MAX_BLOCK_BYTES,
                    ),
                };
            let request = FetchRequest {
                generation: self.table.generation,
                slot,
                partitions: Some(self.partitions.clone().into()),
                maps: Some(self.maps.clone().into()),
                max_bytes: max_bytes as u32,
                cursor,
                run: session.run.0,
                first_sequence: self.first_sequence,
            };
            let reply =
                within(patience, "data", session.connections.worker(&worker).fetch(request))
                    .await
                    .and_then(|reply| block::verify(&reply.blocks).map(|_| reply))
                    .map_err(|error| error.blame(&worker))?;
            *fetched_bytes += reply.blocks.len() as u64;
            if !reply.blocks.is_empty() {
                pool::shrink(&mut permit, BUFFER_FACTOR * reply.blocks.len());
                output.sender.send(Ok(Page { blocks: reply.blocks, _permit: permit })).await.ok();
            }
            cursor = reply.next;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }
}

struct Output {
    sender: mpsc::Sender<Result<Page, Failure>>,
    /// Stands for the one small page in the reader's floor.
    floor: Arc<Semaphore>,
}
