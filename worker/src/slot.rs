//! One copy of a slot: frames in memory, then runs in a file, then a committed file.
//!
//! One lock orders appends against the seal, so a frame is either refused or in the commit.

use std::collections::VecDeque;
use std::io;
use std::mem::discriminant;
use std::sync::Arc;

use humpyard_proto::rpc::{CommitCopyReply, CopyState, FetchReply};
use humpyard_proto::{Error, ErrorKind, Result, RunId, SlotKey};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::{error, warn};

use crate::budget::Permit;
use crate::disk::{self, DiskFile, Lane};
use crate::file::{self, Manifest, Query, Run};
use crate::sample::Sample;
use crate::volume::{Condition, Volume};

/// Keeps offsets within a run to 32 bits, and frees memory in steps during a long flush.
const MAX_RUN_BYTES: usize = 1 << 30;

/// A frame's place in its slot's queue, which may be half empty, and the allocator's rounding.
const FRAME_OVERHEAD_BYTES: usize = 128;

/// Blocks that have passed their checks, with the memory reserved for them.
struct Frame {
    bytes: Box<[u8]>,
    blocks: usize,
    _permit: Permit,
}

enum Phase {
    Open,
    /// Being filled from another worker's copy. Until that ends it is no copy to anybody.
    Copying,
    Sealed,
    Committed,
    /// Committed, and a read has found a fault. Its sound parts are still served.
    Damaged,
    /// Nothing more can be written or read, for this reason.
    Gone(Error),
}

/// What a copy is good for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Worth {
    /// It has every block that its slot acknowledged, and is not committed yet.
    Growing,
    Committed,
    Unfinished,
    Bad,
}

struct State {
    phase: Phase,
    frames: VecDeque<Frame>,
    /// Includes frames that a flusher has taken and not yet published as a run.
    buffered_bytes: usize,
    accepted_bytes: u64,
    sample: Sample,
    runs: Arc<Vec<Run>>,
    /// Open from the first flush to the commit. Committed files are opened for each read, so
    /// descriptors do not grow with the number of slots.
    file: Option<Arc<dyn DiskFile>>,
}

pub struct Slot {
    key: SlotKey,
    edition: u32,
    volume: Arc<Volume>,
    state: Mutex<State>,
    phase_changed: Notify,
    /// Held by the one disk thread that is changing the file. Lock it before `state`.
    writing: Mutex<Files>,
}

/// A copy's files are deleted once only, because a later edition takes their names.
#[derive(PartialEq)]
enum Files {
    Ours,
    Deleted,
}

impl Slot {
    pub fn open(key: SlotKey, volume: Arc<Volume>) -> Arc<Self> {
        Self::new(key, volume, Phase::Open, Manifest::default())
    }

    pub fn copying(key: SlotKey, volume: Arc<Volume>, edition: u32) -> Arc<Self> {
        Self::new(key, volume, Phase::Copying, Manifest { edition, ..Manifest::default() })
    }

    pub fn recovered(key: SlotKey, volume: Arc<Volume>, manifest: Manifest) -> Arc<Self> {
        Self::new(key, volume, Phase::Committed, manifest)
    }

    /// The file stays until it is copied again or removed, in case another build can read it.
    pub fn unreadable(key: SlotKey, volume: Arc<Volume>, cause: Error) -> Arc<Self> {
        Self::new(key, volume, Phase::Gone(cause), Manifest::default())
    }

    fn new(key: SlotKey, volume: Arc<Volume>, phase: Phase, manifest: Manifest) -> Arc<Self> {
        if phase.takes_frames() {
            volume.slot_opened();
        }
        let state = Mutex::new(State {
            phase,
            frames: VecDeque::new(),
            buffered_bytes: 0,
            accepted_bytes: manifest.runs.iter().map(|run| u64::from(run.block_bytes)).sum(),
            sample: Sample::new(),
            runs: Arc::new(manifest.runs),
            file: None,
        });
        let (phase_changed, writing) = (Notify::new(), Mutex::new(Files::Ours));
        Arc::new(Self { key, edition: manifest.edition, volume, state, phase_changed, writing })
    }

    pub fn key(&self) -> SlotKey {
        self.key
    }

