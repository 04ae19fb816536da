//! Fetches pages ahead of a reader, slot by slot, from whichever copy answers.

use std::sync::Arc;
use std::time::Duration;

use humpyard_proto::block;
use humpyard_proto::limits::{MAX_BLOCK_BYTES, MAX_FRAME_BYTES};
use humpyard_proto::rpc::{self, CopyState, FetchRequest, Slot, SlotState, SlotTable};
use humpyard_proto::{Error, ErrorKind, Generation, Recovery, Result, SlotKey, required};
use humpyard_transport::{Address, Backoff, SLOW_CALL, within};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::ledger::Ledger;
use super::pass::{BUFFER_FACTOR, Failure, Page, Pass, Want};
use crate::pool;
use crate::slots::Slots;

/// Pages that may wait for the reader, besides the one it has and the one on its way.
const PAGES_AHEAD: usize = 2;

#[derive(Clone)]
pub struct SlotSource {
    slots: Arc<Slots>,
    table: Arc<SlotTable>,
    /// In ascending order, which is the order in which each partition's slots were filled.
    slot_ids: Vec<u32>,
}

impl SlotSource {
    /// Finds the slots that the receipts name for the planned partitions.
    pub async fn new(slots: &Arc<Slots>, generation: Generation, ledger: &Ledger) -> Result<Self> {
        let highest = ledger.slots().last().map_or(0, |id| *id as usize);
        let table = slots.table(generation, |table| highest < table.slots.len()).await?;
        if highest >= table.slots.len() {
            return Err(Error::invalid(format!(
                "a receipt names slot {highest}, which it does not have"
            )));
        }
        let partitions = ledger.partitions();
        let overlaps = |slot: &&Slot| {
            slot.partitions
                .is_some_and(|held| held.start < partitions.end && partitions.start < held.end)
        };
        let wanted = ledger.slots().iter().map(|id| &table.slots[*id as usize]).filter(overlaps);
        // A read means that the map stage is over, even if the engine's own hint went missing.
        slots.commit_once(
            generation,
            wanted.clone().filter(|slot| slot.state() == SlotState::Open).map(|slot| slot.id),
        );
        let slot_ids = wanted.map(|slot| slot.id).collect();
        Ok(Self { slots: slots.clone(), table, slot_ids })
    }

    pub fn places(&self) -> (String, Vec<SlotKey>) {
        let slots = self.slot_ids.iter().map(|id| &self.table.slots[*id as usize]);
        let workers: Vec<_> = slots.flat_map(|slot| &slot.copies).map(|c| &*c.address).collect();
        let keys = self.slot_ids.iter().map(|id| SlotKey::new(self.table.generation, *id));
        (format!("on none of the workers [{}]", workers.join(", ")), keys.collect())
    }

    pub fn start(&self, want: Want) -> Pass {
        let (sender, pages) = mpsc::channel(PAGES_AHEAD);
        let fetcher =
            Fetcher { source: self.clone(), want, sender, floor: Arc::new(Semaphore::new(1)) };
        let task = tokio::spawn(async move {
            for &slot in &fetcher.source.slot_ids {
                if let Err(error) = fetcher.fetch_slot(slot).await {
                    let culprit = SlotKey::new(fetcher.source.table.generation, slot);
                    fetcher.sender.send(Err(Failure { culprit, error })).await.ok();
                    return;
                }
            }
        });
        Pass { pages, _task: AbortOnDropHandle::new(task), _spare: None }
    }
}

struct Fetcher {
    source: SlotSource,
    want: Want,
    sender: mpsc::Sender<Result<Page, Failure>>,
    /// Stands for the one small page in the reader's floor.
    floor: Arc<Semaphore>,
}

impl Fetcher {
    /// Copies differ in their runs, so the next copy is read from the start. Each copy that is
    /// left for being slow doubles the patience with the next, so reads end even if all are slow.
    async fn fetch_slot(&self, id: u32) -> Result<()> {
        let (slots, mut table) = (&self.source.slots, self.source.table.clone());
        let session = &slots.session;
        let (mut backoff, mut slow) = (None, SLOW_CALL);
        let mut furthest_bytes = 0;
        loop {
            let slot = required(table.slots.get(id as usize), "slot")?.clone();
            let mut copies: Vec<&rpc::Copy> = slot.copies.iter().collect();
            copies.rotate_left(self.want.turn % slot.copies.len().max(1));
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
                let fetched = self.fetch_copy(&slot, copy.address.parse()?, patience, &mut bytes);
                let Err(error) = fetched.await else { return Ok(()) };
                // A slot that has moved to the bucket is sealed where it was.
                if backoff.is_none() && error.kind() != ErrorKind::Sealed {
                    warn!(shuffle = %slots.spec.id, slot = id, %error, "cannot read a copy");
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
            let refreshed = slots.refreshed(Generation(table.generation)).await?;
            let unsure = refreshed.is_none();
            table = refreshed.unwrap_or(table);
            let latest = required(table.slots.get(id as usize), "slot")?;
            let declared = latest.state() == SlotState::Lost;
            let may_pass =
                |e: &Error| e.recovery() == Recovery::Retry || e.kind() == ErrorKind::Sealed;
            let hopeful = !declared && (unsure || failures.iter().any(may_pass));
            let has_moved = (&latest.copies, latest.object) != (&slot.copies, slot.object);
            if !(has_moved || hopeful && backoff.pause().await) {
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
        slot: &Slot,
        worker: Address,
        patience: Duration,
        fetched_bytes: &mut u64,
    ) -> Result<()> {
        let session = &self.source.slots.session;
        let mut cursor = None;
        loop {
            let (mut permit, max_bytes) =
                match session.pool.try_spare_with_headroom(BUFFER_FACTOR * MAX_FRAME_BYTES) {
                    Some(spare) => (spare, MAX_FRAME_BYTES),
                    None => (
                        self.floor.clone().acquire_owned().await.map_err(Error::internal)?,
                        MAX_BLOCK_BYTES,
                    ),
                };
            let request = FetchRequest {
                generation: self.source.table.generation,
                slot: slot.id,
                object: slot.object,
                grant: self.source.table.read_grant.clone(),
                partitions: Some(self.want.partitions.clone().into()),
                maps: Some(self.want.maps.clone().into()),
                max_bytes: max_bytes as u32,
                cursor,
                run: session.run.0,
                first_sequence: self.want.first_sequence,
            };
            let reply =
                within(patience, "data", session.connections.worker(&worker).fetch(request))
                    .await
                    .and_then(|reply| block::verify(&reply.blocks).map(|_| reply))
                    .map_err(|error| error.blame(&worker))?;
            *fetched_bytes += reply.blocks.len() as u64;
            if !reply.blocks.is_empty() {
                pool::shrink(&mut permit, BUFFER_FACTOR * reply.blocks.len());
                self.sender.send(Ok(Page { blocks: reply.blocks, _permit: permit })).await.ok();
            }
            cursor = reply.next;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }
}
