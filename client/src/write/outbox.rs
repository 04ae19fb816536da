//! Packs a writer's blocks into frames, and keeps account of each until it is acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use humpyard_proto::block::{HEADER_BYTES, Header};
use humpyard_proto::limits::{MAX_BLOCK_BYTES, MAX_FRAME_BYTES};
use humpyard_proto::rpc::{SlotTable, Span};
use humpyard_proto::{Error, Generation, MapIndex, Result, SlotId};
use tokio::task::{JoinError, JoinSet};

use super::push::push;
use super::route::route;
use crate::pool::{self, OVERTAKING_FRAMES, Permit};
use crate::slots::Slots;

/// A frame in flight is also in the transport's send buffer.
const COPIES_IN_FLIGHT: usize = 2;

struct Frame {
    partitions: Span,
    last_partition: u32,
    bytes: Vec<u8>,
    /// `None` for a small frame in the writer's floor.
    spare: Option<Permit>,
}

pub struct Outbox {
    slots: Arc<Slots>,
    /// As of the start of the task. A frame whose slot has been split since is split in turn.
    table: Arc<SlotTable>,
    map: MapIndex,
    filling: Option<Frame>,
    /// Each gives its number, and the slots that acknowledged it.
    in_flight: JoinSet<Result<(u64, Vec<SlotId>)>>,
    /// The last partition of each frame in flight, by the frame's number.
    unacknowledged: BTreeMap<u64, u32>,
    sent: u64,
    acknowledged_by: BTreeSet<u32>,
}

impl Outbox {
    pub fn new(slots: Arc<Slots>, table: Arc<SlotTable>, map: MapIndex) -> Self {
        Self {
            slots,
            table,
            map,
            filling: None,
            in_flight: JoinSet::new(),
            unacknowledged: BTreeMap::new(),
            sent: 0,
            acknowledged_by: BTreeSet::new(),
        }
    }

    /// Adds a block, and returns its stored size. Between sends, partitions must not go down.
    pub async fn add(&mut self, header: &Header, payload: &[u8]) -> Result<usize> {
        let length = HEADER_BYTES + payload.len();
        let fits = |frame: &mut Frame| {
            header.partition < frame.partitions.end
                && frame.bytes.len() + length <= frame.bytes.capacity()
        };
        let frame = match self.filling.take_if(fits) {
            Some(frame) => frame,
            None => {
                self.send();
                self.new_frame(header.partition).await?
            }
        };
        let frame = self.filling.insert(Frame { last_partition: header.partition, ..frame });
        header.append(payload, &mut frame.bytes);
        Ok(length)
    }

    /// This is where backpressure reaches the task: with no memory to spare, it waits for one of
    /// its own frames to be acknowledged.
    async fn new_frame(&mut self, partition: u32) -> Result<Frame> {
        while let Some(outcome) = self.in_flight.try_join_next() {
            self.settle(outcome)?;
        }
        while self.would_overtake_too_far(partition)
            && let Some(outcome) = self.in_flight.join_next().await
        {
            self.settle(outcome)?;
        }
        let spare = loop {
            let spare = self.slots.session.pool.try_spare(COPIES_IN_FLIGHT * MAX_FRAME_BYTES);
            if spare.is_some() {
                break spare;
            }
            match self.in_flight.join_next().await {
                Some(outcome) => self.settle(outcome)?,
                None => break None,
            }
        };
        let (_, partitions) = route(&self.table, partition, self.map)?;
        let capacity = if spare.is_some() { MAX_FRAME_BYTES } else { MAX_BLOCK_BYTES };
        Ok(Frame {
            partitions,
            last_partition: partition,
            bytes: Vec::with_capacity(capacity),
            spare,
        })
    }

    /// Readers must hold the blocks that reach a worker ahead of their turn.
    fn would_overtake_too_far(&self, partition: u32) -> bool {
        let distant = ..self.sent.saturating_sub(OVERTAKING_FRAMES as u64);
        self.unacknowledged.range(distant).any(|(_, last)| *last == partition)
    }

    /// Starts to push the frame that is being filled, if there is one.
    pub fn send(&mut self) {
        let Some(Frame { partitions, last_partition, mut bytes, mut spare }) = self.filling.take()
        else {
            return;
        };
        if let Some(permit) = &mut spare
            && bytes.len() < MAX_FRAME_BYTES / 2
        {
            bytes.shrink_to_fit();
            pool::shrink(permit, COPIES_IN_FLIGHT * bytes.len());
        }
        let pushed = push(
            self.slots.clone(),
            Generation(self.table.generation),
            partitions.end,
            bytes.into(),
        );
        let number = self.sent;
        self.unacknowledged.insert(number, last_partition);
        self.sent += 1;
        self.in_flight.spawn(async move {
            let _spare = spare;
            Ok((number, pushed.await?))
        });
    }

    /// Waits for every frame, and returns the slots that acknowledged them.
    pub async fn drain(&mut self) -> Result<Vec<u32>> {
        self.send();
        while let Some(outcome) = self.in_flight.join_next().await {
            self.settle(outcome)?;
        }
        Ok(self.acknowledged_by.iter().copied().collect())
    }

    fn settle(&mut self, outcome: Result<Result<(u64, Vec<SlotId>)>, JoinError>) -> Result<()> {
        let (number, slots) = outcome.map_err(Error::internal)??;
        self.unacknowledged.remove(&number);
        self.acknowledged_by.extend(slots.iter().map(|slot| slot.0));
        Ok(())
    }
}
