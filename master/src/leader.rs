//! What the leading master does: it answers workers and applications, and acts on their silence.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use humpyard_proto::limits::{MAX_COPIES, MAX_LABEL_BYTES, MAX_PARTITIONS};
use humpyard_proto::{
    BootId, ClusterId, Error, ErrorKind, Generation, GrantKey, Result, RunId, ShuffleId, SlotKey,
    WorkerId, required, rpc,
};
use humpyard_serving::Tasks;
use humpyard_transport::{Address, Connections, Env};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use crate::commit::Committer;
use crate::liveness::Liveness;
use crate::placement::Placement;
use crate::raft::Replica;
use crate::state::{App, Cluster, Command, Health, Identity, Shuffle};
use crate::{Config, report};

const ROUND: Duration = Duration::from_millis(500);
/// A gap this long between rounds means that this master stalled, not that others were silent.
const STALL: Duration = Duration::from_secs(5);

pub struct Leader {
    env: Env,
    config: Config,
    replica: Arc<Replica>,
    /// Lock the cluster first.
    liveness: Mutex<Liveness>,
    pub committer: Arc<Committer>,
}

impl Leader {
    pub fn new(
        env: Env,
        config: Config,
        replica: Arc<Replica>,
        connections: Arc<Connections>,
        tasks: Tasks,
    ) -> Arc<Self> {
        let committer = Committer::new(replica.clone(), connections, tasks);
        Arc::new(Self { env, config, replica, liveness: Mutex::default(), committer })
    }

    /// Demotes silent workers, ends expired leases and resumes unfinished commits. Never returns.
    pub async fn keep_house(self: Arc<Self>) -> Error {
        let (mut last_round, mut was_leading) = (Instant::now(), false);
        loop {
            sleep(ROUND).await;
            let leading = self.replica.confirm_leadership().await.is_ok();
            if std::mem::replace(&mut was_leading, leading) != leading {
                info!("this master {}", if leading { "leads" } else { "no longer leads" });
            }
            let now = Instant::now();
            if std::mem::replace(&mut last_round, now) + STALL < now || !leading {
                self.liveness.lock().restart_timers();
                continue;
            }
            let verdicts = self
                .replica
                .peek(|cluster| self.liveness.lock().verdicts(cluster, &self.config, now));
            for verdict in verdicts {
                warn!(%verdict, "acting on silence");
                if let Err(error) = self.replica.write(verdict).await {
                    debug!(%error, "the verdict waits for the next round");
                    break;
                }
            }
            self.committer.resume_all();
        }
    }

    /// The cluster's identity, which the first call to need one creates.
    async fn identity(&self) -> Result<Identity> {
        if let Some(identity) = self.replica.read(|cluster| Ok(cluster.identity.clone())).await? {
            return Ok(identity);
        }
        let grant_key = GrantKey((0..4).flat_map(|_| self.random().to_le_bytes()).collect());
        self.replica
            .write(Command::Found(Identity { id: ClusterId(self.random()), grant_key }))
            .await?;
        self.replica.peek(|cluster| cluster.identity().cloned())
    }

    pub async fn register_worker(
        &self,
        request: rpc::RegisterWorkerRequest,
    ) -> Result<rpc::RegisterWorkerReply> {
        let holder = required(request.holder, "holder")?;
        let (id, address) = (WorkerId(holder.worker), holder.address.parse::<Address>()?);
        let identity = self.identity().await?;
        if let Some(other) = request.cluster.map(ClusterId).filter(|other| *other != identity.id) {
            return Err(Error::invalid(format!(
                "the worker's data folders belong to cluster {other}, and this is cluster {}. \
                 Correct --masters, or empty the folders to join this cluster",
                identity.id
            )));
        }
        self.liveness.lock().heard_worker(
            id,
            request.load.unwrap_or_default(),
            &[],
            Instant::now(),
        );
        self.replica
            .write(Command::RegisterWorker { id, boot: BootId(holder.boot), address })
            .await?;
        info!(worker = %holder.address, %id, "worker registered");
        Ok(rpc::RegisterWorkerReply {
            cluster: identity.id.0,
            grant_key: identity.grant_key.0.into(),
        })
    }

    pub fn heartbeat(&self, request: rpc::HeartbeatRequest) -> Result<rpc::HeartbeatReply> {
        let holder = required(request.holder, "holder")?;
        let id = WorkerId(holder.worker);
        self.replica.believe_leadership()?;
        self.replica.peek(|cluster| {
            let known = cluster.identity.as_ref().is_some_and(|ours| ours.id.0 == request.cluster)
                && cluster.workers.get(&id).is_some_and(|worker| {
                    worker.boot.0 == holder.boot && worker.health == Health::Alive
                });
            if !known {
                return Err(Error::new(ErrorKind::NotRegistered, "the worker must register again"));
            }
            let load = request.load.unwrap_or_default();
            self.liveness.lock().heard_worker(id, load, &request.growing, Instant::now());
            let mut removed_generations = request.generations;
            removed_generations.retain(|generation| cluster.is_removed(Generation(*generation)));
            Ok(rpc::HeartbeatReply { removed_generations })
        })
    }

