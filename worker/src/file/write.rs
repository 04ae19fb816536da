//! Turns frames, which are grouped by map, into a run, which is grouped by partition.

use std::io::{self, BufWriter, Write};

use humpyard_proto::block::blocks;

use super::Run;
use super::directory::{ENTRIES_PER_PAGE, Entry};
use crate::disk::DiskFile;

/// Small enough to stay in the processor's cache between the copy in and the write.
const STAGING_BYTES: usize = 256 << 10;

/// The memory that writing a run takes for each of its blocks.
pub const SORT_BYTES_PER_BLOCK: usize = size_of::<Located>();

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Located {
    partition: u32,
    map: u32,
    /// Frames may overtake each other, and readers want each attempt's blocks in order.
    sequence: u32,
    frame: u32,
    offset: u32,
    length: u32,
}

/// Writes the blocks of `frames`, which must total less than 4 GiB, as a run at `offset`.
/// It calls `on_progress` after each write.
pub fn write_run(
    file: &dyn DiskFile,
    offset: u64,
    frames: &[&[u8]],
    block_count: usize,
    on_progress: &dyn Fn(),
) -> io::Result<Run> {
    let mut sorted = Vec::with_capacity(block_count);
    for (frame, bytes) in (0..).zip(frames) {
        let mut offset = 0;
        for block in blocks(bytes) {
            let block = block.map_err(io::Error::other)?;
            let (header, length) = (block.header, block.bytes.len() as u32);
            let (partition, map, sequence) = (header.partition, header.map.0, header.sequence);
            sorted.push(Located { partition, map, sequence, frame, offset, length });
            offset += length;
        }
    }
    sorted.sort_unstable();

    let mut output =
        BufWriter::with_capacity(STAGING_BYTES, Appender { file, offset, on_progress });
    for block in &sorted {
        output.write_all(
            &frames[block.frame as usize][block.offset as usize..][..block.length as usize],
        )?;
    }
    let mut run =
        Run { offset, blocks: sorted.len() as u32, lowest_map: u32::MAX, ..Run::default() };
    let mut page = Vec::new();
    for blocks in sorted.chunks(ENTRIES_PER_PAGE as usize) {
        page.clear();
        for &Located { partition, map, length, .. } in blocks {
            let entry = Entry { partition, map, offset: run.block_bytes, length };
            if page.is_empty() {
                run.page_keys.push(entry.key());
            }
            entry.write(&mut page);
            run.block_bytes += length;
            (run.lowest_map, run.highest_map) = (run.lowest_map.min(map), run.highest_map.max(map));
        }
        run.page_crcs.push(crc32fast::hash(&page));
        output.write_all(&page)?;
    }
    output.flush()?;
    Ok(run)
}

struct Appender<'a> {
    file: &'a dyn DiskFile,
    offset: u64,
    on_progress: &'a dyn Fn(),
}

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(self.offset, bytes)?;
        self.offset += bytes.len() as u64;
        (self.on_progress)();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
