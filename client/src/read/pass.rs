//! Pages on their way to a reader, from wherever its blocks are.

use std::ops::Range;

use bytes::Bytes;
use humpyard_proto::{Error, Result, SlotKey};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::from_objects::ObjectSource;
use super::from_slots::SlotSource;
use super::ledger::Ledger;
use crate::backend::Home;
use crate::pool::Permit;

/// A receive buffer for a page can be twice its size.
pub const BUFFER_FACTOR: usize = 2;

/// Whole blocks whose CRCs match.
pub struct Page {
    pub blocks: Bytes,
    pub _permit: Permit,
}

pub struct Failure {
    pub culprit: SlotKey,
    pub error: Error,
}

/// The blocks that one pass is for.
#[derive(Clone)]
pub struct Want {
    pub partitions: Range<u32>,
    pub maps: Range<u32>,
    /// The reader has the blocks with lower sequence numbers.
    pub first_sequence: u32,
    /// How many passes came before.
    pub turn: usize,
}

/// It may deliver a block twice, and stops when it is dropped.
pub struct Pass {
    pub pages: mpsc::Receiver<Result<Page, Failure>>,
    pub _task: AbortOnDropHandle<()>,
    /// What its pages' permits stand for, if they are not the pool's own.
    pub _spare: Option<Permit>,
}

pub enum Source {
    Slots(SlotSource),
    Objects(ObjectSource),
}

impl Source {
    /// `None` if there is nothing to read.
    pub async fn of(home: &Home, ledger: &Ledger) -> Result<Option<Self>> {
        let Some(generation) = ledger.generation() else { return Ok(None) };
        Ok(Some(match home {
            Home::Slots(slots) => Self::Slots(SlotSource::new(slots, generation, ledger).await?),
            Home::Objects(serverless, _) => {
                Self::Objects(ObjectSource::new(serverless, generation, ledger))
            }
        }))
    }

    pub fn start(&self, want: Want) -> Pass {
        match self {
            Self::Slots(source) => source.start(want),
            Self::Objects(source) => source.start(want),
        }
    }

    /// Where a missing block of `map` should have been: in words, and as what is then lost.
    pub fn places(&self, map: u32) -> (String, Vec<SlotKey>) {
        match self {
            Self::Slots(source) => source.places(),
            Self::Objects(source) => source.places(map),
        }
    }

    pub fn keys(&self) -> Vec<SlotKey> {
        match self {
            Self::Slots(source) => source.places().1,
            Self::Objects(source) => source.keys(),
        }
    }
}
