//! Load goes round slow workers and away from hot slots, and applications take turns.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use humpyard_client::{Client, Config, Env};
use humpyard_integration_tests::{Cluster, HoldingNetwork, Traffic, Workload, eventually};
use humpyard_transport::Address;

/// More than a disk's buffers hold.
const HEAVY: Workload =
    Workload { records_per_map: 15_000, record_bytes: 900..1100, ..Workload::SMALL };

/// The watchdog sees such a disk make progress, so only clients can find it too slow.
fn slow_down(cluster: &Cluster, worker: &Address, delay_ms: u64) {
    cluster
        .disk_faults(worker)
        .iter()
        .for_each(|disk| disk.delay_ms.store(delay_ms, Ordering::Relaxed));
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_leave_a_primary_or_a_peer_whose_disks_are_slow() {
    join_all([0, 1].map(async |position| {
        let cluster = Cluster::start(3).await;
        let client = cluster.client().await;
        let (shuffle, _) = Workload::SMALL.write(&client).await;
        let slow = cluster.first_pair().await[position].clone();
        slow_down(&cluster, &slow, 3500);
        let (mut outputs, mut maps) = (Vec::new(), 0..);
        while cluster
            .slots()
            .await
            .last()
            .unwrap()
            .copies
            .iter()
            .any(|c| c.address == slow.to_string())
        {
            assert!(outputs.len() < 20, "the slow worker is still used");
            outputs.push(HEAVY.write_map(&shuffle, maps.next().unwrap()).await.unwrap());
        }
        slow_down(&cluster, &slow, 0);
        HEAVY.check(&shuffle, &outputs).await;
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_finish_on_few_slots_when_every_worker_is_slow() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client().await;
    cluster.workers().iter().for_each(|worker| slow_down(&cluster, worker, 3000));
    let (shuffle, outputs) = HEAVY.write(&client).await;
    let slots = cluster.slots().await.len();
    assert!((2..=8).contains(&slots), "{slots} slots");
    cluster.workers().iter().for_each(|worker| slow_down(&cluster, worker, 0));
    HEAVY.check(&shuffle, &outputs).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn reader_leaves_a_copy_whose_disk_hangs_and_returns_to_a_slow_one_if_it_must() {
    let mut cluster = Cluster::start(2).await;
    let client = cluster.client().await;
    let workload = Workload { records_per_map: 100, ..Workload::SMALL };
    let (shuffle, outputs) = workload.write(&client).await;
    shuffle.commit().await.unwrap();
    let [primary, peer] = cluster.first_pair().await;
    cluster.empty_memory(&primary).await;
    slow_down(&cluster, &primary, 3000);
    workload.check(&shuffle, &outputs).await;
    assert!(cluster.metric(&peer, "fetched_bytes_total").await > 0);

    cluster.crash(&peer).await;
    workload.check(&shuffle, &outputs).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn frame_whose_acknowledgement_is_held_up_goes_to_another_slot_and_is_read_once() {
    let cluster = Cluster::start(4).await;
    let network = Arc::new(HoldingNetwork::default());
    let env = Env { network: network.clone(), ..Env::system() };
    let client = Client::connect(Config { env, ..cluster.config() }, "deaf").await.unwrap();
    let workload = Workload { records_per_map: 100, ..Workload::SMALL };
    let (shuffle, mut outputs) = workload.write(&client).await;
    let [primary, _] = cluster.first_pair().await;

    network.hold(Some(Traffic::From(primary)));
    outputs.push(workload.write_map(&shuffle, 4).await.unwrap());
    network.hold(None);
    let stored: u64 = outputs.iter().flat_map(|output| &output.sizes).sum();
    assert!(cluster.total("pushed_bytes_total").await > stored, "no frame was stored twice");
    workload.check(&shuffle, &outputs).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn hot_partition_spreads_over_more_workers_than_hold_one_slot() {
    const HOT: u32 = 7;
    let cluster = Cluster::with(6, |config| config.split_bytes = 1 << 20).await;
    let client = cluster.client().await;
    let workload =
        Workload { maps: 24, partitions: 60, hot_partition: Some(HOT), ..Workload::SMALL };
    let (shuffle, mut outputs) = workload.write(&client).await;
    let is_hot = |slot: &&humpyard_proto::rpc::Slot| slot.partitions == Some((HOT..HOT + 1).into());
    eventually("it is split", async || cluster.slots().await.iter().find(is_hot).map(drop)).await;

    for map in 24..48 {
        outputs.push(workload.write_map(&shuffle, map).await.unwrap());
    }
    shuffle.commit().await.unwrap();
    let slots = cluster.slots().await;
    let used = slots.iter().filter(is_hot).filter(|slot| slot.bytes > 0);
    let holders: BTreeSet<_> =
        used.flat_map(|slot| &slot.copies).map(|copy| &copy.address).collect();
    assert!(holders.len() > 2, "{slots:#?}");
    let split = slots.iter().filter(|slot| slot.epoch == 0 && slot.successors.is_some());
    assert_eq!(split.count(), 1, "a slot within its share was split");
    workload.check(&shuffle, &outputs).await;
    workload.check_range(&shuffle, HOT..HOT + 1, &outputs[20..30]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn light_application_does_not_queue_behind_a_heavy_one() {
    const HEAVY_MAPS: u32 = 200;
    let cluster = Cluster::start(2).await;
    let heavy =
        Client::connect(Config { tasks: HEAVY_MAPS, ..cluster.config() }, "heavy").await.unwrap();
    let frames = Workload { records_per_map: 900, partitions: 1, ..HEAVY };
    let queued = heavy.register(frames.spec()).unwrap();
    let light = cluster.client().await.register(frames.spec()).unwrap();
    // With one disk left on each worker, both applications' slots are on it.
    for worker in cluster.workers() {
        cluster.disk_faults(&worker)[0].capacity.store(1, Ordering::Relaxed);
        cluster.until_metric(&worker, "disks{state=\"full\"}", 1).await;
        slow_down(&cluster, &worker, 700);
    }

    let crowd = join_all((0..HEAVY_MAPS).map(|map| frames.write_map(&queued, map)));
    let latecomer = async {
        let busy = async || (cluster.total("flushed_bytes_total").await > 0).then_some(());
        eventually("the heavy one has filled the workers", busy).await;
        let output = frames.write_map(&light, 0).await.unwrap();
        (output, cluster.total("pushed_bytes_total").await)
    };
    let (_, (output, pushed_by_then)) = tokio::join!(crowd, latecomer);
    assert!(pushed_by_then < cluster.total("pushed_bytes_total").await / 2);
    frames.check(&light, &[output]).await;
}
