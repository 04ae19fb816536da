//! Packs a writer's blocks into frames, and keeps account of each until it is acknowledged.

use std::collections::BTreeSet;
use std::sync::Arc;

use humpyard_proto::block::{HEADER_BYTES, Header};
use humpyard_proto::limits::{MAX_BLOCK_BYTES, MAX_FRAME_BYTES};
use humpyard_proto::rpc::{SlotTable, Span};
use humpyard_proto::{Error, Generation, MapIndex, Result, SlotId};
use tokio::task::{JoinError, JoinSet};

use super::push::push;
use super::route::route;
use crate::pool::{self, Permit};
use crate::slots::Slots;

/// A frame in flight is also in the transport's send buffer.
const COPIES_IN_FLIGHT: usize = 2;

struct Frame {
    partitions: Span,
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
    in_flight: JoinSet<Result<Vec<SlotId>>>,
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
        let bytes = &mut self.filling.insert(frame).bytes;
        let start = bytes.len();
        bytes.extend_from_slice(&[0; HEADER_BYTES]);
        bytes.extend_from_slice(payload);
        header.write(&mut bytes[start..]);
        Ok(length)
    }

    /// This is where backpressure reaches the task: with no memory to spare, it waits for one of
    /// its own frames to be acknowledged.
    async fn new_frame(&mut self, partition: u32) -> Result<Frame> {
        while let Some(outcome) = self.in_flight.try_join_next() {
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
        Ok(Frame { partitions, bytes: Vec::with_capacity(capacity), spare })
    }

    /// Starts to push the frame that is being filled, if there is one.
    pub fn send(&mut self) {
        let Some(Frame { partitions, mut bytes, mut spare }) = self.filling.take() else { return };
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
        self.in_flight.spawn(async move {
            let _spare = spare;
            pushed.await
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

    fn settle(&mut self, outcome: Result<Result<Vec<SlotId>>, JoinError>) -> Result<()> {
        self.acknowledged_by.extend(outcome.map_err(Error::internal)??.iter().map(|slot| slot.0));
        Ok(())
    }
}
