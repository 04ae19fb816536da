//! The seeds that every change must pass.

use humpyard_simulation::{run, run_many};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[test]
fn seeds_keep_every_promise_and_reach_every_kind_of_recovery() {
    let summary = run_many(0..300, false);
    let failures = summary.failures;
    assert!(
        failures.is_empty(),
        "replay one with `make simulate ARGS='--replay SEED'`: {failures:#?}"
    );
    for event in [
        "fault Blackout",
        "a read gave exactly its rows",
        "a read failed with no whole copy left",
        "push failed, replacing the slot",
        "cannot read a copy",
        "splitting a slot",
        "a copy is damaged",
        "a slot has a new copy",
        "cannot make a copy",
        "a disk is stalled and takes no data",
        "a disk is dead and takes no data",
        "a disk is failing and takes no data",
        "a disk is full and takes no data",
        "this master has caught up from a snapshot",
        "a master with an empty folder has rejoined",
        "the operator has finished Add",
        "the operator has finished Remove",
        "the operator has finished Transfer",
        "the operator has finished a drain",
    ] {
        assert!(summary.events.contains_key(event), "no seed logged `{event}`");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let fingerprints =
        || (0..10).map(|seed| run(seed, false).unwrap().fingerprint).collect::<Vec<_>>();
    let first = fingerprints();
    assert_eq!(first, fingerprints());
    assert_ne!(first[0], first[1]);
}
