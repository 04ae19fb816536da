//! The replicated state as clients and operators see it.

use std::collections::{BTreeMap, HashMap};

use humpyard_proto::limits::MAX_COPIES;
use humpyard_proto::rpc::{self, CopyState, SlotState, WorkerState};
use humpyard_proto::{Generation, Result, RunId, SlotKey, WorkerId};

use crate::liveness::Liveness;
use crate::quota;
use crate::state::{Cluster, Copy, Health, Outcome, Shuffle, Slot, Worker};

/// A grant to the workers of `copies`.
pub fn grant(
    cluster: &Cluster,
    key: SlotKey,
    slot: &Slot,
    copies: &[Copy],
    source: Option<rpc::Source>,
) -> Result<rpc::Grant> {
    let holders = copies.iter().map(|copy| rpc::Holder {
        worker: copy.worker.0,
        boot: copy.boot.0,
        address: cluster.workers[&copy.worker].address.to_string(),
    });
    Ok(cluster.identity()?.grant_key.sign(&rpc::GrantTerms {
        generation: key.generation.0,
        slot: key.slot.0,
        partitions: Some(slot.partitions.clone().into()),
        holders: holders.collect(),
        run: cluster.shuffles[&key.generation].run.0,
        source,
    }))
}

/// The table for the application that owns it, with a grant for each open slot.
pub fn granted_table(
    cluster: &Cluster,
    run: RunId,
    generation: Generation,
) -> Result<rpc::SlotTable> {
    let shuffle = cluster.shuffle(run, generation)?;
    let mut table = table(cluster, generation, shuffle, &BTreeMap::new());
    for (row, slot) in table.slots.iter_mut().zip(&shuffle.slots).filter(|(_, slot)| !slot.sealed) {
        row.grant =
            Some(grant(cluster, SlotKey::new(generation.0, row.id), slot, &slot.copies, None)?);
    }
    let reading = rpc::GrantTerms { generation: generation.0, run: run.0, ..Default::default() };
    table.read_grant = Some(cluster.identity()?.grant_key.sign(&reading));
    Ok(table)
}

pub fn lost_slots(cluster: &Cluster, run: RunId) -> Result<Vec<rpc::SlotName>> {
    let generations = cluster.app(run)?.shuffles.values();
    Ok(generations.flat_map(|g| cluster.index().lost_in(*g)).map(Into::into).collect())
}

fn table(
    cluster: &Cluster,
    generation: Generation,
    shuffle: &Shuffle,
    growing: &BTreeMap<SlotKey, rpc::SlotSize>,
) -> rpc::SlotTable {
    let mut servers: BTreeMap<&str, Vec<&Worker>> = BTreeMap::new();
    for stored in shuffle.slots.iter().filter_map(|slot| slot.stored.as_ref()) {
        servers.entry(&stored.storage).or_insert_with(|| servers_of(cluster, &stored.storage));
    }
    let row = |(id, slot): (u32, &Slot)| {
        // Every reader of a slot is sent to the same worker first, and so shares its cache.
        let all = slot.stored.as_ref().map_or(&[][..], |stored| &servers[&*stored.storage]);
        let serving = (0..all.len().min(MAX_COPIES as usize)).map(|n| rpc::Copy {
            address: all[(generation.0 as usize + id as usize + n) % all.len()].address.to_string(),
            state: CopyState::Whole.into(),
        });
        let copies = slot.copies.iter().map(|copy| rpc::Copy {
            address: cluster.workers[&copy.worker].address.to_string(),
            state: match copy.outcome {
                None => CopyState::Pending,
                Some(Outcome::Whole { .. }) => CopyState::Whole,
                Some(Outcome::Empty) => CopyState::Empty,
                Some(Outcome::Lost) => CopyState::Lost,
            }
            .into(),
        });
        rpc::Slot {
            id,
            partitions: Some(slot.partitions.clone().into()),
            epoch: slot.epoch,
            state: slot_state(slot).into(),
            copies: copies.chain(serving).collect(),
            object: slot
                .stored
                .as_ref()
                .map(|s| rpc::Object { id: s.object, bytes: s.object_bytes }),
            bytes: slot_bytes(SlotKey::new(generation.0, id), slot, growing),
            grant: None,
            successors: (!slot.successors.is_empty()).then(|| slot.successors.clone().into()),
        }
    };
    let slots = (0..).zip(&shuffle.slots).map(row).collect();
    rpc::SlotTable { generation: generation.0, slots, read_grant: None }
}

