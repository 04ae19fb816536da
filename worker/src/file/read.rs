//! Finds the blocks of a range of partitions and maps, and reads them from memory or with one call
//! per extent.

use std::io;
use std::ops::Range;

use humpyard_proto::block;
use humpyard_proto::rpc::{Cursor, FetchReply};

use super::directory::{Directory, Entry, Index, key};
use super::{Run, Sorted, damaged};
use crate::disk::DiskFile;

/// What the disk is asked for around an extent, when the neighbouring partitions are being read too.
const WINDOW_BYTES: u64 = 512 << 10;

pub struct Query {
    pub partitions: Range<u32>,
    pub maps: Range<u32>,
    /// At least the size of the largest block.
    pub max_bytes: usize,
    pub cursor: Cursor,
}

/// Where a run is. Its blocks have the same order in both places, so a cursor fits either.
pub enum Source<'a, F> {
    File(&'a dyn DiskFile, &'a Run),
    Memory(&'a Sorted<F>),
}

enum Piece<'a> {
    Extent(&'a dyn DiskFile, Range<u64>),
    Block(&'a [u8]),
}

/// The next matching blocks after the query's cursor, run by run, with their CRCs checked.
pub fn read_page(file: &dyn DiskFile, runs: &[Run], query: &Query) -> io::Result<FetchReply> {
    read_page_from::<&[u8]>(runs.iter().map(|run| Source::File(file, run)), query, false)
}

/// Like [`read_page`], for runs of which some are in memory.
pub fn read_page_from<'a, F: AsRef<[u8]> + 'a>(
    sources: impl Iterator<Item = Source<'a, F>> + Clone,
    query: &Query,
    neighbours_are_read: bool,
) -> io::Result<FetchReply> {
    let wants_every_map = sources.clone().all(|source| match source {
        Source::File(_, run) => run.has_only(&query.maps),
        Source::Memory(_) => true,
    });
    let (mut pieces, mut bytes, mut next) = (Vec::new(), 0, None);
    for (source, index) in sources.zip(0..).skip(query.cursor.run as usize) {
        let from = if index == query.cursor.run { query.cursor.block } else { 0 };
        let left_over = match source {
            Source::File(_, run) if !run.has_any_of(&query.maps) => None,
            Source::File(file, run) => {
                collect(Directory::new(file, run), from, query, &mut bytes, |_, entry| {
                    let start = run.offset + u64::from(entry.offset);
                    let end = start + u64::from(entry.length);
                    match pieces.last_mut() {
                        Some(Piece::Extent(_, last)) if last.end == start => last.end = end,
                        _ => pieces.push(Piece::Extent(file, start..end)),
                    }
                })?
            }
            Source::Memory(sorted) => collect(sorted, from, query, &mut bytes, |block, _| {
                pieces.push(Piece::Block(sorted.block(block)));
            })?,
        };
        if let Some(block) = left_over {
            next = Some(Cursor { run: index, block });
            break;
        }
    }
    let blocks = join(&pieces, bytes, wants_every_map && neighbours_are_read)?;
    block::verify(&blocks).map_err(|cause| damaged(cause.to_string()))?;
    Ok(FetchReply { blocks: blocks.into(), next })
}

/// Hands `take` the run's matching blocks, and returns the index of the first that does not fit.
fn collect(
    mut run: impl Index,
    from: u32,
    query: &Query,
    bytes: &mut usize,
    mut take: impl FnMut(u32, Entry),
) -> io::Result<Option<u32>> {
    let Query { partitions, maps, max_bytes, .. } = query;
    let mut index = if from > 0 { from } else { run.seek(key(partitions.start, maps.start))? };
    while let Some(entry) = run.get(index)?.filter(|entry| entry.partition < partitions.end) {
        if !maps.contains(&entry.map) {
            let partition = entry.partition + u32::from(entry.map >= maps.end);
            index = run.seek(key(partition, maps.start))?.max(index + 1);
            continue;
        }
        if *bytes + entry.length as usize > *max_bytes {
            return Ok(Some(index));
        }
        *bytes += entry.length as usize;
        take(index, entry);
        index += 1;
    }
    Ok(None)
}

/// The disk hears of every extent before the first is waited for.
fn join(pieces: &[Piece], bytes: usize, read_ahead: bool) -> io::Result<Vec<u8>> {
    for piece in pieces {
        if let Piece::Extent(file, Range { start, end }) = *piece {
            let window = if read_ahead { WINDOW_BYTES } else { 1 };
            file.prepare(start / window * window..end.next_multiple_of(window));
        }
    }
    let mut blocks = Vec::with_capacity(bytes);
    for piece in pieces {
        match piece {
            Piece::Block(block) => blocks.extend_from_slice(block),
            Piece::Extent(file, extent) => {
                let filled = blocks.len();
                blocks.resize(filled + (extent.end - extent.start) as usize, 0);
                file.read_at(extent.start, &mut blocks[filled..])?;
            }
        }
    }
    Ok(blocks)
}
