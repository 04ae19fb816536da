//! How many slots a shuffle starts with, and which workers hold them.

use std::collections::HashMap;

use humpyard_proto::rpc::WorkerLoad;
use humpyard_proto::{BootId, Error, ErrorKind, Result, WorkerId};
use humpyard_transport::Address;

use crate::state::{Cluster, Copy, Health, Slot};

/// A shuffle starts with one slot for this many maps. Each map pushes to every slot, so few slots
/// keep small shuffles cheap, and many spread a large one.
const MAPS_PER_SLOT: u32 = 4;

struct Candidate {
    id: WorkerId,
    boot: BootId,
    address: Address,
    open_copies: u32,
    open_primaries: u32,
    /// What one more copy costs here: more when memory is busy or little disk is free.
    cost_per_copy: f64,
}

/// The live workers at one moment. Each choice counts towards the load that the next one sees.
pub struct Placement {
    candidates: Vec<Candidate>,
    copies: usize,
}

impl Placement {
    /// `random` breaks ties. A worker that has reported no load to this leader counts as idle.
    pub fn new(
        cluster: &Cluster,
        loads: &HashMap<WorkerId, WorkerLoad>,
        copies: u32,
        random: u64,
    ) -> Result<Self> {
        let mut open_copies: HashMap<WorkerId, u32> = HashMap::new();
        let mut open_primaries: HashMap<WorkerId, u32> = HashMap::new();
        for (_, slot) in cluster.slots().filter(|(_, slot)| !slot.sealed) {
            slot.copies.iter().for_each(|copy| *open_copies.entry(copy.worker).or_default() += 1);
            *open_primaries.entry(slot.copies[0].worker).or_default() += 1;
        }
        let most_free = loads.values().map(|load| load.disk_free_bytes).max().unwrap_or(0);
        let share = |part: u64, whole: u64| (part as f64 + 1.0) / (whole as f64 + 1.0);
        let cost = |load: &WorkerLoad| {
            let busy = share(load.memory_used_bytes, load.memory_limit_bytes);
            (1.0 + busy / 4.0) / share(load.disk_free_bytes, most_free)
        };
        let alive = cluster.workers.iter().filter(|(_, worker)| worker.health == Health::Alive);
        let mut candidates: Vec<_> = alive
            .map(|(id, worker)| Candidate {
                id: *id,
                boot: worker.boot,
                address: worker.address.clone(),
                open_copies: open_copies.get(id).copied().unwrap_or(0),
                open_primaries: open_primaries.get(id).copied().unwrap_or(0),
                cost_per_copy: loads.get(id).map_or(1.0, cost),
            })
            .collect();
        let alive = candidates.len();
        if alive < copies as usize {
            let remedy = match alive {
                0 => "Start `humpyard worker` with --masters set to this cluster",
                _ => "Start another worker, or accept a single copy with spark.humpyard.copies=1",
            };
            return Err(Error::new(
                ErrorKind::TooFewWorkers,
                format!(
                    "too few workers: each copy needs its own, with {copies} wanted and {alive} alive. {remedy}"
                ),
            ));
        }
        candidates.rotate_left((random % alive as u64) as usize);
        Ok(Self { candidates, copies: copies as usize })
    }

    /// Divides the partitions evenly among a new shuffle's slots.
    pub fn first_slots(&mut self, maps: u32, partitions: u32) -> Vec<Slot> {
        let most = partitions.min(self.candidates.len() as u32);
        let count = u64::from(maps.div_ceil(MAPS_PER_SLOT).clamp(1, most));
        let bound = |slot: u64| (slot * u64::from(partitions) / count) as u32;
        (0..count)
            .map(|slot| Slot::open(bound(slot)..bound(slot + 1), 0, self.choose(&[])))
            .collect()
    }

