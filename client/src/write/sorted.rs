//! Hands out a full arena's records by partition, a block at a time.

use std::ops::Range;

use super::arena::{Address, HEAD_BYTES, PAGE_BYTES, Page, Part, read_head};
use crate::records::PREFIX_BYTES;

/// A block ends once it has this much. The codec's passes over it then stay in the nearest cache.
const TARGET_BLOCK_BYTES: usize = 32 << 10;

/// How far ahead a gather asks for records. Each is a cache miss, and these then overlap.
const PREFETCH_AHEAD_BYTES: usize = 6 << 10;
/// The processor's own prefetcher follows a longer record.
const MOST_PREFETCHED_BYTES: usize = 256;
const CACHE_LINE_BYTES: usize = 64;

/// Asks the processor for the cache lines of the first `bytes` of `entry`.
#[allow(unsafe_code, reason = "stable Rust has prefetching only as an intrinsic")]
fn prefetch(entry: &[u8], bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..=bytes.div_ceil(CACHE_LINE_BYTES) {
        let offset = (line * CACHE_LINE_BYTES).min(bytes.saturating_sub(1));
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch of any address is only a hint.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(entry.as_ptr().wrapping_add(offset).cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (entry, bytes, CACHE_LINE_BYTES);
}

/// An arena's entries, numbered in the order of their partitions.
pub struct Sorted<'a> {
    pages: &'a [Page],
    ends: &'a [u32],
    addresses: Vec<Address>,
    /// Set if the entries are whole records of one length. A copy then waits for no earlier one.
    common_length: Option<usize>,
    prefetch_bytes: usize,
    prefetch_distance: usize,
    block: Vec<u8>,
}

impl<'a> Sorted<'a> {
    /// `ends` says where each partition's addresses end.
    pub fn new(
        pages: &'a [Page],
        ends: &'a [u32],
        addresses: Vec<Address>,
        common_length: Option<usize>,
    ) -> Self {
        let used: usize = pages.iter().map(|page| page.used).sum();
        let prefetch_bytes = (used / addresses.len().max(1)).min(MOST_PREFETCHED_BYTES);
        let prefetch_distance = PREFETCH_AHEAD_BYTES / prefetch_bytes.max(CACHE_LINE_BYTES);
        let block = vec![0; used.min(PAGE_BYTES)];
        Self { pages, ends, addresses, common_length, prefetch_bytes, prefetch_distance, block }
    }

    /// Each partition's entries.
    pub fn partitions(&self) -> impl Iterator<Item = Range<usize>> + use<'a> {
        let mut start = 0;
        self.ends.iter().map(move |&end| std::mem::replace(&mut start, end) as usize..end as usize)
    }

    /// One block's records from the front of `entries`, and whether its record continues in the
    /// next block. A piece gets a block to itself.
    pub fn gather(&mut self, entries: &mut Range<usize>) -> (&[u8], bool) {
        match self.common_length {
            Some(length) => self.gather_by(entries, |_| (length, Part::Whole as u32)),
            None => self.gather_by(entries, |entry| {
                let (_, length, part) = read_head(entry).expect("addresses are of entries");
                (length, part)
            }),
        }
    }

    fn gather_by(
        &mut self,
        entries: &mut Range<usize>,
        length_and_part: impl Fn(&[u8]) -> (usize, u32),
    ) -> (&[u8], bool) {
        let Self { pages, addresses, block, .. } = self;
        let entry = |address: Address| {
            &pages[address as usize / PAGE_BYTES].bytes[address as usize % PAGE_BYTES..]
        };
        let mut end = 0;
        while entries.start < entries.end {
            if let Some(&ahead) = addresses.get(entries.start + self.prefetch_distance) {
                prefetch(entry(ahead), self.prefetch_bytes);
            }
            let entry = entry(addresses[entries.start]);
            let (length, part) = length_and_part(entry);
            let whole = part == Part::Whole as u32;
            if end > 0 && (!whole || end + length > TARGET_BLOCK_BYTES) {
                break;
            }
            let record = &entry[HEAD_BYTES - PREFIX_BYTES..HEAD_BYTES + length];
            block[end..][..record.len()].copy_from_slice(record);
            (entries.start, end) = (entries.start + 1, end + record.len());
            if !whole {
                block[..PREFIX_BYTES].copy_from_slice(&(length as u32).to_le_bytes());
                return (&block[..end], part == Part::Piece as u32);
            }
        }
        (&block[..end], false)
    }
}
