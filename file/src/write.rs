//! Appends a run to a file.

use std::io;

use super::{ALIGNMENT, DiskFile, ENTRY_BYTES, Run, RunBuilder, Sorted};

/// Large enough for a disk that is written directly, and small enough for the processor's cache.
const STAGING_BYTES: usize = 1 << 20;

/// Writes `sorted` at `offset`, and calls `on_progress` after each write.
pub fn write_run(
    file: &dyn DiskFile,
    offset: u64,
    sorted: &Sorted<impl AsRef<[u8]>>,
    on_progress: &dyn Fn(),
) -> io::Result<Run> {
    let entries = sorted.entries();
    let bytes = sorted.bytes() + entries.len() * ENTRY_BYTES;
    let mut memory = vec![0; STAGING_BYTES.min(bytes + ALIGNMENT) + ALIGNMENT];
    let mut output = Appender::new(file, offset, &mut memory, on_progress);
    let mut builder = RunBuilder::new(offset);
    builder.reserve(entries.len());
    for (index, entry) in (0..).zip(entries) {
        output.add(sorted.block(index))?;
        builder.add(entry.partition, entry.map, entry.length);
    }
    let (run, directory) = builder.finish();
    output.add(&directory)?;
    output.flush()?;
    Ok(run)
}

/// Gathers bytes at addresses that are aligned as their places in the file are.
struct Appender<'a> {
    file: &'a dyn DiskFile,
    offset: u64,
    staging: &'a mut [u8],
    start: usize,
    end: usize,
    on_progress: &'a dyn Fn(),
}

impl<'a> Appender<'a> {
    fn new(
        file: &'a dyn DiskFile,
        offset: u64,
        memory: &'a mut [u8],
        on_progress: &'a dyn Fn(),
    ) -> Self {
        let (skipped, length) = (memory.as_ptr().addr().wrapping_neg() % ALIGNMENT, memory.len());
        let staging = &mut memory[skipped..][..length - ALIGNMENT];
        let start = offset as usize % ALIGNMENT;
        Self { file, offset, staging, start, end: start, on_progress }
    }

    fn add(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            if self.end == self.staging.len() {
                self.flush()?;
            }
            let fitting;
            (fitting, bytes) = bytes.split_at(bytes.len().min(self.staging.len() - self.end));
            self.staging[self.end..][..fitting.len()].copy_from_slice(fitting);
            self.end += fitting.len();
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write_at(self.offset, &self.staging[self.start..self.end])?;
        self.offset += (self.end - self.start) as u64;
        (self.start, self.end) = (0, 0);
        (self.on_progress)();
        Ok(())
    }
}
