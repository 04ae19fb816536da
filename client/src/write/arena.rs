//! Holds a writer's records in the order that they came, and hands them out by partition.
//!
//! Memory follows bytes, not partitions: records are appended to pages whatever their partition,
//! and a counting sort of their addresses groups them when the arena is full.

use humpyard_proto::limits::MAX_RAW_BLOCK_BYTES;
use humpyard_proto::{Error, Result};
use twox_hash::XxHash3_64;

use crate::pool::{Permit, Pool};

const PAGE_BYTES: usize = MAX_RAW_BLOCK_BYTES;
/// Keeps addresses within 32 bits.
const MAX_PAGES: usize = (1 << 32) / PAGE_BYTES;
/// In a page, a record follows its partition and its length, both little-endian `u32`s.
pub const HEAD_BYTES: usize = 8;
/// The longest record that a page holds. Longer ones are written in pieces.
pub const MAX_PIECE_BYTES: usize = PAGE_BYTES - HEAD_BYTES;
/// A block ends once it has this much. The codec's passes over it then stay in the nearest cache.
const TARGET_BLOCK_BYTES: usize = 32 << 10;

/// How many records ahead a gather asks for. Each is a cache miss, and these then overlap.
const PREFETCH_DISTANCE: usize = 16;

/// How much of a record an entry is. It is kept in the two high bits of the length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Whole = 0,
    Piece = 1,
    LastPiece = 2,
}

const PART_SHIFT: u32 = 30;

/// A page number times [`PAGE_BYTES`], plus an offset.
pub type Address = u32;

struct Page {
    bytes: Box<[u8; PAGE_BYTES]>,
    used: usize,
}

impl Page {
    fn new() -> Self {
        Self { bytes: vec![0; PAGE_BYTES].try_into().expect("the length of a page"), used: 0 }
    }
}

/// Returns the partition, the length and the part bits of the entry that `bytes` starts with.
fn read_head(bytes: &[u8]) -> Option<(usize, usize, u32)> {
    let head = u64::from_le_bytes(*bytes.first_chunk()?);
    let word = (head >> 32) as u32;
    Some((head as u32 as usize, (word % (1 << PART_SHIFT)) as usize, word >> PART_SHIFT))
}

