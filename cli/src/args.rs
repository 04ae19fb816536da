//! Every command, and the settings of the servers and admin commands.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use humpyard_transport::Address;

use crate::access::{InitArgs, TenantsAction, TokensAction};
use crate::bench::BenchArgs;

const MASTER: &str = "127.0.0.1:7450";
const LAYERS: &str = "Each option is also a variable and a key of the --config file: --data-dir is \
                      HUMPYARD_DATA_DIR and data-dir. An option beats a variable, and a variable the file.";

/// A remote shuffle service for Apache Spark.
#[derive(Parser)]
#[command(name = "humpyard", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a master, which places slots on workers
    #[command(after_help = LAYERS)]
    Master(MasterArgs),
    /// Run a worker, which stores shuffle data
    #[command(after_help = LAYERS)]
    Worker(WorkerArgs),
    /// Run a master and some workers in one process, to try things out
    #[command(after_help = LAYERS)]
    Dev(DevArgs),
    /// Write the certificates and credentials of a new secured cluster
    Init(InitArgs),
    /// Show the leader and the workers
    Status(AdminArgs),
    /// List the masters, or change them
    Masters {
        #[command(subcommand)]
        action: Option<MastersAction>,
        #[command(flatten)]
        args: AdminArgs,
    },
    /// List the workers, or drain one
    Workers {
        #[command(subcommand)]
        action: Option<WorkersAction>,
        #[command(flatten)]
        args: AdminArgs,
    },
    /// List the running applications
    Apps(AdminArgs),
    /// List the shuffles
    Shuffles(AdminArgs),
    /// List the slots: which workers hold which partitions
    Slots(AdminArgs),
    /// List the tokens of tenants, viewers and admins, or change them
    Tokens {
        #[command(subcommand)]
        action: Option<TokensAction>,
        #[command(flatten)]
        args: AdminArgs,
    },
    /// List what each tenant uses, or set its quotas
    Tenants {
        #[command(subcommand)]
        action: Option<TenantsAction>,
        #[command(flatten)]
        args: AdminArgs,
    },
    /// Check a bucket, or remove what crashed applications have left in it
    Storage {
        #[command(subcommand)]
        action: StorageAction,
        #[command(flatten)]
        args: StorageArgs,
    },
    /// Write, commit and read one shuffle, check it, and report the speed
    Bench(BenchArgs),
}

#[derive(Subcommand)]
pub enum MastersAction {
    /// Make a running master, started with --peers and an empty folder, a voter
    Add(Target),
    /// Take a master out of the cluster, whether or not it runs
    Remove(Target),
    /// Make a master the leader
    Transfer(Target),
}

#[derive(Subcommand)]
pub enum WorkersAction {
    /// Give a worker no new slots, move its live data, and wait until it is safe to remove
    Drain {
        #[command(flatten)]
        target: Target,
        /// Let it take slots again instead
        #[arg(long)]
        cancel: bool,
        /// Move the data to the worker's bucket, and not to other workers
        #[arg(long, conflicts_with = "cancel")]
        to_storage: bool,
    },
}

#[derive(Subcommand)]
pub enum StorageAction {
    /// Try every kind of request that Humpyard makes
    Check,
    /// Remove the objects of applications and clusters whose leases have run out
    Gc {
        /// Only show what would be removed
        #[arg(long)]
        dry_run: bool,
        /// Also keep those that have written anything within this time
        #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
        older_than: Duration,
    },
}

#[derive(Args)]
pub struct StorageArgs {
    /// The bucket, as in s3://BUCKET/PREFIX; also the variable HUMPYARD_STORAGE
    #[arg(long, global = true, value_name = "URL")]
    pub storage: Option<String>,
    /// Print JSON instead of a table
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Args)]
pub struct Target {
    /// The server, at the address that it advertises
    #[arg(value_name = "HOST:PORT")]
    pub address: Address,
}

#[derive(Args)]
pub struct MasterArgs {
    /// Where to listen, for gRPC, health and metrics alike
    #[arg(long, value_name = "HOST:PORT", default_value = MASTER)]
    pub listen: Address,
    /// The address that others dial [default: --listen, or this host's name for 0.0.0.0]
    #[arg(long, value_name = "HOST:PORT")]
    pub advertise: Option<Address>,
    /// The folder for the Raft log and snapshots
    #[arg(long, value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Every master, this one included [default: a cluster of one]
    #[arg(long, value_name = "HOST:PORT,...")]
    pub peers: Vec<Addresses>,
    /// How long an application's shuffles outlive its driver
    #[arg(long, value_name = "TIME", default_value = LEASE, value_parser = humantime::parse_duration)]
    pub lease: Duration,
    /// How long a worker may be silent before its copies count as lost
    #[arg(long, value_name = "TIME", default_value = WORKER_GRACE, value_parser = humantime::parse_duration)]
    pub worker_grace: Duration,
    #[command(flatten)]
    pub common: ServerArgs,
}

