//! Writes a serverless map attempt's blocks as one object, with a run for each full arena.

use std::sync::Arc;

use humpyard_bucket::{Name, PART_BYTES, Upload};
use humpyard_file::{Manifest, RunBuilder};
use humpyard_proto::block::Header;
use humpyard_proto::{AttemptId, Result, SlotKey};

use crate::serverless::Serverless;

/// Keeps offsets within a run to 32 bits.
const MAX_RUN_BYTES: u32 = 1 << 30;

pub struct ObjectWriter {
    serverless: Arc<Serverless>,
    upload: Upload,
    run: RunBuilder,
    manifest: Manifest,
    block: Vec<u8>,
}

impl ObjectWriter {
    pub fn new(serverless: Arc<Serverless>, key: SlotKey, attempt: AttemptId) -> Self {
        let name = Name { owner: serverless.owner, key, id: attempt.0 };
        Self {
            upload: Upload::new(serverless.bucket().clone(), name),
            serverless,
            run: RunBuilder::new(0),
            manifest: Manifest::of(key),
            block: Vec::new(),
        }
    }

    /// Adds a block, and returns its stored size. Within a run, partitions must not go down.
    pub async fn add(&mut self, header: &Header, payload: &[u8]) -> Result<usize> {
        if self.run.run().block_bytes > MAX_RUN_BYTES {
            self.end_run().await?;
        }
        self.block.clear();
        header.append(payload, &mut self.block);
        self.run.add(header.partition, header.map.0, self.block.len() as u32);
        write(&mut self.upload, &self.serverless, &self.block).await.map(|()| self.block.len())
    }

    pub async fn end_run(&mut self) -> Result<()> {
        if self.run.run().blocks == 0 {
            return Ok(());
        }
        let (run, directory) = self.run.finish();
        self.manifest.runs.push(run);
        write(&mut self.upload, &self.serverless, &directory).await
    }

    /// Returns the object's size once the store holds it. An attempt with no records has no object.
    pub async fn finish(mut self) -> Result<u64> {
        if self.manifest.runs.is_empty() {
            return Ok(0);
        }
        write(&mut self.upload, &self.serverless, &self.manifest.to_bytes()).await?;
        Ok(self.upload.finish().await?.bytes)
    }
}

/// One part at a time goes in the background. More would take the memory of other tasks' arenas.
async fn write(upload: &mut Upload, serverless: &Serverless, bytes: &[u8]) -> Result<()> {
    let spare = |in_flight| (in_flight == 0).then(|| serverless.pool.try_spare(PART_BYTES))?;
    upload.write(bytes, spare).await
}
