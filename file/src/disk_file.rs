//! A file on a disk. A simulation can supply its own.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{Advice, fadvise};

/// A write can bypass the kernel's cache where its address and its offset are multiples of this.
pub const ALIGNMENT: usize = 4 << 10;

/// Reads and writes are of the exact length, or fail.
pub trait DiskFile: Send + Sync {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;
    /// A hint that these bytes will soon be read.
    fn prepare(&self, _range: Range<u64>) {}
    fn size(&self) -> io::Result<u64>;
    fn sync(&self) -> io::Result<()>;
}

impl DiskFile for File {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(bytes, offset)
    }

    fn prepare(&self, range: Range<u64>) {
        if let Ok(length) = (range.end - range.start).try_into() {
            fadvise(self, range.start, Some(length), Advice::WillNeed).ok();
        }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