    /// Picks distinct workers for one slot. Workers in `avoid` are the last resort, and the next
    /// to last is a host that holds a copy already.
    pub fn choose(&mut self, avoid: &[Address]) -> Vec<Copy> {
        let mut chosen: Vec<usize> = Vec::new();
        while chosen.len() < self.copies {
            let rank = |index: &usize| {
                let Candidate { address, open_copies, cost_per_copy, .. } =
                    &self.candidates[*index];
                let same_host =
                    chosen.iter().any(|c| self.candidates[*c].address.host == address.host);
                let cost = f64::from(open_copies + 1) * cost_per_copy;
                // Positive floats order as their bits do.
                (avoid.contains(address), same_host, cost.to_bits())
            };
            let unchosen = (0..self.candidates.len()).filter(|index| !chosen.contains(index));
            chosen.push(unchosen.min_by_key(rank).expect("`new` checked the number of workers"));
        }
        // A primary also forwards each frame and serves the reads, so that work is spread too.
        chosen.sort_by_key(|index| self.candidates[*index].open_primaries);
        self.candidates[chosen[0]].open_primaries += 1;
        let copy = |index: usize| {
            let candidate = &mut self.candidates[index];
            candidate.open_copies += 1;
            Copy { worker: candidate.id, boot: candidate.boot, outcome: None }
        };
        chosen.into_iter().map(copy).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Command;

    /// Worker `n` is on `hosts[n]` and has `free[n]` GiB free.
    fn placement(hosts: &[&str], free: &[u64]) -> Result<Placement> {
        let mut cluster = Cluster::default();
        let mut loads = HashMap::new();
        for (n, (host, free)) in (0..).zip(hosts.iter().zip(free)) {
            let address = Address { host: host.to_string(), port: n };
            let id = WorkerId(n.into());
            cluster.apply(Command::RegisterWorker { id, boot: BootId(0), address });
            loads.insert(id, WorkerLoad { disk_free_bytes: free << 30, ..Default::default() });
        }
        Placement::new(&cluster, &loads, 2, 0)
    }

    fn copies_per_worker<const N: usize>(mut placement: Placement, slots: usize) -> [u32; N] {
        let mut counts = [0; N];
        for copy in (0..slots).flat_map(|_| placement.choose(&[])) {
            counts[copy.worker.0 as usize] += 1;
        }
        counts
    }

    #[test]
    fn slots_cover_every_partition_once_on_distinct_workers() {
        for (maps, partitions, expected) in [(0, 9, 1), (8, 9, 2), (99, 10, 3), (99, 2, 2)] {
            let slots = placement(&["a"; 3], &[1; 3]).unwrap().first_slots(maps, partitions);
            assert_eq!(slots.len(), expected);
            assert!(slots.iter().flat_map(|slot| slot.partitions.clone()).eq(0..partitions));
            assert!(slots.iter().all(|slot| slot.copies[0].worker != slot.copies[1].worker));
        }
    }

    #[test]
    fn each_worker_is_the_primary_of_one_first_slot() {
        for workers in 2..=5 {
            let slots = placement(&["a"; 5][..workers], &[1; 5]).unwrap().first_slots(99, 99);
            let mut primaries: Vec<_> = slots.iter().map(|slot| slot.copies[0].worker.0).collect();
            primaries.sort();
            assert!(primaries.iter().copied().eq(0..workers as u64), "{primaries:?}");
        }
    }

    #[test]
    fn copies_go_to_different_hosts_even_at_the_cost_of_balance() {
        let placement = placement(&["a", "a", "b"], &[1; 3]).unwrap();
        assert_eq!(copies_per_worker(placement, 10), [5, 5, 10]);
    }

    #[test]
    fn share_of_slots_follows_free_space() {
        let placement = placement(&["a"; 4], &[40, 40, 40, 10]).unwrap();
        assert_eq!(copies_per_worker(placement, 65), [40, 40, 40, 10]);
    }

    #[test]
    fn avoided_workers_are_used_only_when_no_other_is_left() {
        let avoid = [0, 1].map(|port| Address { host: "a".into(), port });
        let mut placement = placement(&["a"; 3], &[9, 9, 1]).unwrap();
        let mut workers =
            |avoid| placement.choose(avoid).iter().map(|c| c.worker.0).collect::<Vec<_>>();
        assert_eq!(workers(&avoid[..1]), [1, 2]);
        assert_eq!(workers(&avoid), [2, 0]);
    }

    #[test]
    fn one_worker_cannot_hold_two_copies() {
        assert_eq!(placement(&["a"], &[1]).err().unwrap().kind(), ErrorKind::TooFewWorkers);
    }
}
