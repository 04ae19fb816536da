use super::*;
use crate::state::tests::{app, worker};

/// Worker `n` is on `hosts[n]`, which is written `HOST` or `HOST/ZONE`, and has `free[n]` GiB free.
fn cluster(hosts: &[&str], free: &[u64]) -> (Cluster, Liveness) {
    let (mut cluster, mut liveness) = (Cluster::default(), Liveness::default());
    for (n, (host, free)) in (0..).zip(hosts.iter().zip(free)) {
        let (host, zone) = host.split_once('/').map_or((*host, None), |(h, z)| (h, Some(z.into())));
        let (id, address) = (WorkerId(n.into()), Address { host: host.into(), port: n });
        cluster.workers.insert(id, Worker { address, zone, ..worker(0, 0) });
        liveness.loads.insert(id, WorkerLoad { disk_free_bytes: free << 30, ..Default::default() });
    }
    (cluster, liveness)
}

fn copies_per_worker<const N: usize>(
    known: &(Cluster, Liveness),
    app: &App,
    slots: usize,
) -> [u32; N] {
    let (mut placement, mut counts) = (Placement::new(&known.0, &known.1, 0), [0; N]);
    for copy in (0..slots).flat_map(|_| placement.open(app, 0..1, 0, &[]).unwrap().copies) {
        counts[copy.worker.0 as usize] += 1;
    }
    counts
}

fn first_slots(workers: usize, maps: u32, partitions: u32) -> Result<Vec<Slot>> {
    let (cluster, liveness) = cluster(&["a"; 5][..workers], &[1; 5]);
    Placement::new(&cluster, &liveness, 0).first_slots(&app(), maps, partitions)
}

#[test]
fn slots_cover_every_partition_once_on_distinct_workers() {
    for (maps, partitions, expected) in [(0, 9, 1), (8, 9, 2), (99, 10, 3), (99, 2, 2)] {
        let slots = first_slots(3, maps, partitions).unwrap();
        assert_eq!(slots.len(), expected);
        assert!(slots.iter().flat_map(|slot| slot.partitions.clone()).eq(0..partitions));
        assert!(slots.iter().all(|slot| slot.copies[0].worker != slot.copies[1].worker));
    }
}

#[test]
fn each_worker_is_the_primary_of_one_first_slot() {
    for workers in 2..=5 {
        let slots = first_slots(workers, 99, 99).unwrap();
        let mut primaries: Vec<_> = slots.iter().map(|slot| slot.copies[0].worker.0).collect();
        primaries.sort();
        assert!(primaries.iter().copied().eq(0..workers as u64), "{primaries:?}");
    }
}

#[test]
fn copies_go_to_different_zones_and_then_hosts_even_at_the_cost_of_balance() {
    for hosts in [["a", "a", "b"], ["a/east", "b/east", "c/west"], ["a/east", "a/east", "b/east"]] {
        assert_eq!(copies_per_worker(&cluster(&hosts, &[1; 3]), &app(), 10), [5, 5, 10]);
    }
}

#[test]
fn share_of_slots_follows_free_space() {
    let known = cluster(&["a"; 4], &[40, 40, 40, 10]);
    assert_eq!(copies_per_worker(&known, &app(), 65), [40, 40, 40, 10]);
}

#[test]
fn overload_lowers_a_workers_share_and_never_empties_the_cluster() {
    let mut known = cluster(&["a"; 4], &[1; 4]);
    known.1.loads.get_mut(&WorkerId(0)).unwrap().backed_up = true;
    assert_eq!(copies_per_worker(&known, &app(), 16), [5, 9, 9, 9]);
    for id in (0..4).map(WorkerId) {
        known.1.loads.get_mut(&id).unwrap().backed_up = true;
        known.1.heard_of_failure(id);
    }
    assert_eq!(copies_per_worker(&known, &app(), 16), [8; 4]);
}

#[test]
fn avoided_workers_are_used_only_when_no_other_is_left() {
    let avoid = [0, 1].map(|port| Address { host: "a".into(), port });
    let (cluster, liveness) = cluster(&["a"; 3], &[9, 9, 1]);
    let mut placement = Placement::new(&cluster, &liveness, 0);
    let mut workers = |avoid| {
        let copies = placement.open(&app(), 0..1, 0, avoid).unwrap().copies;
        copies.iter().map(|c| c.worker.0).collect::<Vec<_>>()
    };
    assert_eq!(workers(&avoid[..1]), [1, 2]);
    assert_eq!(workers(&avoid), [2, 0]);
}

#[test]
fn one_worker_cannot_hold_two_copies() {
    assert_eq!(first_slots(1, 1, 1).unwrap_err().kind(), ErrorKind::TooFewWorkers);
}
