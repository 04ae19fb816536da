//! Finds the blocks of a range of partitions and maps, and reads them with one call per extent.

use std::io;
use std::ops::Range;

use humpyard_proto::block;
use humpyard_proto::rpc::{Cursor, FetchReply};

use super::directory::{Directory, key};
use super::{Run, damaged};
use crate::disk::DiskFile;

pub struct Query {
    pub partitions: Range<u32>,
    pub maps: Range<u32>,
    /// At least the size of the largest block.
    pub max_bytes: usize,
    pub cursor: Cursor,
}

/// The next matching blocks after the query's cursor, run by run, with their CRCs checked.
pub fn read_page(file: &dyn DiskFile, runs: &[Run], query: &Query) -> io::Result<FetchReply> {
    let mut extents = Extents::default();
    let mut next = None;
    for (index, run) in (0..).zip(runs).skip(query.cursor.run as usize) {
        let from = if index == query.cursor.run { query.cursor.block } else { 0 };
        if let Some(block) = collect(file, run, from, query, &mut extents)? {
            next = Some(Cursor { run: index, block });
            break;
        }
    }
    let mut blocks = vec![0; extents.bytes];
    let mut unfilled = &mut blocks[..];
    for extent in extents.ranges {
        let (target, rest) = unfilled.split_at_mut((extent.end - extent.start) as usize);
        file.read_at(extent.start, target)?;
        unfilled = rest;
    }
    block::verify(&blocks).map_err(|cause| damaged(cause.to_string()))?;
    Ok(FetchReply { blocks: blocks.into(), next })
}

/// Adds the run's matching blocks, and returns the index of the first that does not fit.
fn collect(
    file: &dyn DiskFile,
    run: &Run,
    from: u32,
    query: &Query,
    extents: &mut Extents,
) -> io::Result<Option<u32>> {
    let Query { partitions, maps, max_bytes, .. } = query;
    if run.highest_map < maps.start || run.lowest_map >= maps.end {
        return Ok(None);
    }
    let mut directory = Directory::new(file, run);
    let mut index =
        if from > 0 { from } else { directory.seek(key(partitions.start, maps.start))? };
    while let Some(entry) = directory.get(index)?.filter(|entry| entry.partition < partitions.end) {
        if !maps.contains(&entry.map) {
            let partition = entry.partition + u32::from(entry.map >= maps.end);
            index = directory.seek(key(partition, maps.start))?.max(index + 1);
            continue;
        }
        if extents.bytes + entry.length as usize > *max_bytes {
            return Ok(Some(index));
        }
        extents.add(run.offset + u64::from(entry.offset), entry.length);
        index += 1;
    }
    Ok(None)
}

#[derive(Default)]
struct Extents {
    ranges: Vec<Range<u64>>,
    bytes: usize,
}

impl Extents {
    fn add(&mut self, start: u64, length: u32) {
        let end = start + u64::from(length);
        match self.ranges.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ => self.ranges.push(start..end),
        }
        self.bytes += length as usize;
    }
}
