//! Loads a cluster with many writers at once, and then with as many readers that stop reading for
//! a while. It checks every record.

use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use futures_util::future::{join_all, try_join_all};
use humpyard_client::{Address, Client, Config, Env};
use humpyard_integration_tests::{Digest, HoldingNetwork, Traffic, Workload, read_all};

#[derive(Parser)]
struct Args {
    #[arg(long)]
    master: Address,
    /// The worker whose answers the readers leave in the network
    #[arg(long)]
    worker: Address,
    #[arg(long, default_value = "1000")]
    tasks: u32,
    /// Each has its own connection to each worker
    #[arg(long)]
    executors: u32,
    #[arg(long)]
    partitions: u32,
    #[arg(long)]
    record_bytes: usize,
    #[arg(long)]
    bytes_per_task: usize,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Args { master, worker, tasks, executors, partitions, record_bytes, bytes_per_task } =
        Args::parse();
    let workload = Workload {
        maps: tasks,
        partitions,
        records_per_map: bytes_per_task / record_bytes,
        record_bytes: record_bytes..record_bytes + 1,
        hot_partition: None,
    };
    let config = Config { tasks: tasks.div_ceil(executors), ..Config::new(vec![master]) };
    let driver = Client::connect(config.clone(), "crowd").await?;
    let handles = |config: &Config| {
        let attach = |_| Client::attach(config.clone(), driver.run_id())?.register(workload.spec());
        (0..executors).map(attach).collect::<Result<Vec<_>, _>>()
    };

    let writers = handles(&config)?;
    let maps = (0..tasks).zip(writers.iter().cycle()).map(|(map, shuffle)| {
        let (workload, shuffle) = (workload.clone(), shuffle.clone());
        tokio::spawn(async move { workload.write_map(&shuffle, map).await })
    });
    let outputs: Result<Vec<_>, _> = try_join_all(maps).await?.into_iter().collect();
    let outputs = outputs?;
    writers[0].commit().await?;
    drop(writers);

    let network = Arc::new(HoldingNetwork::default());
    let readers =
        handles(&Config { env: Env { network: network.clone(), ..Env::system() }, ..config })?;
    let bound = |task: u32| (u64::from(task) * u64::from(partitions) / u64::from(tasks)) as u32;
    let reads = (0..tasks).zip(readers.iter().cycle());
    let reads =
        reads.map(|(task, shuffle)| read_all(shuffle, bound(task)..bound(task + 1), &outputs));
    let dawdle = async {
        network.hold(Some(Traffic::From(worker)));
        while network.delayed_bytes() == 0 {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        tokio::time::sleep(Duration::from_millis(1500)).await;
        network.hold(None);
    };
    let (digests, ()) = tokio::join!(join_all(reads), dawdle);
    let read: Digest =
        digests.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect();
    assert!(read == workload.expected(0..partitions, &outputs), "other records than were written");
    Ok(driver.close().await?)
}
