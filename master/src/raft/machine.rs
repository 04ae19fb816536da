//! The state machine. It lives in memory; a restart loads the last snapshot and replays the log.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder, Snapshot, StoredMembership};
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
    saved: Arc<RwLock<Saved>>,
}

/// The last snapshot that this process saved.
#[derive(Default)]
struct Saved {
    next_index: u64,
    bytes: u64,
}

impl Machine {
    pub fn open(records: Records) -> io::Result<Self> {
        let applied = records.get(SNAPSHOT)?.unwrap_or_default();
        let (saving, saved) = Default::default();
        Ok(Self { applied: Arc::new(RwLock::new(applied)), records, saving, saved })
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
        self.saved.read().bytes
    }

    async fn save(&self, snapshot: &Applied) -> io::Result<()> {
        let json = serde_json::to_vec(snapshot)?;
        let next_index = snapshot.meta.last_log_id.next_index();
        *self.saved.write() = Saved { next_index, bytes: json.len() as u64 };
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

    /// A snapshot costs time for each slot, so it waits until there are as many new entries.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Self> {
        let Applied { meta, cluster } = &*self.applied.read();
        let due = self.saved.read().next_index + cluster.index().slots;
        (force || meta.last_log_id.next_index() >= due).then(|| self.clone())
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

#[cfg(test)]
mod tests {
    use openraft::testing::log_id;

    use super::*;
    use crate::RocksStore;
    use crate::state::tests::cluster_after;

    #[tokio::test]
    async fn snapshot_waits_for_an_entry_for_each_slot_unless_it_is_forced() {
        let folder = tempfile::TempDir::new().unwrap();
        let mut machine = Machine::open(Records(RocksStore::open(folder.path()).unwrap())).unwrap();
        machine.applied.write().cluster = cluster_after([]);
        machine.build_snapshot().await.unwrap();
        assert!(machine.try_create_snapshot_builder(false).await.is_none());
        assert!(machine.try_create_snapshot_builder(true).await.is_some());
        machine.applied.write().meta.last_log_id = Some(log_id::<Types>(1, 1, 0));
        assert!(machine.try_create_snapshot_builder(false).await.is_some());
    }
}
