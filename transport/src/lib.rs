//! How Humpyard's processes reach the world and each other.
//!
//! Servers and clients take an [`Env`] and use no other network, wall clock or source of
//! randomness. Timers are tokio's, which a simulated runtime controls.

mod address;
mod backoff;
mod connections;
mod credentials;
mod env;
mod masters;
pub mod tls;
mod worker_link;

use std::time::Duration;

use humpyard_proto::{Error, Result};

pub use address::Address;
pub use backoff::Backoff;
pub use connections::{Connections, Line, http2};
pub use credentials::{Credentials, write_private};
pub use env::{Env, Listener, Network, Socket, Tcp};
pub use masters::{MasterStub, Masters};
pub use worker_link::{Hop, SLOW_CALL, WorkerLink};

/// Gives `wait` a deadline. `awaited` completes the message "no ... within 5s".
pub async fn within<T, E: Into<Error>>(
    limit: Duration,
    awaited: &str,
    wait: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    match tokio::time::timeout(limit, wait).await {
        Ok(outcome) => outcome.map_err(Into::into),
        Err(_) => {
            let limit = humantime::format_duration(limit);
            Err(Error::unavailable(format!("no {awaited} within {limit}")))
        }
    }
}
