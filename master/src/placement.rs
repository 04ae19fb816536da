//! How many slots a shuffle starts with, and which workers hold them.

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

/// The workers that take slots at one moment. Each choice counts towards the load that the next
/// one sees. Trouble and load only rank workers, so they never leave a slot without holders.
pub struct Placement<'a> {
    candidates: Vec<Candidate<'a>>,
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
        Self { candidates }
    }

    /// How many workers the application may use, which is at least one for each copy.
    pub fn workers_for(&self, app: &App) -> Result<u32> {
        let alive = self.candidates.iter().filter(|c| c.worker.suits(app)).count() as u32;
        if alive >= app.copies {
            return Ok(alive);
        }
        let remedy = match (&app.tag, alive) {
            (Some(tag), _) => {
                format!("Start one with --tags {tag:?}, or change spark.humpyard.tag")
            }
            (_, 0) => "Start `humpyard worker` with --masters set to this cluster".into(),
            _ => {
                "Start another worker, or accept a single copy with spark.humpyard.copies=1".into()
            }
        };
        let copies = app.copies;
        Err(Error::new(
            ErrorKind::TooFewWorkers,
            format!(
                "too few workers: each copy needs its own, with {copies} wanted and {alive} alive. {remedy}"
            ),
        ))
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
        self.workers_for(app)?;
        let mut chosen: Vec<usize> = Vec::new();
        while chosen.len() < app.copies as usize {
            let others: Vec<_> = chosen.iter().map(|c| self.candidates[*c].worker).collect();
            let best = self.best(app, &others, avoid, |_| true);
            chosen.push(best.expect("the number of workers was checked"));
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
        let rank = |Candidate { worker, trouble, open_copies, cost_per_copy, .. }: &Candidate| {
            let same_zone = others.iter().any(|o| o.zone.is_some() && o.zone == worker.zone);
            let same_host = others.iter().any(|o| o.address.host == worker.address.host);
            let cost = f64::from(open_copies + 1) * cost_per_copy;
            // Positive floats order as their bits do.
            (avoid.contains(&worker.address), *trouble, same_zone, same_host, cost.to_bits())
        };
        let free = |c: &Candidate| !others.iter().any(|other| std::ptr::eq(*other, c.worker));
        let possible = self.candidates.iter().enumerate();
        let possible = possible.filter(|(_, c)| c.worker.suits(app) && free(c) && allowed(c));
        possible.min_by_key(|(_, candidate)| rank(candidate)).map(|(index, _)| index)
    }

    fn take(&mut self, index: usize) -> Copy {
        let candidate = &mut self.candidates[index];
        candidate.open_copies += 1;
        Copy { worker: candidate.id, boot: candidate.worker.boot, outcome: None }
    }
}

#[cfg(test)]
mod tests;
