//! What masters and workers share: one port for gRPC, health and metrics, and orderly shutdown.

mod port;
mod probes;
mod tasks;

use std::fmt::Display;
use std::path::Path;

use humpyard_proto::{Error, ErrorKind};

pub use port::Port;
pub use probes::{Probe, registered};
pub use tasks::Tasks;

/// The error for a data folder that a server cannot start on.
pub fn unusable_folder(folder: &Path, cause: impl Display) -> Error {
    Error::new(
        ErrorKind::Storage,
        format!(
            "cannot use the data folder {}: {cause}. Give --data-dir a folder that this user can \
             write to and that no other server is using",
            folder.display()
        ),
    )
}
