//! Runs a range of seeds, or replays one.

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Simulates clusters under faults.
#[derive(Parser)]
struct Args {
    /// The first seed
    #[arg(long, default_value = "0")]
    first: u64,
    /// How many seeds to run
    #[arg(long, default_value = "10000")]
    seeds: u64,
    /// Run this seed alone, and print what happens
    #[arg(long, value_name = "SEED", conflicts_with_all = ["first", "seeds"])]
    replay: Option<u64>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let (first, count) = args.replay.map_or((args.first, args.seeds), |seed| (seed, 1));
    let summary =
        humpyard_simulation::run_many(first..first.saturating_add(count), args.replay.is_some());
    for (event, times) in &summary.events {
        println!("{times:>9}  {event}");
    }
    for (seed, failure) in &summary.failures {
        println!("seed {seed} failed: {failure}");
    }
    println!("{} of {count} seeds passed", count - summary.failures.len() as u64);
    if summary.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
