//! `humpyard bench`: one shuffle through the Rust client, as an application of its own.

mod args;
mod meter;
mod records;
mod report;
mod tasks;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use humpyard_client::{Client, MapIndex, Receipt, Shuffle};

pub use self::args::BenchArgs;
use self::args::Reads;
use self::meter::Phase;
use self::records::Records;
use self::report::Report;
use crate::{output, signals};

pub async fn run(args: BenchArgs) -> Result<()> {
    let (records, reads, config) = (Arc::new(args.records()?), args.reads()?, args.config()?);
    // A signal during the registration waits for it, so that the application is always removed.
    let stop = signals::stop()?;
    let at_once = config.tasks;
    let client = Client::connect(config, "humpyard bench").await?;
    let measured = async {
        measure(client.register(args.spec()?)?, records, reads, at_once, args.pause).await
    };
    let outcome = tokio::select! {
        biased;
        () = stop => Err(anyhow!("interrupted")),
        outcome = measured => outcome,
    };
    let closed = client.close().await.context("the benchmark's data stays until its lease ends");
    if let (Err(_), Err(error)) = (&outcome, &closed) {
        eprintln!("warning: {error:#}");
    }
    let report = outcome?;
    output::print(&if args.admin.json { report.json() } else { report.text() })?;
    closed
}

async fn measure(
    shuffle: Shuffle,
    records: Arc<Records>,
    reads: Reads,
    at_once: u32,
    pause: bool,
) -> Result<Report> {
    // The first writer allocates the slots, and one that is dropped sends nothing.
    let allocation = Phase::single("allocate").run(|_, _| {
        let shuffle = shuffle.clone();
        async move { Ok(shuffle.writer(MapIndex(0)).await.map(drop)?) }
    });
    let (_, allocate) = allocation.await?;

    let expected_bytes = records.count * records.record_bytes as u64;
    let phase = Phase { name: "write", tasks: records.maps.into(), at_once, expected_bytes };
    let writes = phase.run(|map, progress| {
        let (shuffle, records) = (shuffle.clone(), records.clone());
        async move { tasks::write(&shuffle, &records, map as u32, &progress).await }
    });
    let (mut receipts, write) = writes.await?;
    receipts.sort_by_key(Receipt::map);
    let receipts = Arc::new(receipts);

    let committing = Phase::single("commit").run(|_, _| {
        let shuffle = shuffle.clone();
        async move { Ok(shuffle.commit().await?) }
    });
    let (_, commit) = committing.await?;
    if pause {
        wait_for_enter().await?;
    }

    let expected_bytes = expected_bytes / u64::from(reads.every);
    let phase = Phase { name: "read", tasks: reads.count(), at_once, expected_bytes };
    let reading = phase.run(|index, progress| {
        let (shuffle, records, receipts) = (shuffle.clone(), records.clone(), receipts.clone());
        let read = reads.nth(index, &records);
        async move { tasks::read(&shuffle, &records, &receipts, read, &progress).await }
    });
    let (_, read) = reading.await?;
    Ok(Report { allocate, write, commit, read })
}

/// On a thread of its own, because the runtime would wait for a blocking task after Ctrl-C.
async fn wait_for_enter() -> Result<()> {
    eprintln!("The shuffle is committed. Press Enter to read it.");
    let (sender, line) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(std::io::stdin().read_line(&mut String::new())));
    Ok(line.await?.map(drop)?)
}
