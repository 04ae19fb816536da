//! A committed copy's way to the bucket.

use std::io;
use std::sync::Arc;

use humpyard_file::{self as file, Merge};
use humpyard_proto::limits::MAX_FRAME_BYTES;
use humpyard_proto::{Error, ErrorKind, Result};

use super::Slot;
use crate::disk::Lane;

impl Slot {
    /// Starts to read a committed copy with its runs merged.
    pub async fn merge(self: &Arc<Self>) -> Result<Merge> {
        self.on_disk(|slot| {
            let runs = slot.state.lock().runs.clone();
            Merge::new(slot.volume.disk.open(&file::committed_name(slot.key))?, runs, slot.key)
        })
        .await
    }

    pub async fn next_merged(
        self: &Arc<Self>,
        mut merge: Merge,
    ) -> Result<(Merge, Option<Vec<u8>>)> {
        self.on_disk(move |_| merge.next_bytes(MAX_FRAME_BYTES).map(|bytes| (merge, bytes))).await
    }

    /// Fails if the copy has ended by the time that `job` is done, as it may then have had no runs.
    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = self.clone();
        let checked = move || {
            let outcome = job(&slot);
            slot.check_readable(&slot.state.lock())?;
            outcome.map_err(|cause| slot.failed_read(cause))
        };
        self.volume.run(Lane::Read, checked).await
    }

    /// Frees the copy of a slot that is in the bucket. What stays keeps a straggler from opening it.
    pub fn release(self: &Arc<Self>) -> impl Future<Output = Result<()>> + use<> {
        self.remove(Error::new(ErrorKind::Sealed, format!("{} has moved to the bucket", self.key)))
    }
}
