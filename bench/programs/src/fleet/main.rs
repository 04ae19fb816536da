//! Loads a group of masters on this host with simulated workers and applications, each with its
//! own connection. It prints a line of JSON as each phase ends.

mod app;
mod calls;
mod worker;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use futures_util::{StreamExt, TryStreamExt, stream};
use humpyard_proto::{Error, Result};
use humpyard_serving::Tasks;
use humpyard_transport::Address;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::app::{App, Workers};
use crate::calls::{Caller, Latencies};
use crate::worker::Worker;

/// The masters share the processors with this program, so it should use little of them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `bench/masters.py` describes the options and has their defaults.
#[derive(Parser)]
struct Args {
    #[arg(long, required = true, value_delimiter = ',')]
    masters: Vec<Address>,
    #[arg(long)]
    workers: u16,
    #[arg(long)]
    apps: u32,
    #[arg(long)]
    kept: u32,
    #[arg(long)]
    rate: u32,
    #[arg(long)]
    at_once: usize,
    #[arg(long)]
    seconds: u64,
}

#[derive(Clone, Copy)]
enum Step {
    Stage,
    Reallocation,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let tasks = Tasks::default();
    tokio::select! {
        outcome = run(Args::parse(), &tasks) => Ok(outcome?),
        error = tasks.failed() => Err(error.into()),
    }
}

async fn run(args: Args, tasks: &Tasks) -> Result<()> {
    let latencies = Arc::<Latencies>::default();
    let caller = || Caller::new(&args.masters, &latencies);
    let mut started = Instant::now();
    let mut end_phase = |phase: &str| {
        let seconds = std::mem::replace(&mut started, Instant::now()).elapsed().as_secs_f64();
        println!("{}", json!({ "phase": phase, "seconds": seconds, "calls": latencies.take() }));
    };

    let workers = stream::iter(0..args.workers).map(async |number| {
        let worker = Worker::start(number, caller()?, tasks).await?;
        Ok::<_, Error>((worker.holder.address.clone(), worker))
    });
    let workers: Arc<Workers> =
        Arc::new(workers.buffer_unordered(args.at_once).try_collect().await?);
    let apps = stream::iter(0..args.apps)
        .map(async |number| App::start(number, args.kept, caller()?, workers.clone(), tasks).await);
    let mut apps: VecDeque<App> = apps.buffered(args.at_once).try_collect().await?;
    end_phase("start");

    let length = Duration::from_secs(args.seconds);
    sleep(length).await;
    end_phase("idle");
    let gap = Duration::from_secs(1) / args.rate;
    drive(&mut apps, Step::Stage, length, gap, usize::MAX).await?;
    end_phase("steady");
    drive(&mut apps, Step::Reallocation, length, Duration::ZERO, args.at_once).await?;
    end_phase("allocations");
    drive(&mut apps, Step::Stage, length, Duration::ZERO, args.at_once).await?;
    end_phase("stages");
    Ok(())
}

/// Has the applications take turns at `step` for `length`, starting one in each `gap`.
async fn drive(
    apps: &mut VecDeque<App>,
    step: Step,
    length: Duration,
    gap: Duration,
    at_once: usize,
) -> Result<()> {
    let (mut running, mut next) = (JoinSet::<Result<App>>::new(), Instant::now());
    let end = next + length;
    loop {
        let may_start = Instant::now() < end && running.len() < at_once && !apps.is_empty();
        let due = async move {
            if next > Instant::now() {
                tokio::time::sleep_until(next).await;
            }
        };
        tokio::select! {
            () = due, if may_start => {
                let mut app = apps.pop_front().expect("it was just checked");
                next += gap;
                running.spawn(async move {
                    match step {
                        Step::Stage => app.run_stage().await?,
                        Step::Reallocation => app.reallocate().await?,
                    }
                    Ok(app)
                });
            }
            Some(ended) = running.join_next() => apps.push_back(ended.map_err(Error::internal)??),
            else => return Ok(()),
        }
    }
}

/// Calls `action` with `pause` between the calls, until it fails. Real processes are out of step
/// with each other, so the first pause is random.
async fn repeat<F: Future<Output = Result<()>>>(pause: Duration, action: impl Fn() -> F) -> Error {
    sleep(pause.mul_f64(rand::random())).await;
    loop {
        if let Err(error) = action().await {
            return error;
        }
        sleep(pause).await;
    }
}
