//! One copy of a slot: frames in memory, then runs in a file, then a committed file.
//!
//! One lock orders appends against the seal, so a frame is either refused or in the commit.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use humpyard_proto::rpc::{CommitCopyReply, CopyState, FetchReply};
use humpyard_proto::{Error, ErrorKind, Result, SlotKey};
use parking_lot::Mutex;
use tracing::{error, warn};

use crate::budget::Permit;
use crate::disk::{self, DiskFile, Lane};
use crate::file::{self, Manifest, Query, Run};
use crate::volume::Volume;

/// Keeps offsets within a run to 32 bits, and frees memory in steps during a long flush.
const MAX_RUN_BYTES: usize = 1 << 30;

/// Blocks that have passed their checks, with the memory reserved for them.
pub struct Frame {
    pub bytes: Box<[u8]>,
    pub blocks: usize,
    pub _permit: Permit,
}

enum Phase {
    Open,
    Sealed,
    Committed,
    /// Nothing more can be written or read, for this reason.
    Gone(Error),
}

struct State {
    phase: Phase,
    frames: VecDeque<Frame>,
    /// Includes frames that a flusher has taken and not yet published as a run.
    buffered_bytes: usize,
    accepted_bytes: u64,
    runs: Arc<Vec<Run>>,
    /// Open from the first flush to the commit. Committed files are opened for each read, so
    /// descriptors do not grow with the number of slots.
    file: Option<Arc<dyn DiskFile>>,
}

pub struct Slot {
    key: SlotKey,
    volume: Arc<Volume>,
    state: Mutex<State>,
    /// Held by the one disk thread that is changing the file. Lock it before `state`.
    writing: Mutex<()>,
}

impl Slot {
    pub fn open(key: SlotKey, volume: Arc<Volume>) -> Arc<Self> {
        Self::new(key, volume, Phase::Open, Vec::new())
    }

    pub fn recovered(key: SlotKey, volume: Arc<Volume>, manifest: Manifest) -> Arc<Self> {
        Self::new(key, volume, Phase::Committed, manifest.runs)
    }

    /// The file stays until its generation is removed, in case another build can read it.
    pub fn unreadable(key: SlotKey, volume: Arc<Volume>, cause: Error) -> Arc<Self> {
        Self::new(key, volume, Phase::Gone(cause), Vec::new())
    }

    fn new(key: SlotKey, volume: Arc<Volume>, phase: Phase, runs: Vec<Run>) -> Arc<Self> {
        let accepted_bytes = runs.iter().map(|run| u64::from(run.block_bytes)).sum();
        let (frames, runs) = (VecDeque::new(), Arc::new(runs));
        let state = State { phase, frames, buffered_bytes: 0, accepted_bytes, runs, file: None };
        Arc::new(Self { key, volume, state: Mutex::new(state), writing: Mutex::new(()) })
    }

    pub fn key(&self) -> SlotKey {
        self.key
    }

    pub fn volume(&self) -> &Arc<Volume> {
        &self.volume
    }

    pub fn buffered_bytes(&self) -> usize {
        self.state.lock().buffered_bytes
    }

    pub fn accepted_bytes(&self) -> u64 {
        self.state.lock().accepted_bytes
    }

    pub fn is_growing(&self) -> bool {
        matches!(self.state.lock().phase, Phase::Open | Phase::Sealed)
    }

    /// Lets a sender learn of the seal before it sends a payload.
    pub fn check_open(&self) -> Result<()> {
        self.refuse_unless_open(&self.state.lock())
    }

    fn refuse_unless_open(&self, state: &State) -> Result<()> {
        match &state.phase {
            Phase::Open => Ok(()),
            Phase::Sealed | Phase::Committed => {
                Err(Error::new(ErrorKind::Sealed, format!("{} is sealed", self.key)))
            }
            Phase::Gone(cause) => Err(cause.clone()),
        }
    }

    pub fn append(self: &Arc<Self>, frame: Frame) -> Result<()> {
        let mut state = self.state.lock();
        self.refuse_unless_open(&state)?;
        self.volume.claim((frame.bytes.len() + frame.blocks * file::ENTRY_BYTES) as u64)?;
        state.buffered_bytes += frame.bytes.len();
        state.accepted_bytes += frame.bytes.len() as u64;
        state.frames.push_back(frame);
        let first = state.frames.len() == 1;
        drop(state);
        if first {
            self.volume.mark_dirty(self.clone());
        }
        Ok(())
    }

    /// Returns once every frame appended before the call is in the file, though not synced.
    pub async fn flush(self: &Arc<Self>) -> Result<()> {
        if self.buffered_bytes() == 0 {
            return Ok(());
        }
        let slot = self.clone();
        disk::run(&self.volume.disk, Lane::Flush, move || slot.change_file(Self::write_runs)).await
    }

