//! An application's connection to a cluster, and its lease.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use humpyard_proto::limits::MAX_LABEL_BYTES;
use humpyard_proto::rpc::{AppRequest, GetSlotsRequest, Lease, RegisterAppRequest, SlotTable};
use humpyard_proto::{ErrorKind, Generation, Result, RunId, SlotKey};
use humpyard_transport::{Backoff, Connections, MasterStub, Masters};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, warn};

use crate::pool::Pool;
use crate::{Config, Loss, Losses, Shuffle, ShuffleSpec};

/// How long the start and end of an application wait for the cluster: enough for an election or
/// for workers that were started with it, and little enough to report a wrong address promptly.
pub(crate) const BRIEF_PATIENCE: Duration = Duration::from_secs(5);
/// How long readers prefer the other copy after a worker has failed to answer.
const SUSPICION: Duration = Duration::from_secs(60);
const RENEWALS_PER_LEASE: u64 = 8;
/// Renewals bring news of lost slots, so they come more often than a long lease needs.
const LONGEST_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

/// One process's handle on an application. Its writers and readers share its memory limit and its
/// connections. Use it inside a tokio runtime.
pub struct Client {
    session: Arc<Session>,
    lease: Option<AbortOnDropHandle<()>>,
}

/// What a client's shuffles, writers and readers share.
pub(crate) struct Session {
    pub config: Config,
    pub run: RunId,
    pub masters: Masters,
    pub connections: Arc<Connections>,
    pub pool: Pool,
    pub declared_loss: Mutex<Loss>,
    /// When each worker, by address, last failed to answer a fetch.
    unanswered: Mutex<HashMap<String, Instant>>,
    background: Mutex<JoinSet<()>>,
}

impl Session {
    fn new(config: Config, run: RunId) -> Result<Self> {
        let connections = Connections::new(&config.env);
        let masters = Masters::new(connections.clone(), config.masters.clone())?;
        Ok(Self {
            pool: Pool::new(&config)?,
            config,
            run,
            masters,
            connections,
            declared_loss: Mutex::default(),
            unanswered: Mutex::default(),
            background: Mutex::default(),
        })
    }

    pub async fn get_slots(&self, generation: Generation, patience: Duration) -> Result<SlotTable> {
        let request = GetSlotsRequest { run: self.run.0, generation: generation.0 };
        self.masters.call(patience, request, async |mut m, q| m.get_slots(q).await).await
    }

    /// Spares the process's other readers the wait for a dead worker.
    pub fn suspect(&self, worker: &str) {
        self.unanswered.lock().insert(worker.into(), Instant::now());
    }

    pub fn suspects(&self, worker: &str) -> bool {
        self.unanswered.lock().get(worker).is_some_and(|at| at.elapsed() < SUSPICION)
    }

    /// Runs `task` until it ends or the client is dropped.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut background = self.background.lock();
        while background.try_join_next().is_some() {}
        background.spawn(task);
    }
}

impl Client {
    /// Starts an application, and keeps its lease for as long as this client lives. `label` is only
    /// shown to operators.
    pub async fn connect(config: Config, label: &str) -> Result<Self> {
        let label = label[..label.floor_char_boundary(MAX_LABEL_BYTES)].to_owned();
        let (token, tag) = ((config.env.random)(), config.tag.clone());
        let request = RegisterAppRequest { token, label, copies: config.copies, tag };
        let mut session = Session::new(config, RunId(0))?;
        let register = async |mut m: MasterStub, q| m.register_app(q).await;
        let lease = with_workers(BRIEF_PATIENCE, |left| {
            session.masters.call(left, request.clone(), register)
        })
        .await?;
        session.run = RunId(lease.run);
        let session = Arc::new(session);
        let lease = AbortOnDropHandle::new(tokio::spawn(renew(session.clone(), lease)));
        Ok(Self { session, lease: Some(lease) })
    }

    /// Joins the application that another process started, given its [`Client::run_id`].
    pub fn attach(config: Config, run: RunId) -> Result<Self> {
        Ok(Self { session: Arc::new(Session::new(config, run)?), lease: None })
    }

    /// The id that the master gave this run of the application.
    pub fn run_id(&self) -> RunId {
        self.session.run
    }

    /// Describes a shuffle. It calls no server: slots are allocated for the first writer. Keep the
    /// result for all of this process's tasks, because it caches the slots.
    pub fn register(&self, spec: ShuffleSpec) -> Result<Shuffle> {
        Shuffle::new(self.session.clone(), spec)
    }

    /// Tells which maps must run again.
    pub fn losses(&self) -> Losses {
        Losses(self.session.clone())
    }

    /// The bytes that writers and readers hold now under the memory limit.
    pub fn memory_used(&self) -> u64 {
        self.session.pool.used_bytes() as u64
    }

    /// On the client that [connected](Self::connect), ends the application and removes its
    /// shuffles. Without this call they go when the lease runs out.
    pub async fn close(&self) -> Result<()> {
        let Some(lease) = &self.lease else { return Ok(()) };
        lease.abort();
        self.session.background.lock().abort_all();
        let request = AppRequest { run: self.session.run.0 };
        self.session
            .masters
            .call(BRIEF_PATIENCE, request, async |mut m, q| m.remove_app(q).await)
            .await
            .map(drop)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.session.background.lock().abort_all();
    }
}

/// Repeats `call`, with the time that is left, while there are too few workers: some may be
/// starting.
pub(crate) async fn with_workers<T, F: Future<Output = Result<T>>>(
    patience: Duration,
    call: impl Fn(Duration) -> F,
) -> Result<T> {
    let mut backoff = Backoff::new(patience);
    loop {
        match call(backoff.left()).await {
            Err(error) if error.kind() == ErrorKind::TooFewWorkers && backoff.pause().await => {}
            outcome => return outcome,
        }
    }
}

async fn renew(session: Arc<Session>, mut lease: Lease) {
    loop {
        let interval = Duration::from_millis(lease.duration_ms / RENEWALS_PER_LEASE);
        sleep(interval.min(LONGEST_RENEWAL_INTERVAL)).await;
        let request = AppRequest { run: lease.run };
        match session.masters.call(interval, request, async |mut m, q| m.renew_lease(q).await).await
        {
            Ok(renewed) => {
                lease = renewed;
                *session.declared_loss.lock() =
                    Loss(lease.lost.iter().map(SlotKey::from).collect());
            }
            Err(error) if error.kind() == ErrorKind::LeaseExpired => return error!("{error}"),
            Err(error) => warn!(%error, "cannot renew the application's lease"),
        }
    }
}
