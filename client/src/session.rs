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
use tracing::{error, warn};

use crate::pool::Pool;
use crate::{Config, Loss};

/// How long the start and end of an application wait for the cluster: enough for an election or
/// for workers that were started with it, and little enough to report a wrong address promptly.
pub(crate) const BRIEF_PATIENCE: Duration = Duration::from_secs(5);
/// How long readers prefer the other copy after a worker has failed to answer.
const SUSPICION: Duration = Duration::from_secs(60);
const RENEWALS_PER_LEASE: u64 = 8;
/// Renewals bring news of lost slots, so they come more often than a long lease needs.
const LONGEST_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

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
    pub fn new(config: Config, run: RunId) -> Result<Self> {
        let connections = Connections::new(&config.env, config.credentials.clone());
        let masters = Masters::new(connections.clone(), config.masters.clone())?;
        Ok(Self {
            pool: Pool::new(&config, config.memory_limit()?),
            config,
            run,
            masters,
            connections,
            declared_loss: Mutex::default(),
            unanswered: Mutex::default(),
            background: Mutex::default(),
        })
    }

    /// Registers an application.
    pub async fn start(config: Config, label: &str) -> Result<(Arc<Self>, Lease)> {
        let label = label[..label.floor_char_boundary(MAX_LABEL_BYTES)].to_owned();
        let (token, tag) = ((config.env.random)(), config.tag.clone());
        let request = RegisterAppRequest { token, label, copies: config.copies, tag };
        let mut session = Self::new(config, RunId(0))?;
        let register = async |mut m: MasterStub, q| m.register_app(q).await;
        let lease = with_workers(BRIEF_PATIENCE, |left| {
            session.masters.call(left, request.clone(), register)
        })
        .await?;
        session.run = RunId(lease.run);
        if let Some((tenants, secret)) =
            session.config.credentials.as_ref().zip(lease.secret.as_ref())
        {
            let credentials = Some(tenants.with_token(secret)?);
            session = Self::new(Config { credentials, ..session.config }, session.run)?;
        }
        Ok((Arc::new(session), lease))
    }

    pub async fn keep_lease(self: Arc<Self>, mut lease: Lease) {
        loop {
            let interval = Duration::from_millis(lease.duration_ms / RENEWALS_PER_LEASE);
            sleep(interval.min(LONGEST_RENEWAL_INTERVAL)).await;
            let request = AppRequest { run: lease.run };
            match self
                .masters
                .call(interval, request, async |mut m, q| m.renew_lease(q).await)
                .await
            {
                Ok(renewed) => {
                    lease = renewed;
                    *self.declared_loss.lock() =
                        Loss(lease.lost.iter().map(SlotKey::from).collect());
                }
                Err(error) if error.kind() == ErrorKind::LeaseExpired => return error!("{error}"),
                Err(error) => warn!(%error, "cannot renew the application's lease"),
            }
        }
    }

    pub async fn end(&self) -> Result<()> {
        self.stop_background();
        let request = AppRequest { run: self.run.0 };
        self.masters
            .call(BRIEF_PATIENCE, request, async |mut m, q| m.remove_app(q).await)
            .await
            .map(drop)
    }

    pub fn stop_background(&self) {
        self.background.lock().abort_all();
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
