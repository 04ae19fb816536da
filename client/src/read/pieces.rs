//! Joins the pieces of records that are larger than a block.
//!
//! Maps that wrote at the same time have their pieces interleaved. One record at a time may grow
//! outside the memory limit. Others grow in spare memory, and are put off when there is none.

use std::collections::BTreeMap;

use humpyard_proto::block::Header;
use humpyard_proto::limits::MAX_RECORD_BYTES;
use humpyard_proto::{Error, Result};

use crate::pool::{Permit, Pool};
use crate::records::PREFIX_BYTES;

/// A growing vector can have twice the room that it uses.
const GROWTH_FACTOR: usize = 2;

struct Record {
    map: u32,
    partition: u32,
    bytes: Vec<u8>,
    spare: Vec<Permit>,
    put_off: bool,
}

/// Streams are named by their positions in the ledger.
#[derive(Default)]
pub struct Pieces {
    unfinished: BTreeMap<usize, Record>,
    /// The stream whose record is outside the limit.
    unlimited: Option<usize>,
}

impl Pieces {
    pub fn is_piece(&self, stream: usize, block: &Header) -> bool {
        block.flags.continues || self.unfinished.contains_key(&stream)
    }

    pub fn is_put_off(&self, stream: usize) -> bool {
        self.unfinished.get(&stream).is_some_and(|record| record.put_off)
    }

    /// The map and partition of a stream that can be read to its end, if one is in mid-record.
    pub fn next_to_finish(&self) -> Option<(u32, u32)> {
        let stream = self.unlimited.or(self.unfinished.keys().next().copied())?;
        self.unfinished.get(&stream).map(|record| (record.map, record.partition))
    }

    /// Finds memory for the stream's next piece, or else puts the stream off and returns false.
    pub fn reserve(&mut self, stream: usize, block: &Header, pool: &Pool) -> bool {
        let record = self.unfinished.entry(stream).or_insert_with(|| Record {
            map: block.map.0,
            partition: block.partition,
            bytes: vec![0; PREFIX_BYTES],
            spare: Vec::new(),
            put_off: false,
        });
        record.put_off = if *self.unlimited.get_or_insert(stream) == stream {
            record.spare.clear();
            false
        } else {
            let spare = pool.try_spare_with_headroom(GROWTH_FACTOR * block.raw_bytes);
            spare.map(|permit| record.spare.push(permit)).is_none()
        };
        !record.put_off
    }

    /// Adds the piece that was [reserved](Self::reserve). With the `last` it returns the record,
    /// after its length.
    pub fn add(&mut self, stream: usize, piece: &[u8], last: bool) -> Result<Option<Vec<u8>>> {
        let bytes = &mut self.unfinished.get_mut(&stream).expect("a reserved piece").bytes;
        let length = bytes.len() - PREFIX_BYTES + piece.len();
        if length > MAX_RECORD_BYTES {
            return Err(Error::corrupt(format!("a record has over {MAX_RECORD_BYTES} bytes")));
        }
        bytes.extend_from_slice(piece);
        if !last {
            return Ok(None);
        }
        bytes[..PREFIX_BYTES].copy_from_slice(&(length as u32).to_le_bytes());
        self.unlimited.take_if(|unlimited| *unlimited == stream);
        Ok(self.unfinished.remove(&stream).map(|record| record.bytes))
    }
}
