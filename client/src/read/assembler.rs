//! Decodes blocks into batches of records.

use humpyard_proto::block::Block;
use humpyard_proto::{Error, Result};

use super::pieces::Pieces;
use crate::cipher::Cipher;
use crate::codec::Decoder;
use crate::pool::Pool;
use crate::records::{self, PREFIX_BYTES};

/// A batch takes no further block that would make it longer than this.
const BATCH_BYTES: usize = 64 << 10;

/// Records of one partition.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    /// The partition that they were written to.
    pub partition: u32,
    /// Each record as its length, a little-endian `u32`, and then its bytes.
    pub bytes: &'a [u8],
    /// How many records there are: at least one.
    pub count: usize,
}

impl<'a> Batch<'a> {
    /// The records, without their lengths.
    pub fn records(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut rest = self.bytes;
        std::iter::from_fn(move || {
            let record;
            (record, rest) = records::split_first(rest)?;
            Some(&record[PREFIX_BYTES..])
        })
    }
}

pub enum Added {
    Yes,
    /// The batch must go out first.
    AfterBatch,
    /// There is no memory for it in this pass.
    PutOff,
}

#[derive(Default)]
pub struct Assembler {
    cipher: Option<Cipher>,
    decoder: Decoder,
    /// Keeps its length between batches, so that it is zeroed once.
    buffer: Vec<u8>,
    filled: usize,
    count: usize,
    partition: u32,
    /// A joined record, which is a batch by itself.
    large: Option<Vec<u8>>,
    pub pieces: Pieces,
}

impl Assembler {
    pub fn new(cipher: Option<Cipher>) -> Self {
        Self { cipher, ..Self::default() }
    }

    pub fn batch(&self) -> Option<Batch<'_>> {
        let bytes = self.large.as_deref().unwrap_or(&self.buffer[..self.filled]);
        (self.count > 0).then_some(Batch { partition: self.partition, bytes, count: self.count })
    }

    pub fn clear(&mut self) {
        (self.filled, self.count, self.large) = (0, 0, None);
    }

    /// Takes the next block of `stream`.
    pub fn add(&mut self, stream: usize, block: &Block, pool: &Pool) -> Result<Added> {
        let header = &block.header;
        if header.flags.encrypted && self.cipher.is_none() {
            return Err(Error::invalid("a block is encrypted, and the shuffle was given no key"));
        }
        let is_piece = self.pieces.is_piece(stream, header);
        let end = self.filled + header.raw_bytes;
        let joins = !is_piece
            && self.large.is_none()
            && header.partition == self.partition
            && end <= BATCH_BYTES;
        if self.count > 0 && !joins {
            return Ok(Added::AfterBatch);
        }
        if is_piece && !self.pieces.reserve(stream, header, pool) {
            return Ok(Added::PutOff);
        }
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        let raw = &mut self.buffer[self.filled..end];
        let payload = self.cipher.as_mut().map_or(Ok(block.payload()), |c| c.decrypt(block))?;
        self.decoder.decode(header.codec, payload, raw)?;
        let count = records::count(raw).filter(|count| *count == 1 || !is_piece);
        let count = count.ok_or_else(|| Error::corrupt("a block does not hold whole records"))?;
        self.partition = header.partition;
        if is_piece {
            self.large = self.pieces.add(stream, &raw[PREFIX_BYTES..], !header.flags.continues)?;
            self.count = usize::from(self.large.is_some());
        } else {
            (self.filled, self.count) = (end, self.count + count);
        }
        Ok(Added::Yes)
    }
}
