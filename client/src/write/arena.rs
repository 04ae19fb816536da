//! Holds a writer's records in the order that they came.
//!
//! Memory follows bytes, not partitions: records are appended to pages whatever their partition,
//! and a counting sort of their addresses groups them when the arena is full.

use humpyard_proto::limits::MAX_RAW_BLOCK_BYTES;
use humpyard_proto::{Error, Result};
use twox_hash::XxHash3_64;

use super::sorted::Sorted;
use crate::pool::{Permit, Pool};

pub const PAGE_BYTES: usize = MAX_RAW_BLOCK_BYTES;
/// Keeps addresses within 32 bits.
const MAX_PAGES: usize = (1 << 32) / PAGE_BYTES;
/// In a page, a record follows its partition and its length, both little-endian `u32`s.
pub const HEAD_BYTES: usize = 8;
/// The longest record that a page holds. Longer ones are written in pieces.
pub const MAX_PIECE_BYTES: usize = PAGE_BYTES - HEAD_BYTES;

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

/// An entry's partition and address, kept apart so that a sort need not read the pages.
type Listed = (u32, Address);
const INDEX_BYTES_PER_ENTRY: usize = size_of::<Listed>() + size_of::<Address>();

pub struct Page {
    pub bytes: Box<[u8; PAGE_BYTES]>,
    pub used: usize,
    listed: Vec<Listed>,
}

impl Page {
    fn new(entries: usize) -> Self {
        let bytes = vec![0; PAGE_BYTES].try_into().expect("the length of a page");
        Self { bytes, used: 0, listed: Vec::with_capacity(entries) }
    }
}

/// Returns the partition, the length and the part bits of the entry that `bytes` starts with.
pub fn read_head(bytes: &[u8]) -> Option<(usize, usize, u32)> {
    let head = u64::from_le_bytes(*bytes.first_chunk()?);
    let word = (head >> 32) as u32;
    Some((head as u32 as usize, (word % (1 << PART_SHIFT)) as usize, word >> PART_SHIFT))
}

pub struct Arena {
    /// Never empty. The first page, and the index of the last, are in the writer's floor.
    pages: Vec<Page>,
    spare: Vec<Permit>,
    spare_bytes: usize,
    /// Entries per partition.
    counts: Vec<u32>,
    /// The least and the greatest of the entries' lengths, with their part bits.
    lengths: (u32, u32),
    checksum: Option<u64>,
}

impl Arena {
    pub fn new(partitions: u32, checksum: bool) -> Self {
        Self {
            pages: vec![Page::new(0)],
            spare: Vec::new(),
            spare_bytes: 0,
            counts: vec![0; partitions as usize],
            lengths: (u32::MAX, 0),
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
        let first_address = (self.pages.len() - 1) * PAGE_BYTES;
        let page = self.pages.last_mut().expect("an arena has a page");
        let mut address = first_address + page.used;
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
            page.listed.push((partition as u32, address as Address));
            address += entry.len();
            let word = length as u32 | (part as u32) << PART_SHIFT;
            self.lengths = (self.lengths.0.min(word), self.lengths.1.max(word));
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
        let listed = &mut self.pages.last_mut().expect("an arena has a page").listed;
        listed.shrink_to_fit();
        let entries = listed.len();
        let bytes = PAGE_BYTES + entries * INDEX_BYTES_PER_ENTRY;
        let allowed =
            self.spare_bytes + bytes <= pool.arena_bytes() && self.pages.len() < MAX_PAGES;
        let Some(permit) = allowed.then(|| pool.try_spare(bytes)).flatten() else { return false };
        self.spare.push(permit);
        self.spare_bytes += bytes;
        self.pages.push(Page::new(entries + entries / 8));
        true
    }

    /// Groups the entries by partition, each in the order written.
    pub fn sort(&mut self) -> Sorted<'_> {
        let mut total = 0;
        for count in &mut self.counts {
            total += std::mem::replace(count, total);
        }
        let mut addresses = vec![0; total as usize];
        for &(partition, address) in self.pages.iter().flat_map(|page| &page.listed) {
            let next = &mut self.counts[partition as usize];
            addresses[*next as usize] = address;
            *next += 1;
        }
        let (least, greatest) = self.lengths;
        let common_length =
            (least == greatest && least >> PART_SHIFT == 0).then_some(least as usize);
        Sorted::new(&self.pages, &self.counts, addresses, common_length)
    }

    /// Forgets the records and gives back the spare memory.
    pub fn clear(&mut self) {
        self.pages.truncate(1);
        self.pages[0].used = 0;
        self.pages[0].listed.clear();
        self.spare.clear();
        self.spare_bytes = 0;
        self.counts.fill(0);
        self.lengths = (u32::MAX, 0);
    }
}
