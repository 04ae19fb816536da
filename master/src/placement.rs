//! How many slots a shuffle starts with, and which workers hold them.

use std::collections::BTreeSet;
use std::ops::Range;

use humpyard_proto::rpc::WorkerLoad;
use humpyard_proto::{Error, ErrorKind, Result, WorkerId};
use humpyard_transport::Address;

use crate::liveness::{Liveness, UNFIT};
use crate::state::{App, Cluster, Copy, Slot, Worker};

/// A shuffle starts with one slot for this many maps. Each map pushes to every slot, so few slots
/// keep small shuffles cheap, and many spread a large one.
const MAPS_PER_SLOT: u32 = 4;

struct Candidate<'a> {
    id: WorkerId,
    worker: &'a Worker,
    trouble: u32,
    open_copies: u32,
    open_primaries: u32,
    /// What one more copy costs here: more when memory is busy or little disk is free.
    cost_per_copy: f64,
}

impl Candidate<'_> {
    /// Its place in the queue, which is by trouble and then by the cost of one more copy.
    fn place(&self, index: usize) -> Place {
        let cost = f64::from(self.open_copies + 1) * self.cost_per_copy;
        // Positive floats order as their bits do.
        (self.trouble, cost.to_bits(), index)
    }
}

type Place = (u32, u64, usize);

/// The workers that take slots at one moment. Each choice counts towards the load that the next
/// one sees. Trouble and load only rank workers, so they never leave a slot without holders.
pub struct Placement<'a> {
    candidates: Vec<Candidate<'a>>,
    queue: BTreeSet<Place>,
    /// Where all share a zone or a host, sharing it is nothing against a candidate.
    zones_differ: bool,
    hosts_differ: bool,
}

impl<'a> Placement<'a> {
    /// `random` breaks ties. A worker that has reported no load to this leader counts as idle.
    pub fn new(cluster: &'a Cluster, liveness: &Liveness, random: u64) -> Self {
        let most_free = liveness.loads.values().map(|load| load.disk_free_bytes).max().unwrap_or(0);
        let share = |part: u64, whole: u64| (part as f64 + 1.0) / (whole as f64 + 1.0);
        let cost = |load: &WorkerLoad| {
            let busy = share(load.memory_used_bytes, load.memory_limit_bytes);
            (1.0 + busy / 4.0 + f64::from(load.backed_up)) / share(load.disk_free_bytes, most_free)
        };
        let serving = cluster.workers.iter().filter(|(_, worker)| worker.takes_slots());
        let mut candidates: Vec<_> = serving
            .map(|(id, worker)| (id, worker, cluster.index().holdings(*id)))
            .map(|(id, worker, holdings)| Candidate {
                id: *id,
                worker,
                trouble: liveness.trouble(*id),
                open_copies: holdings.open,
                open_primaries: holdings.open_primaries,
                cost_per_copy: liveness.loads.get(id).map_or(1.0, cost),
            })
            .collect();
        let turn = random.checked_rem(candidates.len() as u64).unwrap_or(0);
        candidates.rotate_left(turn as usize);
        let pairs = || candidates.array_windows().map(|[a, b]| (a.worker, b.worker));
        Self {
            queue: candidates.iter().enumerate().map(|(index, c)| c.place(index)).collect(),
            zones_differ: pairs().any(|(a, b)| a.zone != b.zone),
            hosts_differ: pairs().any(|(a, b)| a.address.host != b.address.host),
            candidates,
        }
    }

    /// How many workers the application may use, which is at least one for each copy.
    pub fn workers_for(&self, app: &App) -> Result<u32> {
        let alive = self.candidates.iter().filter(|c| c.worker.suits(app)).count() as u32;
        if alive < app.copies { Err(too_few_workers(app, alive)) } else { Ok(alive) }
    }

    /// Divides the partitions evenly among a new shuffle's slots.
    pub fn first_slots(&mut self, app: &App, maps: u32, partitions: u32) -> Result<Vec<Slot>> {
        let most = partitions.min(self.workers_for(app)?);
        let count = u64::from(maps.div_ceil(MAPS_PER_SLOT).clamp(1, most));
        let bound = |slot: u64| (slot * u64::from(partitions) / count) as u32;
        (0..count).map(|slot| self.open(app, bound(slot)..bound(slot + 1), 0, &[])).collect()
    }

    /// A slot on distinct workers, of which those in `avoid` are the last resort.
    pub fn open(
        &mut self,
        app: &App,
        partitions: Range<u32>,
        epoch: u32,
        avoid: &[Address],
    ) -> Result<Slot> {
        let mut chosen: Vec<usize> = Vec::new();
        while chosen.len() < app.copies as usize {
            let others: Vec<_> = chosen.iter().map(|c| self.candidates[*c].worker).collect();
            let Some(best) = self.best(app, &others, avoid, |_| true) else {
                return Err(too_few_workers(app, chosen.len() as u32));
            };
            chosen.push(best);
        }
        // A primary also forwards each frame and serves the reads, so that work is spread too.
        chosen.sort_by_key(|index| self.candidates[*index].open_primaries);
        self.candidates[chosen[0]].open_primaries += 1;
        Ok(Slot::open(
            partitions,
            epoch,
            chosen.into_iter().map(|index| self.take(index)).collect(),
        ))
    }

    /// Where to make one more copy of a slot that stays on `others`, if any worker is fit for it.
    pub fn one_more(&mut self, app: &App, others: &[&Worker]) -> Option<Copy> {
        self.best(app, others, &[], |candidate| candidate.trouble < UNFIT).map(|i| self.take(i))
    }

    fn best(
        &self,
        app: &App,
        others: &[&Worker],
        avoid: &[Address],
        allowed: impl Fn(&Candidate) -> bool,
    ) -> Option<usize> {
        let mut best = None;
        for &(trouble, cost, index) in &self.queue {
            let candidate @ &Candidate { worker, .. } = &self.candidates[index];
            let taken = others.iter().any(|other| std::ptr::eq(*other, worker));
            if taken || !worker.suits(app) || !allowed(candidate) {
                continue;
            }
            let avoided = avoid.contains(&worker.address);
            let same_zone = self.zones_differ
                && others.iter().any(|o| o.zone.is_some() && o.zone == worker.zone);
            let same_host =
                self.hosts_differ && others.iter().any(|o| o.address.host == worker.address.host);
            let rank = (avoided, trouble, same_zone, same_host, cost, index);
            best = Some(best.map_or(rank, |best| rank.min(best)));
            // The rest of the queue has as much trouble or cost, and no fewer objections.
            if !(avoided || same_zone || same_host) {
                break;
            }
        }
        best.map(|(.., index)| index)
    }

    fn take(&mut self, index: usize) -> Copy {
        let candidate = &mut self.candidates[index];
        self.queue.remove(&candidate.place(index));
        candidate.open_copies += 1;
        self.queue.insert(candidate.place(index));
        Copy { worker: candidate.id, boot: candidate.worker.boot, outcome: None }
    }
}

fn too_few_workers(app: &App, alive: u32) -> Error {
    let remedy = match (&app.tag, alive) {
        (Some(tag), _) => {
            format!("Start one with --tags {tag:?}, or change spark.humpyard.tag")
        }
        (_, 0) => "Start `humpyard worker` with --masters set to this cluster".into(),
        _ => "Start another worker, or accept a single copy with spark.humpyard.copies=1".into(),
    };
    let copies = app.copies;
    Error::new(
        ErrorKind::TooFewWorkers,
        format!(
            "too few workers: each copy needs its own, with {copies} wanted and {alive} alive. {remedy}"
        ),
    )
}

#[cfg(test)]
mod tests;
