//! Whole clusters inside one test process, over real loopback sockets and real folders.
//! Tests with separate processes and with Spark are in `processes/`.

mod cluster;
mod disk;
mod network;
mod workload;

use std::time::Duration;

pub use cluster::{Cluster, eventually};
pub use disk::DiskFaults;
pub use network::{HoldingNetwork, Traffic};
pub use workload::{Workload, read_all};

/// Far longer than any wait should take, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);
