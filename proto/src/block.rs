//! The block: records of one map attempt for one partition. Frames, files and fetched pages all
//! hold blocks in one form, end to end. `docs/formats.md` has the layout.
//!
//! Nothing names the slot, so a retry can send the same bytes to another one.

use bytes::{Buf, BufMut};

use crate::limits::{MAX_BLOCK_BYTES, MAX_RAW_BLOCK_BYTES};
use crate::{AttemptId, Error, MapIndex, Result, check_version};

pub const HEADER_BYTES: usize = 32;
const VERSION: u8 = 1;

/// What a reader must know about a block besides its codec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    /// No block of this attempt and partition follows.
    pub last: bool,
    /// The payload is one piece of a large record, and the next block holds the next piece.
    pub continues: bool,
    /// The payload was encrypted after encoding.
    pub encrypted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub partition: u32,
    pub map: MapIndex,
    pub sequence: u32,
    pub attempt: AttemptId,
    /// Opaque to workers.
    pub codec: u8,
    pub raw_bytes: usize,
    pub flags: Flags,
}

impl Header {
    /// Adds the block of this header and `payload` to `blocks`.
    pub fn append(&self, payload: &[u8], blocks: &mut Vec<u8>) {
        let start = blocks.len();
        blocks.extend_from_slice(&[0; HEADER_BYTES]);
        blocks.extend_from_slice(payload);
        self.write(&mut blocks[start..]);
    }

    /// Fills in the first [`HEADER_BYTES`] of `block`, whose remainder is the finished payload.
    pub fn write(&self, block: &mut [u8]) {
        let payload_bytes = block.len() - HEADER_BYTES;
        assert!(block.len() <= MAX_BLOCK_BYTES && self.raw_bytes <= MAX_RAW_BLOCK_BYTES);
        let Flags { last, continues, encrypted } = self.flags;
        let flags = u8::from(last) | u8::from(continues) << 1 | u8::from(encrypted) << 2;
        let mut fields = &mut block[4..HEADER_BYTES];
        fields.put_u32_le(self.partition);
        fields.put_u32_le(self.map.0);
        fields.put_u32_le(self.sequence);
        fields.put_u64_le(self.attempt.0);
        fields.put_u32_le(payload_bytes as u32 | u32::from(self.codec) << 24);
        fields.put_u32_le(self.raw_bytes as u32 | u32::from(VERSION << 4 | flags) << 24);
        let crc = crc32fast::hash(&block[4..]);
        block[..4].copy_from_slice(&crc.to_le_bytes());
    }
}

/// A view of one block.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    pub header: Header,
    /// The header and the payload.
    pub bytes: &'a [u8],
}

impl<'a> Block<'a> {
    /// Reads the block that `input` starts with. It checks lengths but not the CRC.
    pub fn parse(input: &'a [u8]) -> Result<Self> {
        let truncated = || Error::corrupt("a block is cut short");
        let mut fields = input.get(4..HEADER_BYTES).ok_or_else(truncated)?;
        let partition = fields.get_u32_le();
        let map = MapIndex(fields.get_u32_le());
        let sequence = fields.get_u32_le();
        let attempt = AttemptId(fields.get_u64_le());
        let split = |word: u32| ((word & 0xff_ffff) as usize, (word >> 24) as u8);
        let (payload_bytes, codec) = split(fields.get_u32_le());
        let (raw_bytes, bits) = split(fields.get_u32_le());
        check_version("a block", (bits >> 4).into(), VERSION.into())?;
        if HEADER_BYTES + payload_bytes > MAX_BLOCK_BYTES || raw_bytes > MAX_RAW_BLOCK_BYTES {
            return Err(Error::corrupt("a block is longer than the format allows"));
        }
        let flags =
            Flags { last: bits & 1 != 0, continues: bits & 2 != 0, encrypted: bits & 4 != 0 };
        let bytes = input.get(..HEADER_BYTES + payload_bytes).ok_or_else(truncated)?;
        Ok(Self {
            header: Header { partition, map, sequence, attempt, codec, raw_bytes, flags },
            bytes,
        })
    }

    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..]
    }

    /// Returns the block if its CRC matches.
    pub fn verified(self) -> Result<Self> {
        let (crc, covered) = self.bytes.split_at(4);
        if crc != crc32fast::hash(covered).to_le_bytes() {
            return Err(Error::corrupt("a block fails its checksum"));
        }
        Ok(self)
    }
}

/// Walks the blocks of a frame or page, and ends after the first error.
pub fn blocks(mut input: &[u8]) -> impl Iterator<Item = Result<Block<'_>>> {
    std::iter::from_fn(move || {
        if input.is_empty() {
            return None;
        }
        let block = Block::parse(input);
        input = block.as_ref().map_or(&[], |block| &input[block.bytes.len()..]);
        Some(block)
    })
}

/// Checks the lengths and CRCs of a frame or page, and returns its number of blocks.
pub fn verify(input: &[u8]) -> Result<usize> {
    blocks(input).try_fold(0, |count, block| block?.verified().map(|_| count + 1))
}

#[cfg(test)]
mod golden;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    prop_compose! {
        fn any_block()(
            (partition, map, sequence, attempt, codec) in any::<(u32, u32, u32, u64, u8)>(),
            (last, continues, encrypted) in any::<(bool, bool, bool)>(),
            raw_bytes in 0..=MAX_RAW_BLOCK_BYTES,
            payload in prop::collection::vec(any::<u8>(), 0..200),
        ) -> (Header, Vec<u8>) {
            let (map, attempt) = (MapIndex(map), AttemptId(attempt));
            let flags = Flags { last, continues, encrypted };
            let header = Header { partition, map, sequence, attempt, codec, raw_bytes, flags };
            let mut bytes = [&[0; HEADER_BYTES], &payload[..]].concat();
            header.write(&mut bytes);
            (header, bytes)
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn blocks_round_trip(written in prop::collection::vec(any_block(), 0..5)) {
            let frame: Vec<u8> = written.iter().flat_map(|(_, bytes)| bytes.clone()).collect();
            let read: Vec<_> = blocks(&frame)
                .map(|block| block.and_then(Block::verified).unwrap())
                .map(|block| (block.header, block.bytes.to_vec()))
                .collect();
            prop_assert_eq!(read, written);
        }

        #[test]
        fn every_flipped_bit_and_every_cut_is_an_error((_, bytes) in any_block()) {
            for bit in 0..bytes.len() * 8 {
                let mut damaged = bytes.clone();
                damaged[bit / 8] ^= 1 << (bit % 8);
                prop_assert!(Block::parse(&damaged).and_then(Block::verified).is_err());
                prop_assert!(Block::parse(&bytes[..bit / 8]).is_err());
            }
        }
    }
}