/// The fittest of the workers that have this bucket. A silent one may be restarting.
fn servers_of<'a>(cluster: &'a Cluster, storage: &str) -> Vec<&'a Worker> {
    let able = cluster.workers.values().filter(|worker| worker.storage.as_deref() == Some(storage));
    let able = able.filter(|worker| worker.health != Health::Lost);
    let fitness = |worker: &Worker| (worker.health == Health::Alive, !worker.draining);
    let best = able.clone().map(fitness).max();
    able.filter(|worker| Some(fitness(worker)) == best).collect()
}

pub fn slot_state(slot: &Slot) -> SlotState {
    if slot.stored.is_some() {
        SlotState::Stored
    } else if !slot.sealed {
        SlotState::Open
    } else if slot.is_lost() {
        SlotState::Lost
    } else if slot.is_hollow() {
        SlotState::Committed
    } else if slot.pending().next().is_some() {
        SlotState::Sealed
    } else if slot.copies.iter().any(|copy| copy.outcome == Some(Outcome::Lost)) {
        SlotState::Degraded
    } else {
        SlotState::Committed
    }
}

pub fn worker_state(cluster: &Cluster, id: WorkerId) -> WorkerState {
    let worker = &cluster.workers[&id];
    match worker.health {
        Health::Alive if worker.draining && cluster.needs(id) => WorkerState::Draining,
        Health::Alive if worker.draining => WorkerState::Drained,
        Health::Alive => WorkerState::Alive,
        Health::Unavailable => WorkerState::Unavailable,
        Health::Lost => WorkerState::Lost,
    }
}

/// The size of one copy: as committed, or else as last reported.
pub fn slot_bytes(key: SlotKey, slot: &Slot, growing: &BTreeMap<SlotKey, rpc::SlotSize>) -> u64 {
    let committed = slot.copies.iter().find_map(|copy| match copy.outcome {
        Some(Outcome::Whole { bytes }) => Some(bytes),
        _ => None,
    });
    let committed = committed.or(slot.stored.as_ref().map(|stored| stored.block_bytes));
    committed.or_else(|| growing.get(&key).map(|size| size.bytes)).unwrap_or(0)
}

/// What the state gives of a [`rpc::ClusterReport`].
pub fn contents(cluster: &Cluster, liveness: &Liveness, with_shuffles: bool) -> rpc::ClusterReport {
    let mut live_bytes: HashMap<WorkerId, u64> = HashMap::new();
    for (key, slot) in cluster.slots() {
        let size = slot_bytes(key, slot, &liveness.growing);
        slot.live().for_each(|copy| *live_bytes.entry(copy.worker).or_default() += size);
    }
    let workers = cluster.workers.iter().map(|(id, worker)| rpc::WorkerReport {
        holder: Some(rpc::Holder {
            worker: id.0,
            boot: worker.boot.0,
            address: worker.address.to_string(),
        }),
        state: worker_state(cluster, *id).into(),
        load: liveness.loads.get(id).copied(),
        slots: cluster.index().holdings(*id).live,
        live_bytes: live_bytes.get(id).copied().unwrap_or(0),
        labels: Some(rpc::Labels {
            zone: worker.zone.clone(),
            tags: worker.tags.iter().cloned().collect(),
            storage: worker.storage.clone(),
        }),
        draining: worker.draining,
    });
    let apps = cluster.apps.iter().map(|(run, app)| rpc::AppReport {
        run: run.0,
        label: app.label.clone(),
        started_unix_ms: app.started_unix_ms,
        copies: app.copies,
        shuffles: app.shuffles.len() as u32,
        bytes: quota::stored_bytes(cluster, liveness, app),
        tenant: app.tenant.clone(),
    });
    let shuffles = cluster.shuffles.iter().filter(|_| with_shuffles);
    let shuffles = shuffles.map(|(generation, shuffle)| rpc::ShuffleReport {
        run: shuffle.run.0,
        shuffle: shuffle.id.0,
        maps: shuffle.maps,
        partitions: shuffle.partitions,
        table: Some(table(cluster, *generation, shuffle, &liveness.growing)),
    });
    rpc::ClusterReport {
        workers: workers.collect(),
        apps: apps.collect(),
        shuffles: shuffles.collect(),
        tokens: cluster.access.tokens.values().cloned().collect(),
        quotas: cluster.access.quotas.values().cloned().collect(),
        ..Default::default()
    }
}
