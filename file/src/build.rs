//! Describes runs as their blocks go by: each one's directory, and its place in the manifest.

use super::Run;
use super::directory::{ENTRY_BYTES, Entry, PAGE_BYTES};

/// The run that is being written.
pub struct RunBuilder {
    run: Run,
    directory: Vec<u8>,
}

impl RunBuilder {
    /// For a run that starts at `offset` in its file.
    pub fn new(offset: u64) -> Self {
        Self { run: Run { offset, lowest_map: u32::MAX, ..Run::default() }, directory: Vec::new() }
    }

    /// Spares the directory's growth.
    pub fn reserve(&mut self, blocks: usize) {
        self.directory.reserve_exact(blocks * ENTRY_BYTES);
    }

    /// The run so far.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Takes the next block. Blocks come in order, and total less than 4 GiB.
    pub fn add(&mut self, partition: u32, map: u32, length: u32) {
        let run = &mut self.run;
        let entry = Entry { partition, map, offset: run.block_bytes, length };
        if self.directory.len().is_multiple_of(PAGE_BYTES) {
            run.page_keys.push(entry.key());
        }
        entry.write(&mut self.directory);
        run.blocks += 1;
        run.block_bytes = run.block_bytes.strict_add(length);
        run.lowest_map = run.lowest_map.min(map);
        run.highest_map = run.highest_map.max(map);
        run.highest_partition = partition;
    }

    /// Returns the run and the directory, which must follow its blocks, and starts the next run.
    pub fn finish(&mut self) -> (Run, Vec<u8>) {
        let Self { mut run, directory } = std::mem::replace(self, Self::new(self.run.end()));
        run.page_crcs = directory.chunks(PAGE_BYTES).map(crc32fast::hash).collect();
        (run, directory)
    }
}
