//! Finds the blocks of a range of partitions and maps, and reads them from memory or with one call
//! per extent.

use std::io;
use std::ops::Range;

use humpyard_proto::block;
use humpyard_proto::rpc::{Cursor, FetchReply};

use super::directory::{Directory, ENTRIES_PER_PAGE, Entry, Index, PAGE_BYTES, key};
use super::{DiskFile, Run, Sorted, damaged};

/// What the disk is asked for around an extent, when the neighbouring partitions are being read too.
const WINDOW_BYTES: u64 = 512 << 10;

/// The most directory pages in one excerpt.
const EXCERPT_PAGES: usize = 16;

#[derive(Clone)]
pub struct Query {
    pub partitions: Range<u32>,
    pub maps: Range<u32>,
    /// At least the size of the largest block.
    pub max_bytes: usize,
    pub cursor: Cursor,
}

impl Query {
    /// The first block to look at in the file's `run`th run.
    fn start_in(&self, run: u32) -> u32 {
        if run == self.cursor.run { self.cursor.block } else { 0 }
    }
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
        let from = query.start_in(index);
        let left_over = match source {
            Source::File(_, run) if !run.may_match(query) => None,
            Source::File(file, run) => {
                let directory = Directory::new(run, |at, to| file.read_at(at, to));
                collect(directory, from, query, &mut bytes, |_, entry| {
                    let Range { start, end } = entry.extent(run);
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

/// The bytes of the file that [`Extents::add`] needs for its `index`th run, if it needs any.
pub fn directory_wanted(run: &Run, index: u32, query: &Query) -> Option<Range<u64>> {
    let pages_before = |key| run.page_keys.partition_point(|first| *first < key);
    let first = match query.start_in(index) {
        0 => pages_before(key(query.partitions.start, query.maps.start)).saturating_sub(1),
        from => (from / ENTRIES_PER_PAGE) as usize,
    };
    let end = pages_before(key(query.partitions.end, 0)).min(first + EXCERPT_PAGES);
    let offset = |page| run.end().min(run.directory_offset() + (page * PAGE_BYTES) as u64);
    (run.may_match(query) && first < end).then(|| offset(first)..offset(end))
}

/// Where the blocks of one page are, for a caller that fetches a file's bytes by itself.
#[derive(Default)]
pub struct Extents {
    /// Each with the index of its run.
    pub ranges: Vec<(u32, Range<u64>)>,
    pub bytes: usize,
    /// Set once the page is full.
    pub next: Option<Cursor>,
}

impl Extents {
    /// Adds the matching blocks of the `index`th run. `excerpt` is its [`directory_wanted`].
    pub fn add(&mut self, run: &Run, index: u32, query: &Query, excerpt: &[u8]) -> io::Result<()> {
        let Some(wanted) = directory_wanted(run, index, query) else { return Ok(()) };
        let directory = Directory::new(run, |at: u64, to: &mut [u8]| {
            let skipped = at.checked_sub(wanted.start);
            let page = skipped.and_then(|start| excerpt.get(start as usize..)?.get(..to.len()));
            page.map(|page| to.copy_from_slice(page)).ok_or(io::ErrorKind::WouldBlock.into())
        });
        let from = query.start_in(index);
        let left_over = collect(directory, from, query, &mut self.bytes, |_, entry| {
            let extent = entry.extent(run);
            match self.ranges.last_mut() {
                Some((_, last)) if last.end == extent.start => last.end = extent.end,
                _ => self.ranges.push((index, extent)),
            }
        })?;
        self.next = left_over.map(|block| Cursor { run: index, block });
        Ok(())
    }
}

/// Hands `take` the run's matching blocks. Returns the index of the first that does not fit, or
/// whose directory page is not at hand.
fn collect(
    mut run: impl Index,
    from: u32,
    query: &Query,
    bytes: &mut usize,
    mut take: impl FnMut(u32, Entry),
) -> io::Result<Option<u32>> {
    let Query { partitions, maps, max_bytes, .. } = query;
    let mut index = if from > 0 { from } else { run.seek(key(partitions.start, maps.start))? };
    let mut walk = || -> io::Result<Option<u32>> {
        while let Some(entry) = run.get(index)?.filter(|entry| entry.partition < partitions.end) {
            let wanted = maps.contains(&entry.map);
            if wanted && *bytes + entry.length as usize > *max_bytes {
                return Ok(Some(index));
            }
            index += 1;
            if wanted {
                *bytes += entry.length as usize;
                take(index - 1, entry);
            } else {
                let partition = entry.partition + u32::from(entry.map >= maps.end);
                if partition == partitions.end {
                    break;
                }
                // If the page is not at hand, the cursor skips to it.
                index = run.earliest(key(partition, maps.start)).max(index);
                index = run.seek(key(partition, maps.start))?.max(index);
            }
        }
        Ok(None)
    };
    match walk() {
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock && index > from => Ok(Some(index)),
        outcome => outcome,
    }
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
