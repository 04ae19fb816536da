//! A shuffle's slot table, cached so that a process asks the master once, not once per task.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use humpyard_proto::rpc::{
    AllocateSlotsRequest, CommitFilesRequest, ReplaceSlotRequest, Slot, SlotTable,
};
use humpyard_proto::{Error, Generation, Result, SlotKey};
use humpyard_transport::Backoff;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::debug;

use crate::ShuffleSpec;
use crate::client::Session;

pub struct Slots {
    pub session: Arc<Session>,
    pub spec: ShuffleSpec,
    table: Mutex<Option<Arc<SlotTable>>>,
    /// Held while asking the master, so that tasks which want the same thing make one call.
    asking: tokio::sync::Mutex<()>,
    commits_started: Mutex<HashSet<SlotKey>>,
}

impl Slots {
    pub fn new(session: Arc<Session>, spec: ShuffleSpec) -> Self {
        Self {
            session,
            spec,
            table: Mutex::default(),
            asking: Default::default(),
            commits_started: Mutex::default(),
        }
    }

    /// Names the shuffle in an error that is about to leave the library.
    pub fn name(&self, error: Error) -> Error {
        error.context(format_args!("shuffle {}", self.spec.id))
    }

    /// The cached table if it is `good`, and otherwise the master's answer.
    async fn cached_or<F: Future<Output = Result<SlotTable>>>(
        &self,
        good: impl Fn(&SlotTable) -> bool,
        ask: impl FnOnce(Duration) -> F,
    ) -> Result<Arc<SlotTable>> {
        let cached = || self.table.lock().clone().filter(|table| good(table));
        if let Some(table) = cached() {
            return Ok(table);
        }
        let started = Instant::now();
        let _asking = self.asking.lock().await;
        if let Some(table) = cached() {
            return Ok(table);
        }
        // The wait in the queue counts, or the last task would wait for everybody's deadline.
        let table =
            Arc::new(ask(self.session.config.timeout.saturating_sub(started.elapsed())).await?);
        *self.table.lock() = Some(table.clone());
        Ok(table)
    }

    /// The current generation's table, allocated if there is none.
    pub async fn allocate(&self) -> Result<Arc<SlotTable>> {
        let Session { masters, run, .. } = &*self.session;
        let ShuffleSpec { id, maps, partitions, .. } = self.spec;
        let request = AllocateSlotsRequest { run: run.0, shuffle: id.0, maps, partitions };
        self.cached_or(
            |_| true,
            |patience| masters.call(patience, request, async |mut m, q| m.allocate_slots(q).await),
        )
        .await
    }

    /// A table of `generation` that is `good`, or else the newest there is.
    pub async fn table(
        &self,
        generation: Generation,
        good: impl Fn(&SlotTable) -> bool,
    ) -> Result<Arc<SlotTable>> {
        let ask = |patience| self.session.get_slots(generation, patience);
        self.cached_or(|table| table.generation == generation.0 && good(table), ask).await
    }

    /// Makes sure that the cached table has a successor to `slot`.
    pub async fn replace(
        &self,
        generation: Generation,
        slot: &Slot,
        avoid: Vec<String>,
    ) -> Result<()> {
        let Session { masters, run, .. } = &*self.session;
        let request =
            ReplaceSlotRequest { run: run.0, generation: generation.0, slot: slot.id, avoid };
        let ask =
            |patience| masters.call(patience, request, async |mut m, q| m.replace_slot(q).await);
        let succeeds =
            |other: &Slot| other.partitions == slot.partitions && other.epoch > slot.epoch;
        let replaced = |table: &SlotTable| {
            table.generation == generation.0 && table.slots.iter().any(succeeds)
        };
        self.cached_or(replaced, ask).await.map(drop)
    }

    /// Drops the cached table, if it is of `generation` or that is `None`.
    pub fn forget(&self, generation: Option<Generation>) {
        self.table.lock().take_if(|table| generation.is_none_or(|gone| gone.0 == table.generation));
    }

    /// Commits `slots` of `generation`; by default, all slots of the current one.
    pub async fn commit(&self, generation: Option<Generation>, slots: Vec<u32>) -> Result<()> {
        let Session { masters, config, run, .. } = &*self.session;
        let generation = generation.map(|generation| generation.0);
        let request = CommitFilesRequest { run: run.0, shuffle: self.spec.id.0, generation, slots };
        let patience = Backoff::new(config.timeout);
        loop {
            let call = masters
                .call(config.timeout, request.clone(), async |mut m, q| m.commit_files(q).await);
            let pending = call.await?.pending;
            if pending.is_empty() {
                return Ok(());
            }
            if patience.is_spent() {
                let workers = pending.join(", ");
                let message = format!(
                    "no commit from worker {workers} within {patience}; the master keeps asking"
                );
                return Err(Error::unavailable(message));
            }
        }
    }

    pub fn start_commit(self: &Arc<Self>, generation: Option<Generation>, slots: Vec<u32>) {
        let this = self.clone();
        self.session.spawn(async move {
            // Readers need no commit, and they report any loss that this would.
            if let Err(error) = this.commit(generation, slots).await {
                debug!(shuffle = %this.spec.id, %error, "a background commit did not finish");
            }
        });
    }

    /// Starts to commit those of `slots` that this process has not asked about before.
    pub fn commit_once(self: &Arc<Self>, generation: Generation, slots: impl Iterator<Item = u32>) {
        let mut started = self.commits_started.lock();
        let slots: Vec<u32> =
            slots.filter(|slot| started.insert(SlotKey::new(generation.0, *slot))).collect();
        if !slots.is_empty() {
            self.start_commit(Some(generation), slots);
        }
    }
}
