//! Registers with the masters, reports to them every second, and deletes what they have removed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use humpyard_proto::rpc::{HeartbeatRequest, RegisterWorkerRequest, WorkerLoad};
use humpyard_proto::{ClusterId, Error, ErrorKind, Generation, GrantKey, Recovery, Result};
use humpyard_transport::{Masters, within};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::disk::{self, Lane};
use crate::identity::Identity;
use crate::parts::Parts;
use crate::store::Inventory;

const INTERVAL: Duration = Duration::from_secs(1);
/// Longer than an election, so that a change of leader is not reported as an outage.
const PATIENCE: Duration = Duration::from_secs(4);
/// A disk that does not say its free space in this time counts as full.
const DISK_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Heartbeat {
    pub masters: Masters,
    pub identity: Identity,
    pub parts: Arc<Parts>,
}

impl Heartbeat {
    /// Ends only if the masters refuse this worker, or its folders cannot be written.
    pub async fn run(mut self) -> Error {
        let mut registered = false;
        let mut warned = false;
        loop {
            let outcome = if registered { self.beat().await } else { self.register().await };
            self.parts.membership.set_in_touch(outcome.is_ok());
            match outcome {
                Ok(()) => (registered, warned) = (true, false),
                Err(error) if error.kind() == ErrorKind::NotRegistered => {
                    registered = false;
                    continue;
                }
                Err(error) if error.recovery() == Recovery::Retry => {
                    if !std::mem::replace(&mut warned, true) {
                        warn!("{error}. The worker keeps trying");
                    }
                    continue;
                }
                Err(error) => return error,
            }
            sleep(INTERVAL).await;
        }
    }

    async fn register(&mut self) -> Result<()> {
        let request = RegisterWorkerRequest {
            holder: Some(self.parts.membership.holder.clone()),
            cluster: self.identity.cluster.map(|cluster| cluster.0),
            load: Some(self.measure().await.0),
        };
        let reply = self
            .masters
            .call(PATIENCE, request, async |mut m, q| m.register_worker(q).await)
            .await?;
        let cluster = ClusterId(reply.cluster);
        self.identity.cluster = Some(cluster);
        // No data is taken before the folders say whose it is.
        for volume in self.parts.store.volumes() {
            let (identity, disk) = (self.identity, volume.disk.clone());
            disk::run(&volume.disk, Lane::Check, move || identity.save_if_absent(&*disk)).await?;
        }
        self.parts.membership.registered(GrantKey(reply.grant_key.into()));
        info!(%cluster, "registered with the masters");
        Ok(())
    }

    async fn beat(&self) -> Result<()> {
        let (load, Inventory { generations, growing, .. }) = self.measure().await;
        let request = HeartbeatRequest {
            holder: Some(self.parts.membership.holder.clone()),
            cluster: self.identity.cluster.map_or(0, |cluster| cluster.0),
            load: Some(load),
            generations,
            growing,
        };
        let reply =
            self.masters.call(PATIENCE, request, async |mut m, q| m.heartbeat(q).await).await?;
        reply
            .removed_generations
            .into_iter()
            .for_each(|generation| self.parts.store.remove(Generation(generation)));
        Ok(())
    }

    async fn measure(&self) -> (WorkerLoad, Inventory) {
        let Parts { store, budget, .. } = &*self.parts;
        let free_bytes = join_all(store.volumes().iter().map(|volume| {
            let disk = volume.disk.clone();
            let free = disk::run(&volume.disk, Lane::Check, move || {
                disk.free_bytes().map_err(Error::internal)
            });
            within(DISK_TIMEOUT, "free space", free).map(|free| free.unwrap_or(0))
        }))
        .await;
        let inventory = store.take_inventory(&free_bytes);
        let load = WorkerLoad {
            memory_used_bytes: budget.used_bytes(),
            memory_limit_bytes: budget.limit_bytes(),
            disk_free_bytes: inventory.room_bytes,
            stored_bytes: inventory.stored_bytes,
        };
        (load, inventory)
    }
}
