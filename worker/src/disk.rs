//! Storage as the worker sees it. A simulation can supply its own.

use std::io;
use std::path::Path;
use std::sync::Arc;

pub use humpyard_file::DiskFile;
use humpyard_proto::{Error, ErrorKind};

/// With two, one run is sorted while another is written.
pub const FLUSHERS_PER_DISK: usize = 2;

pub type Job = Box<dyn FnOnce() + Send>;

/// Which of a disk's threads run a job. A queue in one lane delays no other.
#[derive(Clone, Copy, Debug)]
pub enum Lane {
    /// The [`FLUSHERS_PER_DISK`] threads, which only write runs and so always free memory.
    Flush,
    /// Reads, and the sorting that they wait for.
    Read,
    /// Syncs and deletions.
    Sync,
    /// Measuring and probing the disk.
    Check,
}

impl Lane {
    pub const ALL: [Self; 4] = [Self::Flush, Self::Read, Self::Sync, Self::Check];
}

/// One flat folder of files. Every method but `execute` may block.
pub trait Disk: Send + Sync + 'static {
    /// For messages.
    fn folder(&self) -> &Path;
    /// Runs `job` where it may block.
    fn execute(&self, lane: Lane, job: Job);
    fn list(&self) -> io::Result<Vec<String>>;
    /// Creates the file, or empties it.
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;
    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;
    /// Opens a file that exists for writes that bypass the kernel's cache, if the disk can.
    fn open_uncached(&self, _name: &str) -> Option<Arc<dyn DiskFile>> {
        None
    }
    /// Renames a file so that the new name survives a power cut.
    fn publish(&self, from: &str, to: &str) -> io::Result<()>;
    /// Succeeds if the file is absent.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// What the worker may still write.
    fn free_bytes(&self) -> io::Result<u64>;
    fn catalogue(&self) -> &dyn Catalogue;
}

/// Each committed file's manifest by file name, which spares a restart a seek per file.
/// It may forget anything at any time, because the files hold their manifests too.
pub trait Catalogue: Send + Sync {
    fn get(&self, name: &str) -> Option<Vec<u8>>;
    fn put(&self, name: &str, manifest: &[u8]);
    fn remove(&self, name: &str);
}

/// Names the file in an I/O error.
pub fn failure(disk: &dyn Disk, name: &str, cause: io::Error) -> Error {
    let kind = match cause.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => ErrorKind::Corrupt,
        _ => ErrorKind::Storage,
    };
    Error::new(kind, format!("{}: {cause}", disk.folder().join(name).display()))
}

/// Whether a failed read says that the file is bad, and not that the process is short of something.
pub fn shows_damage(cause: &io::Error) -> bool {
    let shortage = matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM));
    !shortage
}

/// Logs why disks are left out at the start, or returns the first reason if the worker cannot do
/// without them.
pub fn go_on_without(failures: Vec<Error>, others_suffice: bool) -> Result<(), Error> {
    for failure in failures {
        if !others_suffice {
            return Err(failure);
        }
        tracing::error!("{failure}. The worker goes on without it");
    }
    Ok(())
}