    pub fn edition(&self) -> u32 {
        self.edition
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

    pub fn sample(&self) -> Vec<u32> {
        self.state.lock().sample.partitions.clone()
    }

    pub fn worth(&self) -> Worth {
        match self.state.lock().phase {
            _ if self.volume.condition() == Condition::Dead => Worth::Bad,
            Phase::Open | Phase::Sealed => Worth::Growing,
            Phase::Committed => Worth::Committed,
            Phase::Copying => Worth::Unfinished,
            Phase::Damaged | Phase::Gone(_) => Worth::Bad,
        }
    }

    fn set_phase(&self, state: &mut State, phase: Phase) {
        if std::mem::replace(&mut state.phase, phase).takes_frames() {
            self.volume.slot_closed();
            state.sample = Sample::new();
        }
        self.phase_changed.notify_waiters();
    }

    /// Lets a sender learn of the seal before it sends a payload.
    pub fn check_open(&self) -> Result<()> {
        self.check(&self.state.lock(), &Phase::Open)
    }

    fn check(&self, state: &State, expected: &Phase) -> Result<()> {
        match &state.phase {
            phase if discriminant(phase) == discriminant(expected) => Ok(()),
            Phase::Gone(cause) => Err(cause.clone()),
            _ => Err(Error::new(ErrorKind::Sealed, format!("{} is sealed", self.key))),
        }
    }

    /// Waits for memory, and keeps `frame`, which is `blocks` verified blocks.
    pub async fn append_pushed(
        self: &Arc<Self>,
        run: RunId,
        frame: &[u8],
        blocks: usize,
    ) -> Result<()> {
        self.append(Phase::Open, run, frame, blocks).await
    }

    pub async fn append_copied(
        self: &Arc<Self>,
        run: RunId,
        frame: &[u8],
        blocks: usize,
    ) -> Result<()> {
        self.append(Phase::Copying, run, frame, blocks).await
    }

    async fn append(
        self: &Arc<Self>,
        phase: Phase,
        run: RunId,
        frame: &[u8],
        blocks: usize,
    ) -> Result<()> {
        let charge = frame.len() + blocks * file::SORT_BYTES_PER_BLOCK + FRAME_OVERHEAD_BYTES;
        let _permit = self.volume.unless_stalled(self.volume.budget.buffer(run, charge)).await?;
        // The frame is a slice of a larger receive buffer, which a copy lets go of.
        let kept = Frame { bytes: frame.into(), blocks, _permit };

        let mut state = self.state.lock();
        self.check(&state, &phase)?;
        self.volume.claim((frame.len() + blocks * file::ENTRY_BYTES) as u64)?;
        let offset = state.accepted_bytes;
        state.sample.add(offset, frame);
        state.buffered_bytes += frame.len();
        state.accepted_bytes += frame.len() as u64;
        state.frames.push_back(kept);
        let first = state.frames.len() == 1;
        drop(state);
        if first {
            self.volume.mark_dirty(self.clone());
        }
        self.volume.budget.buffered();
        Ok(())
    }

    /// Starts to commit a copy that has all of its source's blocks.
    pub fn finish_copy(self: &Arc<Self>) -> Result<()> {
        let mut state = self.state.lock();
        self.check(&state, &Phase::Copying)?;
        self.seal(&mut state);
        Ok(())
    }

    /// Returns once every frame appended before the call is in the file, though not synced.
    pub async fn flush(self: &Arc<Self>) -> Result<()> {
        if self.buffered_bytes() == 0 {
            return Ok(());
        }
        let slot = self.clone();
        self.volume.run(Lane::Flush, move || slot.change_file(Self::write_runs)).await
    }

    fn write_runs(&self) -> io::Result<()> {
        self.volume.mark_clean(self.key);
        let (mut frames, file, mut offset) = {
            let mut state = self.state.lock();
            let offset = state.runs.last().map_or(0, Run::end);
            (std::mem::take(&mut state.frames), state.file.clone(), offset)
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
            let on_progress = || self.volume.watchdog.step(Lane::Flush);
            let run = file::write_run(&*file, offset, &batch, blocks, &on_progress)?;
            offset = run.end();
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
        loop {
            let changed = self.phase_changed.notified();
            let (state, bytes) = match (self.worth(), self.accepted_bytes()) {
                (Worth::Bad, _) => (CopyState::Lost, 0),
                (Worth::Committed, 0) => (CopyState::Empty, 0),
                (Worth::Committed, bytes) => (CopyState::Whole, bytes),
                (Worth::Growing | Worth::Unfinished, _) => {
                    self.start_commit();
                    changed.await;
                    continue;
                }
            };
            return CommitCopyReply { state: state.into(), bytes };
        }
    }

    fn start_commit(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if matches!(state.phase, Phase::Open) {
            self.seal(&mut state);
        }
    }

    /// From here the disk's threads see the commit through, however often it is asked for and
    /// whether or not anybody waits. A step that fails ends the copy.
    fn seal(self: &Arc<Self>, state: &mut State) {
        self.set_phase(state, Phase::Sealed);
        let slot = self.clone();
        drop(self.volume.run(Lane::Flush, move || {
            slot.change_file(Self::write_runs)?;
            let volume = slot.volume.clone();
            drop(volume.run(Lane::Sync, move || slot.change_file(Self::finish_file)));
            Ok(())
        }));
    }

    fn finish_file(&self) -> io::Result<()> {
        let (file, runs) = {
            let state = self.state.lock();
            if !matches!(state.phase, Phase::Sealed) {
                return Ok(());
            }
            assert_eq!(state.buffered_bytes, 0, "a sealed slot is flushed before it is synced");
            (state.file.clone(), state.runs.to_vec())
        };
        if let Some(file) = file {
            let (disk, name) = (&self.volume.disk, file::committed_name(self.key));
            let end = runs.last().map_or(0, Run::end);
            let (generation, slot) = (self.key.generation.0, self.key.slot.0);
            let manifest = Manifest { generation, slot, runs, edition: self.edition }.to_bytes();
            file.write_at(end, &manifest)?;
            file.sync()?;
            disk.publish(&file::open_name(self.key), &name)?;
            disk.catalogue().put(&name, &manifest);
        }
        let mut state = self.state.lock();
        state.file = None;
        if matches!(state.phase, Phase::Sealed) {
            self.set_phase(&mut state, Phase::Committed);
        }
        Ok(())
    }

    /// Runs one change at a time. A failed one may have lost frames, so it ends the copy.
    fn change_file(&self, change: fn(&Self) -> io::Result<()>) -> Result<()> {
        let mut files = self.writing.lock();
        if let Phase::Gone(cause) = &self.state.lock().phase {
            return Err(cause.clone());
        }
        change(self).map_err(|cause| {
            let error = disk::failure(&*self.volume.disk, &file::open_name(self.key), cause);
            error!(slot = %self.key, %error, "a copy is lost");
            self.volume.write_failed();
            self.end(error.clone());
            self.delete_files(&mut files);
            error
        })
    }

    /// Starts to free the copy's memory and disk space.
    pub fn remove(self: &Arc<Self>, reason: Error) -> impl Future<Output = Result<()>> + use<> {
        self.end(reason);
        let slot = self.clone();
        self.volume.run(Lane::Sync, move || {
            slot.delete_files(&mut slot.writing.lock());
            Ok(())
        })
    }

    /// Removes a bad copy, and waits for that if `successor` needs the names of its files.
    pub async fn make_way_for(self: Arc<Self>, successor: &Self) -> Result<()> {
        let reason = format!("its copy of {} was bad, and is being made again", self.key);
        let removed = self.remove(Error::new(ErrorKind::Storage, reason));
        if Arc::ptr_eq(&self.volume, &successor.volume) {
            self.volume.unless_stalled(removed).await??;
        }
        Ok(())
    }

    /// Needs nothing of the disk, so it frees memory even if that hangs.
    fn end(&self, reason: Error) {
        let mut state = self.state.lock();
        self.set_phase(&mut state, Phase::Gone(reason));
        (state.accepted_bytes, state.runs) = (0, Arc::default());
        let frames = std::mem::take(&mut state.frames);
        drop(state);
        drop(frames);
    }

    fn delete_files(&self, files: &mut Files) {
        if std::mem::replace(files, Files::Deleted) == Files::Deleted {
            return;
        }
        let file = self.state.lock().file.take();
        drop(file);
        self.volume.mark_clean(self.key);
        for name in [file::open_name(self.key), file::committed_name(self.key)] {
            self.volume.disk.catalogue().remove(&name);
            if let Err(error) = self.volume.disk.remove(&name) {
                warn!(slot = %self.key, %error, "cannot delete a file");
            }
        }
    }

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
            Phase::Copying => {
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

impl Phase {
    fn takes_frames(&self) -> bool {
        matches!(self, Self::Open | Self::Copying)
    }
}
