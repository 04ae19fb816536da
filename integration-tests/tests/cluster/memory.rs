//! Memory limits hold, and senders wait.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use humpyard_client::{Client, Config, Env, MAX_PIECE_BYTES, MIN_MEMORY_PER_TASK, MapIndex};
use humpyard_integration_tests::{
    Cluster, HoldingNetwork, Traffic, WORKER_MEMORY_BYTES, Workload, eventually,
};

async fn smallest_client(cluster: &Cluster, timeout: Duration) -> Client {
    let config =
        Config { tasks: 1, memory_bytes: Some(MIN_MEMORY_PER_TASK), timeout, ..cluster.config() };
    Client::connect(config, "small").await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn two_workers_replicating_to_each_other_take_ten_times_their_memory() {
    let cluster = Cluster::start(2).await;
    let clients = join_all((0..4).map(|_| cluster.client())).await;
    let workload = Workload {
        maps: 8,
        partitions: 100,
        records_per_map: 22_000,
        record_bytes: 900..1100,
        ..Workload::SMALL
    };
    let written = join_all(clients.iter().map(|client| workload.write(client))).await;
    for worker in cluster.workers() {
        let [pushed, replicated] = [
            cluster.metric(&worker, "pushed_bytes_total").await,
            cluster.metric(&worker, "replicated_bytes_total").await,
        ];
        assert!(
            pushed.min(replicated) > WORKER_MEMORY_BYTES
                && pushed + replicated > 10 * WORKER_MEMORY_BYTES
        );
    }
    for (shuffle, outputs) in &written {
        shuffle.commit().await.unwrap();
        workload.check(shuffle, outputs).await;
    }
    for worker in cluster.workers() {
        let files = cluster.files(&worker, ".slot");
        assert!(
            files.iter().any(|file| file.parent() != files[0].parent()),
            "one folder has every file"
        );
    }
    eventually("every reservation is returned", async || {
        let held = cluster.total("memory_used_bytes").await
            + clients.iter().map(Client::memory_used).sum::<u64>();
        (held == 0).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn join_of_two_readers_into_a_writer_runs_in_the_smallest_memory() {
    let cluster = Cluster::start(2).await;
    let client = smallest_client(&cluster, Duration::from_secs(60)).await;
    let input = Workload {
        maps: 1,
        partitions: 1,
        records_per_map: 60_000,
        record_bytes: 900..1100,
        ..Workload::SMALL
    };
    let (source, outputs) = input.write(&client).await;
    assert!(outputs[0].sizes[0] > 3 * MIN_MEMORY_PER_TASK);

    let spec = humpyard_client::ShuffleSpec { id: humpyard_client::ShuffleId(1), ..input.spec() };
    let joined = client.register(spec).unwrap();
    let mut writer = joined.writer(MapIndex(0)).await.unwrap();
    let mut left = source.reader(0..1, &outputs).await.unwrap();
    let mut right = source.reader(0..1, &outputs).await.unwrap();
    let (mut unmatched, mut peak) = (std::collections::VecDeque::new(), 0);
    while let Some(batch) = left.next().await.unwrap() {
        for record in batch.records() {
            if unmatched.is_empty() {
                unmatched
                    .extend(right.next().await.unwrap().unwrap().records().map(<[u8]>::to_vec));
            }
            assert_eq!(unmatched.pop_front().unwrap(), record);
            writer.write(0, record).await.unwrap();
            peak = peak.max(client.memory_used());
        }
    }
    assert!(peak > MIN_MEMORY_PER_TASK * 3 / 4, "the limit was never felt");
    input.check(&joined, &[writer.finish().await.unwrap()]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_and_readers_make_progress_with_no_spare_memory() {
    let cluster = Cluster::start(2).await;
    let client = smallest_client(&cluster, Duration::from_secs(60)).await;
    let (shuffle, outputs) = Workload::SMALL.write(&client).await;
    let mut idle = Vec::new();
    while client.memory_used() < MIN_MEMORY_PER_TASK - (1 << 20) {
        idle.push(shuffle.writer(MapIndex(9)).await.unwrap());
    }
    // The first writers' memory is floors, which cannot be used as spare.
    idle.drain(..2);
    let output = Workload::SMALL.write_map(&shuffle, 4).await.unwrap();
    Workload::SMALL.check(&shuffle, &[outputs, vec![output]].concat()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn too_many_open_writers_are_refused_by_name() {
    let cluster = Cluster::start(2).await;
    let client = smallest_client(&cluster, Duration::from_millis(200)).await;
    let shuffle = client.register(Workload::SMALL.spec()).unwrap();
    let opened = join_all((0..11).map(|map| shuffle.writer(MapIndex(map)))).await;
    let refusals: Vec<_> =
        opened.iter().filter_map(|writer| Some(writer.as_ref().err()?.to_string())).collect();
    assert_eq!(
        refusals,
        [
            "shuffle 0: too many writers and readers are open for the client's memory limit of 16.0 MiB; raise it"
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_readers_give_their_memory_back_and_can_still_finish() {
    let cluster = Cluster::start(2).await;
    let client = smallest_client(&cluster, Duration::from_secs(60)).await;
    let (shuffle, outputs) = Workload::SMALL.write(&client).await;
    let mut started = Vec::new();
    for _ in 0..20 {
        let mut reader = shuffle.reader(0..10, &outputs).await.unwrap();
        let count = reader.next().await.unwrap().unwrap().count;
        started.push((reader, count));
    }
    // Twenty floors alone are over the limit, so some readers have been made to let go.
    for (mut reader, mut count) in started {
        while let Some(batch) = reader.next().await.unwrap() {
            count += batch.count;
        }
        assert_eq!(count, outputs.len() * Workload::SMALL.records_per_map);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_that_slow_readers_have_not_taken_count_against_the_workers_limit() {
    let cluster = Cluster::start(2).await;
    let network = Arc::new(HoldingNetwork::default());
    let env = Env { network: network.clone(), ..Env::system() };
    let client =
        Client::connect(Config { env, tasks: 64, ..cluster.config() }, "slow").await.unwrap();
    let (shuffle, outputs) = Workload::SMALL.write(&client).await;
    let [primary, _] = cluster.first_pair().await;

    network.hold(Some(Traffic::From(primary.clone())));
    let reads = join_all((0..100).map(|_| Workload::SMALL.check(&shuffle, &outputs)));
    let watch = async {
        eventually("pages are held up", async || (network.delayed_bytes() > 0).then_some(())).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        // A hundred pages of 1 MiB are wanted. A few fit in the sockets' buffers.
        assert!(cluster.metric(&primary, "fetched_bytes_total").await < WORKER_MEMORY_BYTES / 2);
        network.hold(None);
    };
    tokio::join!(reads, watch);
}

#[tokio::test(flavor = "multi_thread")]
async fn interleaved_large_records_are_put_off_and_fetched_at_most_twice() {
    let cluster = Cluster::start(2).await;
    let client = smallest_client(&cluster, Duration::from_secs(60)).await;
    let record_bytes = 20 << 20;
    let workload = Workload {
        maps: 6,
        partitions: 2,
        records_per_map: 1,
        record_bytes: record_bytes..record_bytes + 1,
        ..Workload::SMALL
    };
    let roomy = Client::attach(Config { tasks: 6, ..cluster.config() }, client.run_id()).unwrap();
    let (shuffle, mut writers) = (roomy.register(workload.spec()).unwrap(), Vec::new());
    // Every record is mostly pushed before any is finished.
    for map in 0..workload.maps {
        let mut writer = shuffle.writer(MapIndex(map)).await.unwrap();
        let (partition, record) = workload.records(map).next().unwrap();
        for piece in record[..record_bytes - 1].chunks(MAX_PIECE_BYTES) {
            writer.write_piece(partition, piece, false).await.unwrap();
        }
        writers.push((writer, partition, record[record_bytes - 1]));
    }
    let mut outputs = Vec::new();
    for (mut writer, partition, last_byte) in writers {
        writer.write_piece(partition, &[last_byte], true).await.unwrap();
        outputs.push(writer.finish().await.unwrap());
    }
    let stored: u64 = outputs.iter().flat_map(|output| &output.sizes).sum();

    workload.check(&client.register(workload.spec()).unwrap(), &outputs).await;
    let fetched = cluster.total("fetched_bytes_total").await;
    assert!(fetched > stored, "no record was put off");
    assert!(fetched < 2 * stored, "{fetched} bytes of {stored}");
    eventually("its memory is returned", async || (client.memory_used() == 0).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn record_past_the_limit_is_refused_before_any_of_it_is_sent() {
    let cluster = Cluster::start(2).await;
    let shuffle = cluster.client().await.register(Workload::SMALL.spec()).unwrap();
    let mut writer = shuffle.writer(MapIndex(0)).await.unwrap();
    let error = writer.write(0, &vec![0; 1 << 31]).await.unwrap_err();
    assert!(error.to_string().ends_with("has 2147483648 bytes, and may have at most 2147483631"));
    assert!(writer.finish().await.is_err());
    assert_eq!(cluster.total("pushed_bytes_total").await, 0);
}
