//! Local files that keep the kernel's cache from guessing, or are written past it.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use humpyard_file::{ALIGNMENT, DiskFile};
use rustix::fs::{Advice, fadvise};

/// The kernel's guesses would read other maps' blocks, so it reads only what it is asked for.
pub fn without_read_ahead(file: File) -> File {
    fadvise(&file, 0, None, Advice::Random).ok();
    file
}

/// Writes whole pages straight to the disk, which takes a tenth of the processor time. The ragged
/// ends of a write go through the cache.
pub struct UncachedFile {
    direct: File,
    cached: File,
}

impl UncachedFile {
    /// It fails on a file system that has no direct writes.
    pub fn open(path: &Path) -> io::Result<Self> {
        let direct = File::options().write(true).custom_flags(libc::O_DIRECT).open(path)?;
        Ok(Self { direct, cached: File::options().read(true).write(true).open(path)? })
    }
}

impl DiskFile for UncachedFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (head, rest) =
            bytes.split_at(bytes.len().min((offset as usize).wrapping_neg() % ALIGNMENT));
        let (pages, tail) = rest.split_at(rest.len() / ALIGNMENT * ALIGNMENT);
        let start = offset + head.len() as u64;
        self.cached.write_all_at(head, offset)?;
        match self.direct.write_all_at(pages, start) {
            // The disk wants a coarser alignment.
            Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => {
                self.cached.write_all_at(pages, start)?
            }
            outcome => outcome?,
        }
        self.cached.write_all_at(tail, start + pages.len() as u64)
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        DiskFile::read_at(&self.cached, offset, bytes)
    }

    fn size(&self) -> io::Result<u64> {
        self.cached.size()
    }

    fn sync(&self) -> io::Result<()> {
        self.cached.sync()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uncached_writes_of_any_alignment_read_back() {
        let file = tempfile::NamedTempFile::new_in(env!("CARGO_MANIFEST_DIR")).unwrap();
        let uncached = UncachedFile::open(file.path()).unwrap();
        let memory: Vec<u8> = (0..20 * ALIGNMENT).map(|n| (n % 251) as u8).collect();
        let aligned = &memory[memory.as_ptr().align_offset(ALIGNMENT)..];
        let mut written: Vec<u8> = Vec::new();
        for (length, misplaced) in [(10, 0), (3 * ALIGNMENT, 0), (5, 0), (9000, 1), (ALIGNMENT, 0)]
        {
            let bytes = &aligned[written.len() + misplaced..][..length];
            uncached.write_at(written.len() as u64, bytes).unwrap();
            written.extend(bytes);
        }
        assert_eq!(std::fs::read(file.path()).unwrap(), written);
    }
}
