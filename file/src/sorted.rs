//! Turns frames, which are grouped by map, into a run in memory, which is grouped by partition.

use std::io;

use humpyard_proto::block::blocks;

use super::directory::{Entry, Index};

/// The memory that each block's place in the order takes, in its frame's list and in its run's.
pub const SORT_BYTES_PER_BLOCK: usize = 2 * size_of::<Located>();
/// Few enough that the end of each stays in the processor's cache.
const MOST_BUCKETS: usize = 1 << 13;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Located {
    partition: u32,
    map: u32,
    /// Frames may overtake each other, and readers want each attempt's blocks in order.
    sequence: u32,
    frame: u32,
    offset: u32,
    length: u32,
}

/// A frame whose blocks have been listed. That is quick only while it is in the processor's cache.
pub struct Listed<F> {
    frame: F,
    blocks: Vec<Located>,
}

impl<F: AsRef<[u8]>> Listed<F> {
    pub fn new(frame: F) -> humpyard_proto::Result<Self> {
        let mut end = 0;
        let located = blocks(frame.as_ref()).map(|block| {
            let (header, length) = block.map(|block| (block.header, block.bytes.len() as u32))?;
            let (partition, map, sequence) = (header.partition, header.map.0, header.sequence);
            end += length;
            Ok(Located { partition, map, sequence, frame: 0, offset: end - length, length })
        });
        let mut blocks: Vec<_> = located.collect::<humpyard_proto::Result<_>>()?;
        blocks.shrink_to_fit();
        Ok(Self { frame, blocks })
    }

    pub fn bytes(&self) -> usize {
        self.frame.as_ref().len()
    }
}

/// A run's blocks, in the order that they have or will have in the file.
pub struct Sorted<F> {
    frames: Vec<F>,
    blocks: Vec<Located>,
    bytes: usize,
}

impl<F: AsRef<[u8]>> Sorted<F> {
    /// The frames must total less than 4 GiB.
    pub fn new(listed: Vec<Listed<F>>) -> Self {
        let bytes = listed.iter().map(Listed::bytes).sum();
        let all = || {
            (0..).zip(&listed).flat_map(|(frame, listed)| {
                listed.blocks.iter().map(move |block| Located { frame, ..*block })
            })
        };
        let blocks = sort(all);
        Self { frames: listed.into_iter().map(|listed| listed.frame).collect(), blocks, bytes }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn frames(&self) -> &[F] {
        &self.frames
    }

    /// They have no offsets yet.
    pub(super) fn entries(&self) -> impl ExactSizeIterator<Item = Entry> {
        self.blocks.iter().map(Located::entry)
    }

    pub(super) fn block(&self, index: u32) -> &[u8] {
        let Located { frame, offset, length, .. } = self.blocks[index as usize];
        &self.frames[frame as usize].as_ref()[offset as usize..][..length as usize]
    }
}

/// Deals the blocks into buckets of neighbouring partitions, which are then short and nearly in order.
fn sort<I: Iterator<Item = Located>>(all: impl Fn() -> I) -> Vec<Located> {
    let (count, lowest, highest) =
        all().fold((0, u32::MAX, 0), |(count, lowest, highest), block| {
            (count + 1, block.partition.min(lowest), block.partition.max(highest))
        });
    let spread = highest.saturating_sub(lowest) as usize;
    let shift = (spread / MOST_BUCKETS.min(count).max(1) + 1).next_power_of_two().ilog2();
    let bucket = |block: &Located| (block.partition - lowest) as usize >> shift;
    let mut ends = vec![0; (spread >> shift) + 1];
    all().for_each(|block| ends[bucket(&block)] += 1);
    ends.iter_mut().fold(0, |total, end| total + std::mem::replace(end, total));
    let mut blocks = vec![Located::default(); count];
    all().for_each(|block| {
        let end = &mut ends[bucket(&block)];
        blocks[*end] = block;
        *end += 1;
    });
    ends.into_iter().fold(0, |start, end| {
        blocks[start..end].sort_unstable();
        end
    });
    blocks
}

impl Located {
    fn entry(&self) -> Entry {
        Entry { partition: self.partition, map: self.map, offset: 0, length: self.length }
    }
}

impl<F> Index for &Sorted<F> {
    fn get(&mut self, index: u32) -> io::Result<Option<Entry>> {
        Ok(self.blocks.get(index as usize).map(Located::entry))
    }

    fn seek(&mut self, key: u64) -> io::Result<u32> {
        Ok(self.blocks.partition_point(|block| block.entry().key() < key) as u32)
    }
}
