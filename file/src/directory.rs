//! A run's directory: one entry per block, read a page at a time.

use std::io;
use std::ops::Range;

use bytes::{Buf, BufMut};
use humpyard_proto::limits::MAX_BLOCK_BYTES;

use super::{Run, damaged};

pub const ENTRY_BYTES: usize = 16;
pub const ENTRIES_PER_PAGE: u32 = 256;
pub const PAGE_BYTES: usize = ENTRIES_PER_PAGE as usize * ENTRY_BYTES;

/// The order of blocks in a run.
pub fn key(partition: u32, map: u32) -> u64 {
    u64::from(partition) << 32 | u64::from(map)
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub partition: u32,
    pub map: u32,
    pub offset: u32,
    pub length: u32,
}

impl Entry {
    pub fn write(&self, page: &mut Vec<u8>) {
        [self.partition, self.map, self.offset, self.length]
            .into_iter()
            .for_each(|word| page.put_u32_le(word));
    }

    fn read(bytes: &[u8; ENTRY_BYTES]) -> Self {
        let mut fields = &bytes[..];
        let [partition, map, offset, length] = [(); 4].map(|()| fields.get_u32_le());
        Self { partition, map, offset, length }
    }

    pub fn key(&self) -> u64 {
        key(self.partition, self.map)
    }

    /// Where the block is in the file.
    pub fn extent(&self, run: &Run) -> Range<u64> {
        let start = run.offset + u64::from(self.offset);
        start..start + u64::from(self.length)
    }
}

/// A run's entries, which are in the order of their keys.
pub trait Index {
    /// The entry of the run's `index`th block, if it has that many.
    fn get(&mut self, index: u32) -> io::Result<Option<Entry>>;
    /// The index of the first block whose key is `key` or later.
    fn seek(&mut self, key: u64) -> io::Result<u32>;
    /// What is known without a read: `seek` gives at least this.
    fn earliest(&self, _key: u64) -> u32 {
        0
    }
}

/// Holds one page. The operating system's cache keeps the others.
pub struct Directory<'a, R> {
    read_at: R,
    run: &'a Run,
    loaded: Option<u32>,
    page: Vec<[u8; ENTRY_BYTES]>,
}

impl<'a, R: Fn(u64, &mut [u8]) -> io::Result<()>> Directory<'a, R> {
    pub fn new(run: &'a Run, read_at: R) -> Self {
        Self { read_at, run, loaded: None, page: Vec::new() }
    }

    fn load(&mut self, page: u32) -> io::Result<()> {
        if self.loaded == Some(page) {
            return Ok(());
        }
        let first = page * ENTRIES_PER_PAGE;
        self.loaded = None;
        self.page
            .resize((self.run.blocks - first).min(ENTRIES_PER_PAGE) as usize, [0; ENTRY_BYTES]);
        let offset = self.run.directory_offset() + u64::from(first) * ENTRY_BYTES as u64;
        (self.read_at)(offset, self.page.as_flattened_mut())?;
        if crc32fast::hash(self.page.as_flattened()) != self.run.page_crcs[page as usize] {
            return Err(damaged(format!("the directory page at byte {offset} fails its checksum")));
        }
        self.loaded = Some(page);
        Ok(())
    }
}

impl<R: Fn(u64, &mut [u8]) -> io::Result<()>> Index for Directory<'_, R> {
    fn get(&mut self, index: u32) -> io::Result<Option<Entry>> {
        if index >= self.run.blocks {
            return Ok(None);
        }
        self.load(index / ENTRIES_PER_PAGE)?;
        let entry = Entry::read(&self.page[(index % ENTRIES_PER_PAGE) as usize]);
        if entry.length as usize > MAX_BLOCK_BYTES {
            return Err(damaged("a directory entry is longer than any block"));
        }
        Ok(Some(entry))
    }

    fn seek(&mut self, key: u64) -> io::Result<u32> {
        if self.run.page_keys.first().is_none_or(|first| key <= *first) {
            return Ok(0);
        }
        let earliest = self.earliest(key);
        self.load(earliest / ENTRIES_PER_PAGE)?;
        Ok(earliest + self.page.partition_point(|entry| Entry::read(entry).key() < key) as u32)
    }

    fn earliest(&self, key: u64) -> u32 {
        let pages_before = self.run.page_keys.partition_point(|first| *first < key) as u32;
        pages_before.saturating_sub(1) * ENTRIES_PER_PAGE
    }
}
