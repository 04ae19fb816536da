//! One shuffle, as a process sees it.

use std::ops::Range;

use humpyard_proto::limits::MAX_PARTITIONS;
use humpyard_proto::{Error, MapIndex, Result, ShuffleId};

use crate::backend::{Backend, Home};
use crate::{Codec, EncryptionKey, MapOutput, ReadPlan, Reader, Writer};

/// What every process must agree on about a shuffle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShuffleSpec {
    /// Unique within the application until the shuffle is removed.
    pub id: ShuffleId,
    /// How many map tasks there will be. It only sizes the first slots.
    pub maps: u32,
    /// How many partitions records are written to.
    pub partitions: u32,
    /// How writers compress. Readers learn it from each block.
    pub codec: Codec,
    /// Whether writers compute [`MapOutput::checksum`].
    pub checksum: bool,
    /// With a key, writers encrypt every block and readers accept no other.
    pub key: Option<EncryptionKey>,
}

impl ShuffleSpec {
    /// A shuffle of opaque records, compressed with LZ4.
    pub fn new(id: ShuffleId, maps: u32, partitions: u32) -> Self {
        Self { id, maps, partitions, codec: Codec::Lz4, checksum: false, key: None }
    }
}

/// Makes writers and readers for one shuffle. Clones share their cached slots.
#[derive(Clone)]
pub struct Shuffle(Home);

impl Shuffle {
    pub(crate) fn new(backend: &Backend, spec: ShuffleSpec) -> Result<Self> {
        if !(1..=MAX_PARTITIONS).contains(&spec.partitions) {
            return Err(Error::invalid(format!(
                "shuffle {} has {} partitions, and must have 1 to {MAX_PARTITIONS}",
                spec.id, spec.partitions
            )));
        }
        Ok(Self(Home::new(backend, spec)))
    }

    /// Starts a new attempt at the map task `map`.
    pub async fn writer(&self, map: MapIndex) -> Result<Writer> {
        Writer::open(self.0.clone(), map).await.map_err(|error| self.0.name(error))
    }

    /// Reads `partitions` of `outputs`, which has at most one attempt for each map. It need not
    /// have every map, and the shuffle need not be committed.
    pub async fn reader(&self, partitions: Range<u32>, outputs: &[MapOutput]) -> Result<Reader> {
        let mut plan = ReadPlan::new(partitions.clone());
        for MapOutput { receipt, sizes, .. } in outputs {
            let sizes =
                sizes.get(partitions.start as usize..partitions.end as usize).ok_or_else(|| {
                    self.0.name(Error::invalid(format!("it has no partitions {partitions:?}")))
                })?;
            let filled = partitions.clone().zip(sizes).filter(|(_, size)| **size > 0);
            plan.add(receipt, filled.map(|(partition, _)| partition));
        }
        self.planned_reader(plan).await
    }

    /// Like [`Self::reader`], for an engine that keeps receipts and sizes in its own form.
    pub async fn planned_reader(&self, plan: ReadPlan) -> Result<Reader> {
        Reader::open(self.0.clone(), plan).await.map_err(|error| self.0.name(error))
    }

    /// Returns once everything acknowledged so far is synced on every surviving copy's disk.
    /// It does not wait for a worker that the master lists as unavailable, if another has synced.
    /// Writers can go on during and after it: they move to new slots.
    /// In a bucket a finished attempt is safe already, and this does nothing.
    pub async fn commit(&self) -> Result<()> {
        let Home::Slots(slots) = &self.0 else { return Ok(()) };
        slots.commit(None, Vec::new()).await.map_err(|error| self.0.name(error))
    }

    /// Starts a [commit](Self::commit) and does not wait for it.
    pub fn start_commit(&self) {
        if let Home::Slots(slots) = &self.0 {
            slots.start_commit(None, Vec::new());
        }
    }

    /// Deletes the shuffle's data. Its id can then be written again, once other processes have
    /// dropped their handles and [registered](crate::Client::register) it anew.
    pub async fn remove(&self) -> Result<()> {
        let removed = match &self.0 {
            Home::Slots(slots) => slots.remove().await,
            Home::Objects(serverless, spec) => serverless.remove(spec.id).await,
        };
        removed.map_err(|error| self.0.name(error))
    }
}
