//! The `humpyard` command.

mod access;
mod admin;
mod allocator;
mod args;
mod bench;
mod layers;
mod operate;
mod output;
mod servers;
mod signals;
mod storage;

use std::process::ExitCode;

use humpyard_proto::rpc::MasterChange;

use crate::args::{Cli, Command, MastersAction, WorkersAction};

fn main() -> ExitCode {
    match layers::parse::<Cli>().and_then(|cli| run(cli.command)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if matches!(command, Command::Worker(_)) {
        // Disk threads and the kernel need the other cores, and each call wakes a thread that is idle.
        runtime.worker_threads(std::thread::available_parallelism()?.get().div_ceil(2));
    }
    runtime.enable_all().build()?.block_on(dispatch(command))
}

async fn dispatch(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Master(args) => servers::master(args).await,
        Command::Worker(args) => servers::worker(args).await,
        Command::Dev(args) => servers::dev(args).await,
        Command::Init(args) => access::init(args),
        Command::Status(args) => admin::status(args).await,
        Command::Masters { action: None, args } => admin::list(args, admin::masters, false).await,
        Command::Masters { action: Some(action), args } => {
            let (change, target) = match action {
                MastersAction::Add(target) => (MasterChange::Add, target),
                MastersAction::Remove(target) => (MasterChange::Remove, target),
                MastersAction::Transfer(target) => (MasterChange::Transfer, target),
            };
            operate::change_masters(args, change, target.address).await
        }
        Command::Workers { action: None, args } => admin::list(args, admin::workers, false).await,
        Command::Workers {
            action: Some(WorkersAction::Drain { target, cancel, to_storage }),
            args,
        } => operate::drain(args, target.address, cancel, to_storage).await,
        Command::Apps(args) => admin::list(args, admin::apps, false).await,
        Command::Shuffles(args) => admin::list(args, admin::shuffles, true).await,
        Command::Slots(args) => admin::list(args, admin::slots, true).await,
        Command::Tokens { action: None, args } => admin::list(args, access::tokens, false).await,
        Command::Tokens { action: Some(action), args } => access::change_tokens(action, args).await,
        Command::Tenants { action: None, args } => admin::list(args, access::tenants, false).await,
        Command::Tenants { action: Some(action), args } => access::change_quota(action, args).await,
        Command::Storage { action, args } => storage::run(action, args).await,
        Command::Bench(args) => bench::run(args).await,
    }
}
