//! The state machine. It lives in memory; a restart loads the last snapshot and replays the log.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tracing::info;

use super::Types;
use super::store::{Change, Records, SNAPSHOT};
use crate::state::Cluster;

/// The state after some prefix of the log. A snapshot is one of these, whole.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Applied {
    pub meta: SnapshotMetaOf<Types>,
    pub cluster: Cluster,
}

impl From<Applied> for SnapshotOf<Types, Cluster> {
    fn from(Applied { meta, cluster }: Applied) -> Self {
        Snapshot { meta, snapshot: cluster }
    }
}

#[derive(Clone)]
pub struct Machine {
    applied: Arc<RwLock<Applied>>,
    records: Records,
    /// Keeps a snapshot that is being built from overwriting a newer one that was installed.
    saving: Arc<Mutex<()>>,
    snapshot_bytes: Arc<AtomicU64>,
}

impl Machine {
    pub fn open(records: Records) -> io::Result<Self> {
        let applied = records.get(SNAPSHOT)?.unwrap_or_default();
        let (saving, snapshot_bytes) = Default::default();
        Ok(Self { applied: Arc::new(RwLock::new(applied)), records, saving, snapshot_bytes })
    }

    pub fn peek<T>(&self, look: impl FnOnce(&Cluster) -> T) -> T {
        look(&self.applied.read().cluster)
    }

    pub fn state(&self) -> (u64, String) {
        let Applied { meta, cluster } = &*self.applied.read();
        let json = serde_json::to_string(cluster).expect("the state has a JSON form");
        (meta.last_log_id.map_or(0, |id| id.index), json)
    }

    pub fn snapshot_bytes(&self) -> u64 {
        self.snapshot_bytes.load(Ordering::Relaxed)
    }

    async fn save(&self, snapshot: &Applied) -> io::Result<()> {
        let json = serde_json::to_vec(snapshot)?;
        self.snapshot_bytes.store(json.len() as u64, Ordering::Relaxed);
        self.records.0.write(vec![Change::Put(SNAPSHOT.into(), json)], true).await
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Cluster;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Cluster>> {
        let _saving = self.saving.lock().await;
        let snapshot = self.applied.read().clone();
        self.save(&snapshot).await?;
        Ok(snapshot.into())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Cluster;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = self.applied.read().meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut applied = self.applied.write();
            applied.meta.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(command) => applied.cluster.apply(command),
                EntryPayload::Membership(members) => {
                    applied.meta.last_membership =
                        StoredMembership::new(Some(entry.log_id), members);
                }
            }
            drop(applied);
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        cluster: Cluster,
    ) -> io::Result<()> {
        let _saving = self.saving.lock().await;
        let snapshot = Applied { meta: meta.clone(), cluster };
        self.save(&snapshot).await?;
        *self.applied.write() = snapshot;
        info!("this master has caught up from a snapshot");
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Cluster>>> {
        Ok(self.records.get::<Applied>(SNAPSHOT)?.map(Into::into))
    }
}
