//! CommitFiles: seals slots in Raft, then gets an outcome from each of their copies.
//!
//! The seal is the durable intent. Whoever leads finishes the commit of every sealed slot, so a
//! commit outlives its caller, a change of leader and a worker's restart.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use humpyard_proto::rpc::{self, CopyState};
use humpyard_proto::{
    Error, ErrorKind, Generation, Result, RunId, ShuffleId, SlotId, SlotKey, WorkerId,
};
use humpyard_serving::Tasks;
use humpyard_transport::{Address, Connections};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tracing::{debug, warn};

use crate::raft::Replica;
use crate::report;
use crate::state::{Cluster, Command, Health, Outcome};

/// How long one call waits before it answers "pending".
const WAIT: Duration = Duration::from_secs(1);

pub struct Committer {
    replica: Arc<Replica>,
    connections: Arc<Connections>,
    tasks: Tasks,
    running: Mutex<HashSet<SlotKey>>,
    finished: Notify,
}

impl Committer {
    pub fn new(replica: Arc<Replica>, connections: Arc<Connections>, tasks: Tasks) -> Arc<Self> {
        Arc::new(Self {
            replica,
            connections,
            tasks,
            running: Mutex::default(),
            finished: Notify::new(),
        })
    }

    pub async fn commit_files(
        self: &Arc<Self>,
        request: rpc::CommitFilesRequest,
    ) -> Result<rpc::CommitFilesReply> {
        let deadline = Instant::now() + WAIT;
        let keys = self.replica.read(|cluster| named_slots(cluster, &request)).await?;
        let is_open =
            |cluster: &Cluster, key: SlotKey| cluster.slot(key).is_some_and(|slot| !slot.sealed);
        let slots: Vec<SlotId> = self.replica.peek(|cluster| {
            keys.iter().filter(|key| is_open(cluster, **key)).map(|key| key.slot).collect()
        });
        if !slots.is_empty() {
            self.replica.write(Command::Seal { generation: keys[0].generation, slots }).await?;
        }
        keys.iter().for_each(|key| self.resume(*key));
        loop {
            let finished = self.finished.notified();
            let pending = self.replica.peek(|cluster| pending_workers(cluster, &keys))?;
            if pending.is_empty() || timeout_at(deadline, finished).await.is_err() {
                return Ok(rpc::CommitFilesReply { pending });
            }
        }
    }

    pub fn resume_all(self: &Arc<Self>) {
        let unfinished: Vec<SlotKey> = self.replica.peek(|cluster| {
            let slots =
                cluster.slots().filter(|(_, slot)| slot.sealed && slot.pending().next().is_some());
            slots.map(|(key, _)| key).collect()
        });
        unfinished.into_iter().for_each(|key| self.resume(key));
    }

    /// Asks the pending copies of a sealed slot for their outcomes, unless that is under way.
    pub fn resume(self: &Arc<Self>, key: SlotKey) {
        if !self.running.lock().insert(key) {
            return;
        }
        let this = self.clone();
        self.tasks.spawn(async move {
            if let Err(error) = this.collect_outcomes(key).await {
                debug!(slot = %key, %error, "the commit waits for the next round");
            }
            this.running.lock().remove(&key);
            this.finished.notify_waiters();
        });
    }

    async fn collect_outcomes(&self, key: SlotKey) -> Result<()> {
        let calls = self.replica.peek(|cluster| {
            let Some(slot) = cluster.slot(key) else { return Ok(Vec::new()) };
            let grant = report::grant(cluster, key, slot)?;
            let workers = slot.pending().map(|copy| (copy.worker, &cluster.workers[&copy.worker]));
            let alive = workers.filter(|(_, worker)| worker.health == Health::Alive);
            let calls =
                alive.map(|(id, worker)| self.ask(key, id, worker.address.clone(), grant.clone()));
            Ok::<_, Error>(calls.collect())
        })?;
        let outcomes: Vec<_> = join_all(calls).await.into_iter().flatten().collect();
        if outcomes.is_empty() {
            return Ok(());
        }
        self.replica.write(Command::RecordOutcomes { key, outcomes }).await
    }

    async fn ask(
        &self,
        key: SlotKey,
        id: WorkerId,
        address: Address,
        grant: rpc::Grant,
    ) -> Option<(WorkerId, Outcome)> {
        let reply = self.connections.worker(&address).commit(grant).await;
        let reply =
            reply.inspect_err(|error| debug!(slot = %key, %error, "no outcome yet")).ok()?;
        let outcome = match reply.state() {
            CopyState::Pending => return None,
            CopyState::Whole => Outcome::Whole { bytes: reply.bytes },
            CopyState::Empty => Outcome::Empty,
            CopyState::Lost => {
                warn!(slot = %key, worker = %address, "a copy is lost");
                Outcome::Lost
            }
        };
        Some((id, outcome))
    }
}

/// The slots that a request names, all of one generation. A shuffle never written has none.
fn named_slots(cluster: &Cluster, request: &rpc::CommitFilesRequest) -> Result<Vec<SlotKey>> {
    let run = RunId(request.run);
    let current = cluster.app(run)?.shuffles.get(&ShuffleId(request.shuffle)).copied();
    let Some(generation) = request.generation.map(Generation).or(current) else {
        return Ok(Vec::new());
    };
    let count = cluster.shuffle(run, generation)?.slots.len() as u32;
    let key = |slot| SlotKey::new(generation.0, slot);
    match request.slots.iter().max() {
        None => Ok((0..count).map(key).collect()),
        Some(&slot) if slot >= count => Err(Error::invalid(format!("there is no {}", key(slot)))),
        Some(_) => Ok(request.slots.iter().copied().map(key).collect()),
    }
}

fn pending_workers(cluster: &Cluster, keys: &[SlotKey]) -> Result<Vec<String>> {
    let mut pending = BTreeSet::new();
    for key in keys {
        let removed = || Error::new(ErrorKind::Removed, format!("{key} was removed"));
        let slot = cluster.slot(*key).ok_or_else(removed)?;
        let address = |copy: &crate::state::Copy| cluster.workers[&copy.worker].address.to_string();
        if slot.is_lost() {
            let workers = slot.copies.iter().map(address).collect::<Vec<_>>().join(" and ");
            return Err(Error::new(
                ErrorKind::Lost,
                format!("every copy of {key} is lost, on {workers}"),
            ));
        }
        pending.extend(slot.pending().map(address));
    }
    Ok(pending.into_iter().collect())
}
