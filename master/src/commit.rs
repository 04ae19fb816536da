//! CommitFiles: seals slots in Raft, then gets an outcome from each of their copies.
//!
//! The seal is the durable intent. Whoever leads finishes the commit of every sealed slot, so a
//! commit outlives its caller, a change of leader and a worker's restart.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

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
use crate::state::{Cluster, Command, Copy, Health, Outcome};

/// How long one call waits before it answers "pending".
const WAIT: Duration = Duration::from_secs(1);

pub struct Committer {
    replica: Arc<Replica>,
    connections: Arc<Connections>,
    tasks: Tasks,
    running: Mutex<HashSet<(SlotKey, WorkerId)>>,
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
        let unfinished = self.replica.peek(|cluster| cluster.index().committing.clone());
        unfinished.into_iter().for_each(|key| self.resume(key));
    }

    /// Asks each pending copy of a sealed slot for its outcome, unless that is under way.
    pub fn resume(self: &Arc<Self>, key: SlotKey) {
        let calls = self.replica.peek(|cluster| {
            let slot = cluster.slot(key).filter(|slot| slot.sealed)?;
            let workers = slot.pending().map(|copy| (copy.worker, &cluster.workers[&copy.worker]));
            let alive = workers.filter(|(_, worker)| worker.health == Health::Alive);
            let grant = || report::grant(cluster, key, slot, &slot.copies, None).ok();
            alive.map(|(id, w)| Some((id, w.address.clone(), grant()?))).collect::<Option<Vec<_>>>()
        });
        for (id, address, grant) in calls.unwrap_or_default() {
            if !self.running.lock().insert((key, id)) {
                continue;
            }
            let this = self.clone();
            self.tasks.spawn(async move {
                if let Err(error) = this.collect_outcome(key, id, address, grant).await {
                    debug!(slot = %key, %error, "the commit waits for the next round");
                }
                this.running.lock().remove(&(key, id));
                this.finished.notify_waiters();
            });
        }
    }

    async fn collect_outcome(
        &self,
        key: SlotKey,
        worker: WorkerId,
        address: Address,
        grant: rpc::Grant,
    ) -> Result<()> {
        let reply = self.connections.worker(&address).commit(grant).await?;
        let Some(outcome) = outcome(reply) else { return Ok(()) };
        if outcome == Outcome::Lost {
            warn!(slot = %key, worker = %address, "a copy is lost");
        }
        self.replica.write(Command::RecordOutcome { key, worker, outcome }).await
    }
}

pub fn outcome(reply: rpc::CommitCopyReply) -> Option<Outcome> {
    match reply.state() {
        CopyState::Pending => None,
        CopyState::Whole => Some(Outcome::Whole { bytes: reply.bytes }),
        CopyState::Empty => Some(Outcome::Empty),
        CopyState::Lost => Some(Outcome::Lost),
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
        Some(_) => Ok(BTreeSet::from_iter(&request.slots).into_iter().copied().map(key).collect()),
    }
}

fn pending_workers(cluster: &Cluster, keys: &[SlotKey]) -> Result<Vec<String>> {
    let mut pending = BTreeSet::new();
    for key in keys {
        let removed = || Error::new(ErrorKind::Removed, format!("{key} was removed"));
        let slot = cluster.slot(*key).ok_or_else(removed)?;
        let address = |copy: &Copy| cluster.workers[&copy.worker].address.to_string();
        if slot.is_lost() {
            let workers = slot.copies.iter().map(address).collect::<Vec<_>>().join(" and ");
            return Err(Error::new(
                ErrorKind::Lost,
                format!("every copy of {key} is lost, on {workers}"),
            ));
        }
        // A copy on a worker that may never return is not waited for once another is safe.
        let safe = slot.is_hollow() || slot.live().any(|copy| copy.outcome.is_some());
        let awaited = |copy: &&Copy| !safe || cluster.workers[&copy.worker].health == Health::Alive;
        pending.extend(slot.pending().filter(awaited).map(address));
    }
    Ok(pending.into_iter().collect())
}
