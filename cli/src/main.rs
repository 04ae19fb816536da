//! The `humpyard` command.

mod admin;
mod args;
mod layers;
mod output;
mod servers;

use std::process::ExitCode;

use crate::args::{Cli, Command};

/// Workers allocate and free frames at network speed, which the system allocator does with a
/// system call and fresh page faults each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match layers::parse::<Cli>().and_then(|cli| run(cli.command)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main]
async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Master(args) => servers::master(args).await,
        Command::Worker(args) => servers::worker(args).await,
        Command::Dev(args) => servers::dev(args).await,
        Command::Status(args) => admin::status(args).await,
        Command::Workers(args) => admin::list(args, admin::workers, false).await,
        Command::Apps(args) => admin::list(args, admin::apps, false).await,
        Command::Shuffles(args) => admin::list(args, admin::shuffles, true).await,
        Command::Slots(args) => admin::list(args, admin::slots, true).await,
    }
}
