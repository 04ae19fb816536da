//! Where a writer's blocks go.

use humpyard_bucket::PART_BYTES;
use humpyard_proto::block::Header;
use humpyard_proto::{AttemptId, Generation, MapIndex, Result, SlotKey};

use super::object::ObjectWriter;
use super::outbox::Outbox;
use crate::backend::Home;
use crate::pool::{Permit, WRITER_FLOOR_BYTES};
use crate::{Receipt, serverless};

enum Target {
    Workers(Outbox),
    Object(Box<ObjectWriter>),
}

pub struct Sink {
    target: Target,
    receipt: Receipt,
    _floor: Permit,
}

impl Sink {
    /// Also takes the writer's floor of memory.
    pub async fn open(home: &Home, map: MapIndex, attempt: AttemptId) -> Result<Self> {
        let (target, generation, floor_bytes) = match home {
            Home::Slots(slots) => {
                let table = slots.allocate().await?;
                let generation = Generation(table.generation);
                (Target::Workers(Outbox::new(slots.clone(), table, map)), generation, 0)
            }
            Home::Objects(serverless, spec) => {
                let key = SlotKey::new(serverless::generation(spec.id).0, map.0);
                let writer = ObjectWriter::new(serverless.clone(), key, attempt);
                (Target::Object(Box::new(writer)), key.generation, PART_BYTES)
            }
        };
        let (generation, map, attempt) = (generation.0, map.0, attempt.0);
        let receipt = Receipt { generation, map, attempt, ..Receipt::default() };
        Ok(Self {
            target,
            receipt,
            _floor: home.pool().floor(WRITER_FLOOR_BYTES + floor_bytes).await?,
        })
    }

    /// Adds a block, and returns its stored size. Within a round, partitions must not go down.
    pub async fn add(&mut self, header: &Header, payload: &[u8]) -> Result<usize> {
        match &mut self.target {
            Target::Workers(outbox) => outbox.add(header, payload).await,
            Target::Object(object) => object.add(header, payload).await,
        }
    }

    pub async fn end_round(&mut self) -> Result<()> {
        match &mut self.target {
            Target::Workers(outbox) => outbox.send(),
            Target::Object(object) => object.end_run().await?,
        }
        Ok(())
    }

    /// Returns once every block is held by every copy of its slot, or by the store.
    pub async fn finish(self) -> Result<Receipt> {
        let Self { target, mut receipt, _floor } = self;
        match target {
            Target::Workers(mut outbox) => receipt.slots = outbox.drain().await?,
            Target::Object(object) => receipt.object_bytes = object.finish().await?,
        }
        Ok(receipt)
    }
}