/// Asks the processor for the first cache lines of `entry`.
#[allow(unsafe_code, reason = "stable Rust has prefetching only as an intrinsic")]
fn prefetch(entry: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    for offset in [0, 64, 128] {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch of any address is only a hint.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(entry.as_ptr().wrapping_add(offset).cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = entry;
}

pub struct Arena {
    /// Never empty. The first page, and the addresses of the last, are in the writer's floor.
    pages: Vec<Page>,
    spare: Vec<Permit>,
    spare_bytes: usize,
    entries_in_last_page: usize,
    /// Entries per partition.
    counts: Vec<u32>,
    checksum: Option<u64>,
}

impl Arena {
    pub fn new(partitions: u32, checksum: bool) -> Self {
        Self {
            pages: vec![Page::new()],
            spare: Vec::new(),
            spare_bytes: 0,
            entries_in_last_page: 0,
            counts: vec![0; partitions as usize],
            checksum: checksum.then_some(0),
        }
    }

    pub fn checksum(&self) -> u64 {
        self.checksum.unwrap_or(0)
    }

    /// The unused end of the current page.
    pub fn room(&mut self) -> &mut [u8] {
        let page = self.pages.last_mut().expect("an arena has a page");
        &mut page.bytes[page.used..]
    }

    /// Appends one entry, for which there must be room.
    pub fn push(&mut self, partition: u32, bytes: &[u8], part: Part) -> Result<()> {
        let (head, body) = self.room().split_at_mut(HEAD_BYTES);
        let word = bytes.len() as u32 | (part as u32) << PART_SHIFT;
        head.copy_from_slice(&(u64::from(word) << 32 | u64::from(partition)).to_le_bytes());
        body[..bytes.len()].copy_from_slice(bytes);
        self.take_entries(HEAD_BYTES + bytes.len(), part)
    }

    /// Takes in the entries in the first `length` bytes of [`Self::room`], which are all of `part`.
    pub fn take_entries(&mut self, length: usize, part: Part) -> Result<()> {
        let malformed = || Error::invalid("a page does not hold whole records");
        let partitions = self.counts.len();
        let page = self.pages.last_mut().expect("an arena has a page");
        let mut rest = page.bytes[page.used..].get(..length).ok_or_else(malformed)?;
        while !rest.is_empty() {
            let (partition, length, _) =
                read_head(rest).filter(|head| head.2 == part as u32).ok_or_else(malformed)?;
            let entry = rest.split_off(..HEAD_BYTES + length).ok_or_else(malformed)?;
            *self.counts.get_mut(partition).ok_or_else(|| {
                Error::invalid(format!(
                    "partition {partition} is not among its {partitions} partitions"
                ))
            })? += 1;
            self.entries_in_last_page += 1;
            if let Some(sum) = &mut self.checksum {
                // The head is hashed too, so the same record in another partition counts as another.
                *sum = sum.wrapping_add(XxHash3_64::oneshot(entry));
            }
        }
        page.used += length;
        Ok(())
    }

    /// Adds an empty page if the pool can spare one.
    pub fn try_grow(&mut self, pool: &Pool) -> bool {
        let bytes = PAGE_BYTES + self.entries_in_last_page * size_of::<Address>();
        let allowed =
            self.spare_bytes + bytes <= pool.arena_bytes() && self.pages.len() < MAX_PAGES;
        let Some(permit) = allowed.then(|| pool.try_spare(bytes)).flatten() else { return false };
        self.spare.push(permit);
        self.spare_bytes += bytes;
        self.entries_in_last_page = 0;
        self.pages.push(Page::new());
        true
    }

    /// Every entry's address, by partition and then in the order written. Afterwards
    /// [`Self::ends`] says where each partition's addresses end.
    pub fn sort(&mut self) -> Vec<Address> {
        let mut total = 0;
        for count in &mut self.counts {
            total += std::mem::replace(count, total);
        }
        let mut addresses = vec![0; total as usize];
        for (number, page) in self.pages.iter().enumerate() {
            let mut offset = 0;
            while let Some((partition, length, _)) = read_head(&page.bytes[offset..page.used]) {
                let next = &mut self.counts[partition];
                addresses[*next as usize] = (number * PAGE_BYTES + offset) as Address;
                *next += 1;
                offset += HEAD_BYTES + length;
            }
        }
        addresses
    }

    pub fn ends(&self) -> &[u32] {
        &self.counts
    }

    /// Fills `raw` with one block's records from the front of `addresses`. A piece gets a block to
    /// itself. Returns whether the block's record continues in the next.
    pub fn gather(&self, addresses: &mut &[Address], raw: &mut Vec<u8>) -> bool {
        raw.clear();
        while let Some((&address, rest)) = addresses.split_first() {
            if let Some(&ahead) = rest.get(PREFETCH_DISTANCE) {
                prefetch(self.entry(ahead));
            }
            let entry = self.entry(address);
            let (_, length, part) = read_head(entry).expect("addresses are of entries");
            let whole = part == Part::Whole as u32;
            if !raw.is_empty() && (!whole || raw.len() + length > TARGET_BLOCK_BYTES) {
                break;
            }
            raw.extend_from_slice(&entry[4..HEAD_BYTES + length]);
            *addresses = rest;
            if !whole {
                raw[..4].copy_from_slice(&(length as u32).to_le_bytes());
                return part == Part::Piece as u32;
            }
        }
        false
    }

    fn entry(&self, address: Address) -> &[u8] {
        &self.pages[address as usize / PAGE_BYTES].bytes[address as usize % PAGE_BYTES..]
    }

    /// Forgets the records and gives back the spare memory.
    pub fn clear(&mut self) {
        self.pages.truncate(1);
        self.pages[0].used = 0;
        self.spare.clear();
        (self.spare_bytes, self.entries_in_last_page) = (0, 0);
        self.counts.fill(0);
    }
}
