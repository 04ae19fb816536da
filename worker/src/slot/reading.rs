//! Reads a copy, and notices when it is damaged.

use std::sync::Arc;

use humpyard_proto::rpc::FetchReply;
use humpyard_proto::{Error, ErrorKind, Result};
use tracing::error;

use super::{Phase, Slot, State};
use crate::budget::Permit;
use crate::disk::{self, Lane};
use crate::file::{self, Query};

impl Slot {
    /// Reads from what has been flushed. `permit` is held for as long as the read takes.
    pub async fn read(
        self: &Arc<Self>,
        query: Query,
        permit: Permit,
    ) -> Result<(FetchReply, Permit)> {
        let (runs, open_file) = {
            let state = self.state.lock();
            self.check_readable(&state)?;
            (state.runs.clone(), state.file.clone())
        };
        if runs.is_empty() {
            return Ok((FetchReply::default(), permit));
        }
        let slot = self.clone();
        let read = move || {
            let (disk, name) = (&*slot.volume.disk, file::committed_name(slot.key));
            let file = open_file.map_or_else(|| disk.open(&name), Ok);
            let page = file.and_then(|file| file::read_page(&*file, &runs, &query));
            let page = page.map_err(|cause| {
                let is_damage = disk::shows_damage(&cause);
                let error = disk::failure(disk, &name, cause);
                if !is_damage {
                    return Error::unavailable(error.to_string());
                }
                slot.found_damaged(&error);
                error
            });
            Ok((page?, permit))
        };
        self.volume.run(Lane::Read, read).await
    }

    fn check_readable(&self, state: &State) -> Result<()> {
        match &state.phase {
            Phase::Gone(cause) => Err(cause.clone()),
            Phase::Copying | Phase::Copied => {
                Err(Error::new(ErrorKind::Lost, format!("its copy of {} is unfinished", self.key)))
            }
            _ => Ok(()),
        }
    }

    fn found_damaged(&self, error: &Error) {
        let mut state = self.state.lock();
        match state.phase {
            Phase::Committed => self.set_phase(&mut state, Phase::Damaged),
            Phase::Open | Phase::Sealed => {
                drop(state);
                self.end(Error::new(ErrorKind::Storage, error.to_string()));
            }
            _ => return,
        }
        error!(slot = %self.key, %error, "a copy is damaged");
    }
}
