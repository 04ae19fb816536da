//! A client's settings.

use std::time::Duration;

use humpyard_transport::{Address, Env};

/// The least memory for each concurrent task: a writer, two readers and room to work.
pub const MIN_MEMORY_PER_TASK: u64 = 16 << 20;
/// The default memory for each concurrent task. Half of it holds a writer's records.
pub const DEFAULT_MEMORY_PER_TASK: u64 = 32 << 20;

/// Settings for one process's [`Client`](crate::Client).
#[derive(Clone)]
pub struct Config {
    /// Any of the cluster's masters. List them all to outlive the loss of one.
    pub masters: Vec<Address>,
    /// How many workers hold each block: 2 by default, or 1.
    pub copies: u32,
    /// If it is set, only workers with this tag hold the application's data.
    pub tag: Option<String>,
    /// How many tasks use the client at once. The default is the number of processors.
    pub tasks: u32,
    /// The limit on all writers' and readers' buffers. The default is [`DEFAULT_MEMORY_PER_TASK`]
    /// for each task.
    pub memory_bytes: Option<u64>,
    /// How long a push, read or commit is retried before it fails. The default is two minutes.
    pub timeout: Duration,
    /// The network and source of randomness.
    pub env: Env,
}

impl Config {
    /// The defaults, for the cluster of these masters.
    pub fn new(masters: Vec<Address>) -> Self {
        Self {
            masters,
            copies: 2,
            tag: None,
            tasks: std::thread::available_parallelism().map_or(1, |count| count.get() as u32),
            memory_bytes: None,
            timeout: Duration::from_secs(120),
            env: Env::system(),
        }
    }
}
