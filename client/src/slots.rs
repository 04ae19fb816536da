//! A shuffle's slot table, cached so that a process asks the master once, not once per task.

use std::collections::{HashMap, HashSet};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use humpyard_proto::rpc::{
    AllocateSlotsRequest, CommitFilesRequest, ReplaceSlotRequest, ShuffleRequest, SlotTable,
};
use humpyard_proto::{Error, Generation, Recovery, Result, SlotKey};
use humpyard_transport::{Backoff, SLOW_CALL, within};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::debug;

use crate::ShuffleSpec;
use crate::session::{BRIEF_PATIENCE, Session, with_workers};

pub struct Slots {
    pub session: Arc<Session>,
    pub spec: ShuffleSpec,
    table: Mutex<Option<Arc<SlotTable>>>,
    /// Held while asking the master, so that tasks which want the same thing make one call.
    asking: tokio::sync::Mutex<()>,
    commits_started: Mutex<HashSet<SlotKey>>,
    reported_slow: Mutex<HashMap<SlotKey, Instant>>,
}

impl Slots {
    pub fn new(session: Arc<Session>, spec: ShuffleSpec) -> Self {
        Self {
            session,
            spec,
            table: Mutex::default(),
            asking: Default::default(),
            commits_started: Mutex::default(),
            reported_slow: Mutex::default(),
        }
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
        let call = |left| masters.call(left, request, async |mut m, q| m.allocate_slots(q).await);
        self.cached_or(|_| true, |patience| with_workers(patience, call)).await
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

    /// The table as it is now, if the masters give it promptly.
    pub async fn refreshed(&self, generation: Generation) -> Result<Option<Arc<SlotTable>>> {
        let known = self.table.lock().clone();
        let is_newer = |other: &SlotTable| {
            other.generation == generation.0
                && known.as_deref().is_none_or(|known| !ptr::eq(other, known))
        };
        let ask = |_| self.session.get_slots(generation, BRIEF_PATIENCE);
        match within(BRIEF_PATIENCE, "table", self.cached_or(is_newer, ask)).await {
            Err(error) if error.recovery() == Recovery::Retry => Ok(None),
            table => table.map(Some),
        }
    }

    /// Asks for successors to a slot that has failed, unless the cached table has them.
    pub async fn replace(&self, key: SlotKey, avoid: &[String], patience: Duration) -> Result<()> {
        // Readers ask the master too, so the turn to ask is given up between tries.
        let replace = |left| {
            let ask = move |most: Duration| {
                self.ask_to_replace(key, avoid.to_vec(), false, most.min(left))
            };
            self.cached_or(move |table| is_replaced(table, key), ask)
        };
        with_workers(patience, replace).await.map(drop)
    }

    /// Tells the master that a slot is slow, and returns whether it now has successors. However
    /// many frames wait for the slot, the master hears of it once in a while.
    pub async fn report_slow(&self, key: SlotKey) -> bool {
        let ask = async |_| {
            {
                let mut reported = self.reported_slow.lock();
                reported.retain(|_, at| at.elapsed() < SLOW_CALL / 2);
                if reported.contains_key(&key) {
                    return Err(Error::unavailable("it has just been reported"));
                }
                reported.insert(key, Instant::now());
            }
            self.ask_to_replace(key, Vec::new(), true, Duration::ZERO).await
        };
        let replaced = |table: &SlotTable| is_replaced(table, key);
        self.cached_or(replaced, ask).await.is_ok_and(|table| replaced(&table))
    }

    async fn ask_to_replace(
        &self,
        key: SlotKey,
        avoid: Vec<String>,
        slow: bool,
        patience: Duration,
    ) -> Result<SlotTable> {
        let Session { masters, run, .. } = &*self.session;
        let (generation, slot) = (key.generation.0, key.slot.0);
        let request = ReplaceSlotRequest { run: run.0, generation, slot, avoid, slow };
        masters.call(patience, request, async |mut m, q| m.replace_slot(q).await).await
    }

    pub async fn remove(&self) -> Result<()> {
        let Session { masters, config, run, .. } = &*self.session;
        let request = ShuffleRequest { run: run.0, shuffle: self.spec.id.0 };
        let removed =
            masters.call(config.timeout, request, async |mut m, q| m.remove_shuffle(q).await).await;
        self.forget(None);
        removed.map(drop)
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

fn is_replaced(table: &SlotTable, key: SlotKey) -> bool {
    table.generation == key.generation.0
        && table.slots.get(key.slot.0 as usize).is_some_and(|slot| slot.successors.is_some())
}
