//! Copies a file with its runs merged, so that each partition is in one piece.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::io;
use std::sync::Arc;

use humpyard_proto::SlotKey;
use humpyard_proto::block::Block;

use super::directory::{Directory, ENTRIES_PER_PAGE, Entry, Index};
use super::{DiskFile, Manifest, Run, RunBuilder, damaged};

/// The copy starts a new run after this many blocks or bytes, which bounds its directory.
const MOST_BLOCKS: u32 = 1 << 16;
const MOST_BYTES: u32 = 1 << 30;
/// How far ahead of the merge the disk is asked for each run.
const PREPARED_BYTES: u64 = 512 << 10;

/// Where the merge is in one run.
#[derive(Default)]
struct Position {
    entries: VecDeque<Entry>,
    listed: u32,
    prepared_to: u64,
}

pub struct Merge {
    file: Arc<dyn DiskFile>,
    runs: Arc<Vec<Run>>,
    positions: Vec<Position>,
    /// The next key of each run. Equal keys keep the order of their runs.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    builder: RunBuilder,
    /// `None` once it has been given out.
    manifest: Option<Manifest>,
}

impl Merge {
    pub fn new(file: Arc<dyn DiskFile>, runs: Arc<Vec<Run>>, key: SlotKey) -> io::Result<Self> {
        let positions = runs.iter().map(|_| Position::default()).collect();
        let (queue, builder) = (BinaryHeap::new(), RunBuilder::new(0));
        let manifest = Some(Manifest::of(key));
        let mut merge = Self { file, runs, positions, queue, builder, manifest };
        (0..merge.runs.len()).try_for_each(|run| merge.enqueue(run))?;
        Ok(merge)
    }

    /// The copy's next bytes, about `wanted_bytes` of them, with every CRC checked.
    pub fn next_bytes(&mut self, wanted_bytes: usize) -> io::Result<Option<Vec<u8>>> {
        let Some(mut manifest) = self.manifest.take() else { return Ok(None) };
        let mut bytes = Vec::with_capacity(wanted_bytes);
        while bytes.len() < wanted_bytes / 8 * 7 {
            let Some(Reverse((_, run))) = self.queue.pop() else {
                bytes.extend(manifest.to_bytes());
                return Ok(Some(bytes));
            };
            self.copy_block(run, &mut bytes)?;
            self.enqueue(run)?;
            let Run { blocks, block_bytes, .. } = *self.builder.run();
            if self.queue.is_empty() || blocks == MOST_BLOCKS || block_bytes >= MOST_BYTES {
                let (run, directory) = self.builder.finish();
                manifest.runs.push(run);
                bytes.extend(directory);
            }
        }
        self.manifest = Some(manifest);
        Ok(Some(bytes))
    }

    fn copy_block(&mut self, run: usize, bytes: &mut Vec<u8>) -> io::Result<()> {
        let position = &mut self.positions[run];
        let entry = position.entries.pop_front().expect("a queued run has an entry");
        let extent = entry.extent(&self.runs[run]);
        if extent.end > position.prepared_to {
            position.prepared_to = extent.start + PREPARED_BYTES;
            self.file.prepare(extent.start..position.prepared_to);
        }
        let start = bytes.len();
        bytes.resize(start + entry.length as usize, 0);
        self.file.read_at(extent.start, &mut bytes[start..])?;
        let block = Block::parse(&bytes[start..]).and_then(Block::verified);
        block.map_err(|cause| damaged(cause.to_string()))?;
        self.builder.add(entry.partition, entry.map, entry.length);
        Ok(())
    }

    fn enqueue(&mut self, run: usize) -> io::Result<()> {
        let Position { entries, listed, .. } = &mut self.positions[run];
        if entries.is_empty() {
            let mut directory = Directory::new(&self.runs[run], |at, to| self.file.read_at(at, to));
            while entries.len() < ENTRIES_PER_PAGE as usize
                && let Some(entry) = directory.get(*listed)?
            {
                entries.push_back(entry);
                *listed += 1;
            }
        }
        self.queue.extend(entries.front().map(|entry| Reverse((entry.key(), run))));
        Ok(())
    }
}
