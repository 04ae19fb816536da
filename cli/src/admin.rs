//! The commands that show what a cluster holds.

use std::time::Duration;

use anyhow::Result;
use humpyard_proto::rpc::{ClusterReport, DescribeRequest, ShuffleReport, Slot, SlotState};
use humpyard_proto::{ClusterId, RunId, WorkerId};
use humpyard_serving::Secrets;
use humpyard_transport::{Connections, Credentials, Env, Masters};
use serde_json::{Value, json};

use crate::args::{Addresses, AdminArgs};
use crate::output::{Rows, print, time};

/// Longer than an election.
pub const PATIENCE: Duration = Duration::from_secs(6);

/// A server's secrets folder stands in for a file, so no cluster is left without an admin.
pub fn credentials(args: &AdminArgs) -> Result<Option<Credentials>> {
    Ok(match &args.credentials {
        Some(folder) if folder.is_dir() => Some(Secrets::open(folder)?.credentials.clone()),
        file => file.as_deref().map(Credentials::load).transpose()?,
    })
}

pub fn connect(args: &AdminArgs) -> Result<Masters> {
    let connections = Connections::new(&Env::system(), credentials(args)?);
    Ok(Masters::new(connections, Addresses::flatten(args.masters.clone()))?)
}

pub async fn describe(
    masters: &Masters,
    patience: Duration,
    shuffles: bool,
) -> Result<ClusterReport> {
    let request = DescribeRequest { shuffles };
    Ok(masters.call(patience, request, async |mut m, q| m.describe(q).await).await?)
}

pub async fn status(args: AdminArgs) -> Result<()> {
    let report = describe(&connect(&args)?, PATIENCE, false).await?;
    let ClusterReport { leader, masters, apps, .. } = &report;
    let (cluster, workers) = (ClusterId(report.cluster).to_string(), workers(&report));
    let (apps, shuffles) = (apps.len(), apps.iter().map(|app| app.shuffles).sum::<u32>());
    print(&if args.json {
        let status = json!({
            "cluster": cluster, "leader": leader, "masters": masters,
            "apps": apps, "shuffles": shuffles, "workers": workers.rows,
        });
        format!("{status:#}")
    } else {
        format!(
            "Cluster   {cluster}\nLeader    {leader}\nMasters   {}\nApps      {apps}\nShuffles  {shuffles}\n\n{}",
            masters.join(", "),
            workers.table()
        )
    })
}

pub async fn list(
    args: AdminArgs,
    select: fn(&ClusterReport) -> Rows,
    with_shuffles: bool,
) -> Result<()> {
    let rows = select(&describe(&connect(&args)?, PATIENCE, with_shuffles).await?);
    print(&if args.json { format!("{:#}", Value::Array(rows.rows)) } else { rows.table() })
}

pub fn masters(report: &ClusterReport) -> Rows {
    let role = |voter: &String| if *voter == report.leader { "leader" } else { "voter" };
    let voters = report.masters.iter().map(|address| (address, role(address)));
    let members = voters.chain(report.joining.iter().map(|address| (address, "joining")));
    let rows = members.map(|(address, state)| json!({ "address": address, "state": state }));
    Rows { name: "masters", rows: rows.collect() }
}

pub fn workers(report: &ClusterReport) -> Rows {
    let mut rows: Vec<_> = (report.workers.iter())
        .map(|worker| {
            let (holder, load) = (worker.holder.clone().unwrap_or_default(), worker.load);
            let labels = worker.labels.clone().unwrap_or_default();
            json!({
                "address": holder.address,
                "id": WorkerId(holder.worker).to_string(),
                "state": worker.state().label(),
                "zone": labels.zone,
                "tags": labels.tags,
                "storage": labels.storage,
                "slots": worker.slots,
                "live_bytes": worker.live_bytes,
                "stored_bytes": load.map(|load| load.stored_bytes),
                "disk_free_bytes": load.map(|load| load.disk_free_bytes),
                "memory_used_bytes": load.map(|load| load.memory_used_bytes),
                "memory_limit_bytes": load.map(|load| load.memory_limit_bytes),
            })
        })
        .collect();
    rows.sort_by(|a, b| a["address"].as_str().cmp(&b["address"].as_str()));
    Rows { name: "workers", rows }
}

pub fn apps(report: &ClusterReport) -> Rows {
    let mut apps: Vec<_> = report.apps.iter().collect();
    apps.sort_by_key(|app| app.started_unix_ms);
    let rows = apps.into_iter().map(|app| {
        json!({
            "app": RunId(app.run).to_string(),
            "label": app.label,
            "tenant": app.tenant,
            "started": time(app.started_unix_ms),
            "copies": app.copies,
            "shuffles": app.shuffles,
            "bytes": app.bytes,
        })
    });
    Rows { name: "applications", rows: rows.collect() }
}

pub fn shuffles(report: &ClusterReport) -> Rows {
    let rows = report.shuffles.iter().map(|shuffle| {
        // The state that most needs an operator's attention.
        let worst_first =
            [SlotState::Lost, SlotState::Degraded, SlotState::Open, SlotState::Sealed];
        let state = worst_first
            .into_iter()
            .find(|state| slots_of(shuffle).any(|slot| slot.state() == *state));
        json!({
            "app": RunId(shuffle.run).to_string(),
            "shuffle": shuffle.shuffle,
            "generation": shuffle.table.as_ref().map(|table| table.generation),
            "state": state.unwrap_or(SlotState::Committed).label(),
            "maps": shuffle.maps,
            "partitions": shuffle.partitions,
            "slots": slots_of(shuffle).count(),
            "bytes": slots_of(shuffle).map(|slot| slot.bytes).sum::<u64>(),
        })
    });
    Rows { name: "shuffles", rows: rows.collect() }
}

pub fn slots(report: &ClusterReport) -> Rows {
    let rows = report.shuffles.iter().flat_map(|shuffle| {
        slots_of(shuffle).map(|slot| {
            let holder = |position: usize| slot.copies.get(position).map(|copy| &copy.address);
            json!({
                "app": RunId(shuffle.run).to_string(),
                "shuffle": shuffle.shuffle,
                "slot": slot.id,
                "range": slot.partitions.map(|span| json!({ "start": span.start, "end": span.end })),
                "epoch": slot.epoch,
                "state": slot.state().label(),
                "primary": holder(0),
                "peer": holder(1),
                "bytes": slot.bytes,
            })
        })
    });
    Rows { name: "slots", rows: rows.collect() }
}

fn slots_of(shuffle: &ShuffleReport) -> impl Iterator<Item = &Slot> {
    shuffle.table.iter().flat_map(|table| &table.slots)
}