pub const LEASE: &str = "5m";
pub const WORKER_GRACE: &str = "2m";

#[derive(Args)]
pub struct WorkerArgs {
    /// Where to listen, for gRPC, health and metrics alike
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7451")]
    pub listen: Address,
    /// The address that others dial [default: --listen, or this host's name for 0.0.0.0]
    #[arg(long, value_name = "HOST:PORT")]
    pub advertise: Option<Address>,
    /// The folders for shuffle data, one for each disk
    #[arg(long, value_name = "DIR", required = true, num_args = 1..)]
    pub data_dir: Vec<PathBuf>,
    /// The masters
    #[arg(long, value_name = "HOST:PORT,...", default_value = MASTER)]
    pub masters: Vec<Addresses>,
    /// The limit on the worker's memory
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    pub memory: ByteSize,
    /// The worker's rack or zone. Copies go to different ones where possible
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub zone: Option<String>,
    /// Names by which applications can ask for this worker
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = name)]
    pub tags: Vec<String>,
    /// A bucket that slots move to when a disk fills, as in s3://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    pub storage: Option<String>,
    #[command(flatten)]
    pub common: ServerArgs,
}

#[derive(Args)]
pub struct DevArgs {
    /// Where the master listens. Workers take free ports on the same host
    #[arg(long, value_name = "HOST:PORT", default_value = MASTER)]
    pub listen: Address,
    /// The folder for all servers' data [default: a temporary one, removed at the end]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// How many workers to run
    #[arg(long, value_name = "N", default_value = "3", value_parser = clap::value_parser!(u8).range(1..=32))]
    pub workers: u8,
    /// Each worker's limit on memory
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    pub memory: ByteSize,
    /// A bucket that slots move to when the disk fills, as in s3://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    pub storage: Option<String>,
    #[command(flatten)]
    pub common: ServerArgs,
}

#[derive(Args)]
pub struct ServerArgs {
    /// Ask every caller for TLS and a token. `humpyard init` writes this folder as DIR/server
    #[arg(long, value_name = "DIR")]
    pub secrets: Option<PathBuf>,
    /// Listen beyond loopback with no --secrets, and so let anyone read and change everything
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub insecure: bool,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// How much to log, on standard error
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log: LogLevel,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogLevel {
    Warn,
    Info,
    Debug,
}

#[derive(Args)]
pub struct AdminArgs {
    /// The masters; also the variable HUMPYARD_MASTERS
    #[arg(long, global = true, value_name = "HOST:PORT,...", default_value = MASTER)]
    pub masters: Vec<Addresses>,
    /// A credentials file, for a secured cluster; also the variable HUMPYARD_CREDENTIALS
    #[arg(long, global = true, value_name = "FILE")]
    pub credentials: Option<PathBuf>,
    /// Print JSON instead of a table
    #[arg(long, global = true)]
    pub json: bool,
}

pub fn name(text: &str) -> Result<String, &'static str> {
    Some(text.trim()).filter(|name| !name.is_empty()).map(Into::into).ok_or("it is empty")
}

/// The value of one occurrence of a list option.
#[derive(Clone)]
pub struct Addresses(Vec<Address>);

impl Addresses {
    pub fn flatten(lists: Vec<Self>) -> Vec<Address> {
        lists.into_iter().flat_map(|list| list.0).collect()
    }
}

impl std::str::FromStr for Addresses {
    type Err = humpyard_proto::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Address::parse_list(text).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_manual_has_every_option_with_its_default() {
        let manual = include_str!("../../docs/configuration.md");
        for arg in Cli::command().get_subcommands().flat_map(|command| command.get_arguments()) {
            let Some(option) = arg.get_long().map(|long| format!("| `--{long}")) else { continue };
            let default =
                arg.get_default_values().first().map_or("", |value| value.to_str().unwrap());
            assert!(
                manual.lines().any(|row| row.starts_with(&option) && row.contains(default)),
                "{option}"
            );
        }
    }
}
