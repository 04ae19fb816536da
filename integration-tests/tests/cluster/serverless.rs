//! Shuffles with no servers, through a folder. `processes/test_storage.py` has the same through S3.

use std::fs;
use std::path::Path;

use futures_util::future::join_all;
use humpyard_client::{Client, Config, MapIndex, Receipt, Recovery, ShuffleId, ShuffleSpec};
use humpyard_integration_tests::{FolderBucket, Workload, eventually, read_all, read_rest};

async fn start() -> (FolderBucket, Client) {
    let bucket = FolderBucket::default();
    let client = Client::connect(bucket.config(), "test").await.unwrap();
    (bucket, client)
}

#[tokio::test(flavor = "multi_thread")]
async fn any_range_of_any_shape_reads_back_in_another_process_within_the_memory_limit() {
    let shapes = [
        Workload::SMALL,
        Workload { maps: 150, partitions: 300, records_per_map: 200, ..Workload::SMALL },
        Workload { partitions: 100_000, records_per_map: 30_000, ..Workload::SMALL },
        // Several runs and parts in each object, and records in pieces.
        Workload { maps: 3, records_per_map: 300, record_bytes: 4..400_000, ..Workload::SMALL },
        Workload { maps: 2, records_per_map: 400_000, hot_partition: Some(3), ..Workload::SMALL },
    ];
    for workload in shapes {
        let (bucket, driver) = start().await;
        let (shuffle, outputs) = workload.write(&driver).await;
        assert_eq!(bucket.files(".slot").len(), workload.maps as usize);
        shuffle.commit().await.unwrap();

        let least = Config { tasks: 1, memory_bytes: Some(48 << 20), ..bucket.config() };
        let executor = Client::attach(least, driver.run_id()).unwrap();
        let theirs = executor.register(workload.spec()).unwrap();
        workload.check(&theirs, &outputs).await;
        workload.check_range(&theirs, 2..5, &outputs[1..]).await;
        // More readers than there is spare memory for.
        join_all((0..10).map(|p| workload.check_range(&theirs, p..p + 1, &outputs[..2]))).await;
        assert!(executor.memory_used() <= 12 << 20, "only the cache is left");

        driver.close().await.unwrap();
        assert_eq!(bucket.files(""), Vec::<std::path::PathBuf>::new());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_winners_are_read_and_an_abandoned_or_empty_attempt_leaves_nothing() {
    let (bucket, client) = start().await;
    let (shuffle, mut outputs) = Workload::SMALL.write(&client).await;
    outputs[1] = Workload::SMALL.write_map(&shuffle, 1).await.unwrap();
    Workload::SMALL.check(&shuffle, &outputs).await;
    let empty = shuffle.writer(MapIndex(4)).await.unwrap().finish().await.unwrap();
    assert!(read_all(&shuffle, 0..10, &[empty]).await.unwrap().is_empty());

    let large =
        Workload { records_per_map: 40, record_bytes: 1_000_000..1_000_001, ..Workload::SMALL };
    let mut abandoned = shuffle.writer(MapIndex(5)).await.unwrap();
    for (partition, record) in large.records(5) {
        abandoned.write(partition, &record).await.unwrap();
    }
    assert_eq!(bucket.files("#").len(), 1);
    drop(abandoned);
    eventually("the upload is aborted", async || bucket.files("#").is_empty().then_some(())).await;
    assert_eq!(bucket.files(".slot").len(), 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn removal_takes_only_its_own_shuffle_whose_id_can_be_written_again() {
    let (bucket, client) = start().await;
    let (first, old) = Workload::SMALL.write(&client).await;
    let tenth = client.register(ShuffleSpec::new(ShuffleId(9), 1, 10)).unwrap();
    let kept = [Workload::SMALL.write_map(&tenth, 0).await.unwrap()];
    Workload::SMALL.check(&first, &old).await;
    first.remove().await.unwrap();
    assert_eq!(bucket.files(".slot").len(), 1);
    assert_eq!(read_all(&first, 0..10, &old).await.unwrap_err().recovery(), Recovery::Recompute);
    Workload::SMALL.check(&tenth, &kept).await;
    let (again, new) = Workload::SMALL.write(&client).await;
    Workload::SMALL.check(&again, &new).await;
}

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn missing_or_damaged_object_loses_exactly_its_map() {
    let fates: [fn(&Path, &Path); 6] = [
        |file, _| fs::remove_file(file).unwrap(),
        |file, _| edit(file, Vec::clear),
        |file, _| edit(file, |bytes| bytes.truncate(1000)),
        |file, _| edit(file, |bytes| bytes[1000] ^= 1),
        |file, _| edit(file, |bytes| *bytes.iter_mut().nth_back(100).unwrap() ^= 1),
        |file, other| _ = fs::copy(other, file).unwrap(),
    ];
    for fate in fates {
        let (bucket, client) = start().await;
        let (shuffle, outputs) = Workload::SMALL.write(&client).await;
        fate(&bucket.files("-2.slot")[0], &bucket.files("-3.slot")[0]);
        let mut reader = shuffle.reader(0..10, &outputs).await.unwrap();
        let error = read_rest(&mut reader).await.unwrap_err();
        assert_eq!(error.recovery(), Recovery::Recompute, "{error}");
        assert!(error.to_string().contains("-2.slot"), "{error}");

        let receipts: Vec<Receipt> = outputs.into_iter().map(|output| output.receipt).collect();
        let lost = |loss: humpyard_client::Loss| {
            receipts.iter().map(|r| loss.includes(r)).collect::<Vec<_>>()
        };
        assert_eq!(lost(reader.loss()), [false, false, true, false]);
        fs::remove_file(&bucket.files("-0.slot")[0]).unwrap();
        assert_eq!(
            lost(client.losses().search(reader.loss(), &receipts).await),
            [true, false, true, false]
        );
    }
}
