//! Fetches pages ahead of a serverless reader, from many maps' objects at once.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use humpyard_bucket::Object;
use humpyard_file::Query;
use humpyard_proto::limits::{MAX_BLOCK_BYTES, MAX_FRAME_BYTES};
use humpyard_proto::rpc::Cursor;
use humpyard_proto::{Error, Generation, Result, SlotKey};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::ledger::Ledger;
use super::pass::{BUFFER_FACTOR, Failure, Page, Pass, Want};
use crate::receipt::object_key;
use crate::serverless::Serverless;

/// Small blocks cost a round trip each, so many are asked for together.
const OBJECTS_AT_ONCE: usize = 64;
/// What a pass takes from the spare memory for its pages, or the first of these that is free.
const BUDGETS_BYTES: [usize; 3] = [8 << 20, 4 << 20, BUFFER_FACTOR * MAX_FRAME_BYTES];
/// About what a full arena of the default size is stored in.
const USUAL_RUN_BYTES: u64 = 8 << 20;
/// What a run's manifest and directory take in the cache, besides an eighth of its window.
const INDEX_BYTES: u64 = 12 << 10;
/// The most that is fetched for the sake of other tasks, which may well run on other executors.
const NEIGHBOURS_BYTES: u64 = 256 << 10;
/// The most that is fetched ahead of a reader that goes on in the same object.
const OWN_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub struct ObjectSource {
    serverless: Arc<Serverless>,
    objects: Arc<[Object]>,
    /// The cache's room for each run.
    ahead_bytes: u64,
}

struct Output {
    sender: mpsc::Sender<Result<Page, Failure>>,
    budget: Arc<Semaphore>,
    page_bytes: usize,
}

impl ObjectSource {
    pub fn new(serverless: &Arc<Serverless>, generation: Generation, ledger: &Ledger) -> Self {
        let objects: Arc<[Object]> = ledger.objects(serverless.owner).collect();
        let runs = objects.iter().map(|object| object.bytes.div_ceil(USUAL_RUN_BYTES)).sum();
        let ahead_bytes =
            serverless.cache_share(generation, runs).saturating_sub(INDEX_BYTES) / 9 * 8;
        Self { serverless: serverless.clone(), objects, ahead_bytes }
    }

    pub fn keys(&self) -> Vec<SlotKey> {
        self.objects.iter().map(|object| object_key(object.name)).collect()
    }

    pub fn places(&self, map: u32) -> (String, Vec<SlotKey>) {
        let names = self.objects.iter().map(|object| object.name);
        let keys = names.filter(|name| name.key.slot.0 == map).map(object_key).collect();
        (format!("not in its object in {}", self.serverless.bucket().location()), keys)
    }

    pub fn start(&self, want: Want) -> Pass {
        let pool = &self.serverless.pool;
        let spare = BUDGETS_BYTES.iter().find_map(|bytes| pool.try_spare_with_headroom(*bytes));
        // With no spare memory, one small page at a time fits the reader's floor.
        let budget = spare.as_ref().map_or(BUFFER_FACTOR * MAX_BLOCK_BYTES, |s| s.num_permits());
        let (sender, pages) = mpsc::channel(OBJECTS_AT_ONCE);
        let page_bytes = MAX_FRAME_BYTES.min(budget / BUFFER_FACTOR);
        let output = Output { sender, budget: Arc::new(Semaphore::new(budget)), page_bytes };
        let this = self.clone();
        let task = tokio::spawn(async move {
            let (this, want, output) = (&this, &want, &output);
            let wanted =
                this.objects.iter().copied().filter(|o| want.maps.contains(&o.name.key.slot.0));
            let objects = stream::iter(wanted.collect::<Vec<_>>()).map(Ok);
            let fetched = objects.try_for_each_concurrent(OBJECTS_AT_ONCE, |object| async move {
                let fetched = this.fetch(object, want, output).await;
                fetched.map_err(|error| Failure { culprit: object_key(object.name), error })
            });
            if let Err(failure) = fetched.await {
                output.sender.send(Err(failure)).await.ok();
            }
        });
        Pass { pages, _task: AbortOnDropHandle::new(task), _spare: spare }
    }

    async fn fetch(&self, object: Object, want: &Want, output: &Output) -> Result<()> {
        let (cache, Want { partitions, maps, .. }) = (&self.serverless.cache, want.clone());
        let mut query =
            Query { partitions, maps, max_bytes: output.page_bytes, cursor: Cursor::default() };
        loop {
            let located = cache.locate(object, &query, self.ahead_bytes).await?;
            let charge =
                output.budget.clone().acquire_many_owned((BUFFER_FACTOR * located.bytes()) as u32);
            let mut permit = charge.await.map_err(Error::internal)?;
            let most_bytes = if located.next().is_some() { OWN_BYTES } else { NEIGHBOURS_BYTES };
            let blocks = cache.blocks(&located, self.ahead_bytes.min(most_bytes)).await?;
            if !blocks.is_empty() {
                crate::pool::shrink(&mut permit, blocks.len());
                output.sender.send(Ok(Page { blocks, _permit: permit })).await.ok();
            }
            let Some(next) = located.next() else { return Ok(()) };
            query.cursor = next;
        }
    }
}
