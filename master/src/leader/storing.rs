//! The leader's part in moving slots to a bucket: one holder uploads, and then all let go.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use humpyard_proto::rpc::{self, StoreStep};
use humpyard_proto::{Error, Result, SlotKey, WorkerId, required};
use tokio::time::Instant;

use super::Leader;
use crate::state::{Cluster, Command, Health, Stored};

/// How long an upload may take before the other holder may try too. Two do no harm.
const UPLOAD_ALLOWANCE: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_PER_SECOND: u64 = 10 << 20;

/// It is not replicated. A holder that has missed its notice learns when it next needs room.
#[derive(Default)]
pub struct Uploads {
    /// Who is uploading each slot, and until when that counts.
    running: BTreeMap<SlotKey, (WorkerId, Instant)>,
    notices: HashMap<WorkerId, Vec<rpc::SlotName>>,
}

impl Uploads {
    pub fn take_notices(&mut self, id: WorkerId) -> Vec<rpc::SlotName> {
        self.notices.remove(&id).unwrap_or_default()
    }
}

impl Leader {
    pub async fn store_slot(&self, request: rpc::StoreSlotRequest) -> Result<StoreStep> {
        let holder = required(request.holder, "holder")?;
        let (id, key) = (WorkerId(holder.worker), SlotKey::from(&required(request.slot, "slot")?));
        let found = self.replica.read(|cluster| {
            let storage = cluster.registered(request.cluster, &holder)?.storage.clone();
            let storage = storage.ok_or_else(|| Error::invalid("the worker has no --storage"))?;
            let holders = cluster.slot(key).into_iter().flat_map(|slot| &slot.copies);
            Ok((storage, holders.map(|copy| copy.worker).collect::<Vec<_>>()))
        });
        let (storage, holders) = found.await?;
        if let Some(rpc::Object { id: object, bytes: object_bytes }) = request.object {
            let stored = Stored { storage, object, object_bytes, block_bytes: request.bytes };
            self.replica.write(Command::Store { key, stored }).await?;
        }
        Ok(self.replica.peek(|cluster| {
            let (mut uploads, now) = (self.uploads.lock(), Instant::now());
            let Some(slot) = cluster.slot(key) else { return StoreStep::Wait };
            if slot.stored.is_some() {
                uploads.running.remove(&key);
                uploads.notices.retain(|id, _| cluster.workers.contains_key(id));
                for other in holders.into_iter().filter(|other| *other != id) {
                    uploads.notices.entry(other).or_default().push(key.into());
                }
                return StoreStep::Release;
            }
            let liveness = self.liveness.lock();
            uploads
                .running
                .retain(|_, (worker, until)| now < *until && !liveness.is_silent(*worker));
            let seconds = (request.bytes / SLOWEST_BYTES_PER_SECOND).min(u32::MAX.into());
            let until = now + UPLOAD_ALLOWANCE + Duration::from_secs(seconds);
            let (uploader, _) = *uploads.running.entry(key).or_insert((id, until));
            if uploader == id { StoreStep::Upload } else { StoreStep::Wait }
        }))
    }
}

/// The first live worker of each bucket deletes what is removed.
pub fn sweep(cluster: &Cluster, id: WorkerId) -> Option<rpc::Sweep> {
    let storage = cluster.workers[&id].storage.as_ref()?;
    let mut workers = cluster.workers.iter();
    let first =
        workers.find(|(_, w)| w.health == Health::Alive && w.storage.as_ref() == Some(storage));
    let generations = || cluster.index().stored.keys().map(|generation| generation.0).collect();
    (*first?.0 == id).then(|| rpc::Sweep { generations: generations() })
}