    pub async fn register_app(&self, request: rpc::RegisterAppRequest) -> Result<rpc::Lease> {
        let rpc::RegisterAppRequest { token, label, copies } = request;
        if !(1..=MAX_COPIES).contains(&copies) {
            return Err(Error::invalid(format!("copies must be 1 or {MAX_COPIES}, not {copies}")));
        }
        if label.len() > MAX_LABEL_BYTES {
            return Err(Error::invalid(format!(
                "a label may have at most {MAX_LABEL_BYTES} bytes"
            )));
        }
        self.replica.read(|cluster| self.placement(cluster, copies)).await?;
        let started = (self.env.clock)().duration_since(UNIX_EPOCH).unwrap_or_default();
        let started_unix_ms = started.as_millis() as u64;
        let app =
            App { token, label: label.clone(), started_unix_ms, copies, shuffles: BTreeMap::new() };
        self.replica.write(Command::RegisterApp(RunId(self.random()), app)).await?;
        let run =
            self.replica.peek(|cluster| cluster.run_with_token(token)).ok_or_else(overtaken)?;
        info!(%run, ?label, "application registered");
        Ok(self.extend_lease(run))
    }

    pub async fn renew_lease(&self, run: RunId) -> Result<rpc::Lease> {
        let lost = self.replica.read(|cluster| report::lost_slots(cluster, run)).await?;
        Ok(rpc::Lease { lost, ..self.extend_lease(run) })
    }

    fn extend_lease(&self, run: RunId) -> rpc::Lease {
        self.liveness.lock().heard_app(run, Instant::now());
        rpc::Lease {
            run: run.0,
            duration_ms: self.config.lease.as_millis() as u64,
            lost: Vec::new(),
        }
    }

    pub async fn remove_app(&self, run: RunId) -> Result<()> {
        self.replica.write(Command::RemoveApp(run)).await?;
        info!(%run, "application finished");
        Ok(())
    }

    pub async fn allocate_slots(
        &self,
        request: rpc::AllocateSlotsRequest,
    ) -> Result<rpc::SlotTable> {
        let rpc::AllocateSlotsRequest { maps, partitions, .. } = request;
        let (run, id) = (RunId(request.run), ShuffleId(request.shuffle));
        if !(1..=MAX_PARTITIONS).contains(&partitions) {
            return Err(Error::invalid(format!(
                "a shuffle has 1 to {MAX_PARTITIONS} partitions, not {partitions}"
            )));
        }
        let create = self.replica.read(|cluster| {
            let app = cluster.app(run)?;
            if app.shuffles.contains_key(&id) {
                return Ok(None);
            }
            let slots = self.placement(cluster, app.copies)?.first_slots(maps, partitions);
            Ok(Some(Shuffle { run, id, maps, partitions, slots }))
        });
        if let Some(shuffle) = create.await? {
            self.replica.write(Command::CreateShuffle(shuffle)).await?;
        }
        self.extend_lease(run);
        self.replica.peek(|cluster| {
            let generation = *cluster.app(run)?.shuffles.get(&id).ok_or_else(overtaken)?;
            let existing = cluster.shuffle(run, generation)?.partitions;
            if existing != partitions {
                return Err(Error::invalid(format!(
                    "shuffle {id} exists with {existing} partitions, not {partitions}"
                )));
            }
            report::granted_table(cluster, run, generation)
        })
    }

    pub async fn get_slots(&self, run: RunId, generation: Generation) -> Result<rpc::SlotTable> {
        self.replica.read(|cluster| report::granted_table(cluster, run, generation)).await
    }

    pub async fn replace_slot(&self, request: rpc::ReplaceSlotRequest) -> Result<rpc::SlotTable> {
        let (run, key) = (RunId(request.run), SlotKey::new(request.generation, request.slot));
        let avoid = request.avoid.iter().map(|text| text.parse()).collect::<Result<Vec<_>>>()?;
        let successor = self.replica.read(|cluster| {
            cluster.shuffle(run, key.generation)?;
            let slot =
                cluster.slot(key).ok_or_else(|| Error::invalid(format!("there is no {key}")))?;
            let place = || Ok(self.placement(cluster, slot.copies.len() as u32)?.choose(&avoid));
            (!slot.replaced).then(place).transpose()
        });
        if let Some(copies) = successor.await? {
            self.replica.write(Command::Replace { key, copies }).await?;
            info!(slot = %key, avoid = ?request.avoid, "slot replaced");
            self.committer.resume(key);
        }
        self.replica.peek(|cluster| report::granted_table(cluster, run, key.generation))
    }

    pub async fn remove_shuffle(&self, run: RunId, id: ShuffleId) -> Result<()> {
        let current = self.replica.read(|cluster| Ok(cluster.app(run)?.shuffles.get(&id).copied()));
        match current.await? {
            Some(generation) => self.replica.write(Command::RemoveShuffle(generation)).await,
            None => Ok(()),
        }
    }

    pub async fn describe(&self, with_shuffles: bool) -> Result<rpc::ClusterReport> {
        let cluster = self.identity().await?.id.0;
        let contents = self
            .replica
            .peek(|state| report::contents(state, &self.liveness.lock(), with_shuffles));
        Ok(rpc::ClusterReport {
            cluster,
            leader: self.replica.address().to_string(),
            masters: self.replica.members().iter().map(Address::to_string).collect(),
            ..contents
        })
    }

    fn placement(&self, cluster: &Cluster, copies: u32) -> Result<Placement> {
        Placement::new(cluster, &self.liveness.lock().loads, copies, self.random())
    }

    fn random(&self) -> u64 {
        (self.env.random)()
    }
}

fn overtaken() -> Error {
    Error::unavailable("a concurrent change undid the request")
}