    fn write_runs(&self) -> io::Result<()> {
        self.volume.mark_clean(self.key);
        let (mut frames, file) = {
            let mut state = self.state.lock();
            (std::mem::take(&mut state.frames), state.file.clone())
        };
        if frames.is_empty() {
            return Ok(());
        }
        let file = file.map_or_else(|| self.volume.disk.create(&file::open_name(self.key)), Ok)?;
        while !frames.is_empty() {
            let mut bytes = 0;
            let fitting = frames.iter().take_while(|frame| {
                bytes += frame.bytes.len();
                bytes <= MAX_RUN_BYTES
            });
            let batch: Vec<&[u8]> = fitting.map(|frame| &*frame.bytes).collect();
            let blocks = frames.iter().take(batch.len()).map(|frame| frame.blocks).sum();
            let offset = self.state.lock().runs.last().map_or(0, Run::end);
            let run = file::write_run(&*file, offset, &batch, blocks)?;
            self.volume.metrics.flushed(&run);

            let mut state = self.state.lock();
            state.buffered_bytes -= run.block_bytes as usize;
            state.file = Some(file.clone());
            Arc::make_mut(&mut state.runs).push(run);
            drop(state);
            frames.drain(..batch.len());
        }
        Ok(())
    }

    /// Seals the copy, flushes and syncs it, and says what it holds.
    pub async fn commit(self: &Arc<Self>) -> CommitCopyReply {
        if let phase @ Phase::Open = &mut self.state.lock().phase {
            *phase = Phase::Sealed;
        }
        let slot = self.clone();
        let committed = async {
            self.flush().await?;
            disk::run(&self.volume.disk, Lane::Sync, move || slot.change_file(Self::finish_file))
                .await
        };
        let (state, bytes) = match (committed.await, self.accepted_bytes()) {
            (Err(_), _) => (CopyState::Lost, 0),
            (Ok(()), 0) => (CopyState::Empty, 0),
            (Ok(()), bytes) => (CopyState::Whole, bytes),
        };
        CommitCopyReply { state: state.into(), bytes }
    }

    fn finish_file(&self) -> io::Result<()> {
        let (file, runs) = {
            let state = self.state.lock();
            assert_eq!(state.buffered_bytes, 0, "a sealed slot is flushed before it is synced");
            (state.file.clone(), state.runs.to_vec())
        };
        if let Some(file) = file {
            let (disk, name) = (&self.volume.disk, file::committed_name(self.key));
            let end = runs.last().map_or(0, Run::end);
            let manifest =
                Manifest { generation: self.key.generation.0, slot: self.key.slot.0, runs }
                    .to_bytes();
            file.write_at(end, &manifest)?;
            file.sync()?;
            disk.publish(&file::open_name(self.key), &name)?;
            disk.catalogue().put(&name, &manifest);
        }
        let mut state = self.state.lock();
        (state.phase, state.file) = (Phase::Committed, None);
        Ok(())
    }

    /// Runs one change at a time. A failed one may have lost frames, so it ends the copy.
    fn change_file(&self, change: fn(&Self) -> io::Result<()>) -> Result<()> {
        let _writing = self.writing.lock();
        if let Phase::Gone(cause) = &self.state.lock().phase {
            return Err(cause.clone());
        }
        change(self).map_err(|cause| {
            let error = disk::failure(&*self.volume.disk, &file::open_name(self.key), cause);
            error!(slot = %self.key, %error, "a copy is lost");
            self.volume.write_failed();
            self.discard(error.clone());
            error
        })
    }

    /// Frees the copy's memory and disk space in the background.
    pub fn remove(self: Arc<Self>, reason: Error) {
        let disk = self.volume.disk.clone();
        disk.execute(
            Lane::Sync,
            Box::new(move || {
                let _writing = self.writing.lock();
                self.discard(reason);
            }),
        );
    }

    fn discard(&self, reason: Error) {
        let mut state = self.state.lock();
        (state.phase, state.buffered_bytes, state.accepted_bytes) = (Phase::Gone(reason), 0, 0);
        let held = (std::mem::take(&mut state.frames), state.file.take());
        drop(state);
        drop(held);
        self.volume.mark_clean(self.key);
        for name in [file::open_name(self.key), file::committed_name(self.key)] {
            self.volume.disk.catalogue().remove(&name);
            if let Err(error) = self.volume.disk.remove(&name) {
                warn!(slot = %self.key, %error, "cannot delete a file");
            }
        }
    }

    /// Reads from what has been flushed. `permit` is held for as long as the read takes.
    pub async fn read(&self, query: Query, permit: Permit) -> Result<(FetchReply, Permit)> {
        let (runs, open_file) = {
            let state = self.state.lock();
            if let Phase::Gone(cause) = &state.phase {
                return Err(cause.clone());
            }
            (state.runs.clone(), state.file.clone())
        };
        if runs.is_empty() {
            return Ok((FetchReply::default(), permit));
        }
        let (disk, key) = (self.volume.disk.clone(), self.key);
        let read = move || {
            let name = file::committed_name(key);
            let file = open_file.map_or_else(|| disk.open(&name), Ok);
            let page = file.and_then(|file| file::read_page(&*file, &runs, &query));
            Ok((page.map_err(|cause| disk::failure(&*disk, &name, cause))?, permit))
        };
        disk::run(&self.volume.disk, Lane::Read, read).await
    }
}
