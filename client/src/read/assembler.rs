//! Decodes blocks into batches of records, and joins the pieces of large ones.

use std::collections::BTreeMap;

use humpyard_proto::block::Block;
use humpyard_proto::limits::MAX_RECORD_BYTES;
use humpyard_proto::{Error, Result};

use crate::codec::Decoder;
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

#[derive(Default)]
pub struct Assembler {
    decoder: Decoder,
    /// Keeps its length between batches, so that it is zeroed once.
    buffer: Vec<u8>,
    filled: usize,
    count: usize,
    partition: u32,
    /// A joined record, which is a batch by itself.
    large: Option<Vec<u8>>,
    /// By stream: the start of a record whose last piece is still to come.
    unfinished: BTreeMap<usize, Vec<u8>>,
}

impl Assembler {
    pub fn batch(&self) -> Option<Batch<'_>> {
        let bytes = self.large.as_deref().unwrap_or(&self.buffer[..self.filled]);
        (self.count > 0).then_some(Batch { partition: self.partition, bytes, count: self.count })
    }

    pub fn clear(&mut self) {
        (self.filled, self.count, self.large) = (0, 0, None);
    }

    /// Takes the next block of `stream`, or returns false if the batch must go out first.
    pub fn add(&mut self, stream: usize, block: &Block) -> Result<bool> {
        let header = &block.header;
        if header.flags.encrypted {
            return Err(Error::invalid("a block is encrypted, and this client cannot decrypt"));
        }
        let is_piece = header.flags.continues || self.unfinished.contains_key(&stream);
        let end = self.filled + header.raw_bytes;
        let joins = !is_piece
            && self.large.is_none()
            && header.partition == self.partition
            && end <= BATCH_BYTES;
        if self.count > 0 && !joins {
            return Ok(false);
        }
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        let raw = &mut self.buffer[self.filled..end];
        self.decoder.decode(header.codec, block.payload(), raw)?;
        let count = records::count(raw).filter(|count| *count == 1 || !is_piece);
        let count = count.ok_or_else(|| Error::corrupt("a block does not hold whole records"))?;
        self.partition = header.partition;
        if !is_piece {
            (self.filled, self.count) = (end, self.count + count);
            return Ok(true);
        }

        let mut record = self.unfinished.remove(&stream).unwrap_or_else(|| vec![0; PREFIX_BYTES]);
        record.extend_from_slice(&raw[PREFIX_BYTES..]);
        let length = record.len() - PREFIX_BYTES;
        if length > MAX_RECORD_BYTES {
            return Err(Error::corrupt(format!("a record has over {MAX_RECORD_BYTES} bytes")));
        }
        if header.flags.continues {
            self.unfinished.insert(stream, record);
        } else {
            record[..PREFIX_BYTES].copy_from_slice(&(length as u32).to_le_bytes());
            (self.large, self.count) = (Some(record), 1);
        }
        Ok(true)
    }
}
