//! Whole clusters inside one test process, over real loopback sockets and real folders.
//! Tests with separate processes and with Spark are in `processes/`.

mod bucket;
mod cluster;
mod copy;
mod disk;
mod http;
mod network;
mod secrets;
mod workload;

use std::time::Duration;

pub use bucket::FolderBucket;
pub use cluster::{Cluster, WORKER_MEMORY_BYTES, eventually};
pub use copy::stored_headers;
pub use disk::DiskFaults;
pub use http::{exchange, get, get_as};
pub use network::{HoldingNetwork, Traffic};
pub use secrets::SecretsFolder;
pub use workload::{Digest, Workload, read_all, read_rest};

/// Far longer than any wait should take, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(90);
