//! The compressors for any bytes, and when to try one that may not pay.

use super::Scratch;

const LONGEST_REST: u32 = 63;

/// How short a compressor must make `raw_bytes` to be used in place of `packed_bytes`, if packing
/// has saved less than a third of them.
pub fn worthwhile_after_poor_packing(raw_bytes: usize, packed_bytes: usize) -> Option<usize> {
    (packed_bytes * 3 > raw_bytes * 2).then_some(packed_bytes - packed_bytes / 8)
}

/// After each try in a row that does not pay, twice as many blocks go without one.
#[derive(Default)]
pub struct Trials {
    rest: u32,
    blocks_left: u32,
}

impl Trials {
    /// What `compress` makes, if it is tried and is shorter than `worthwhile_bytes`.
    pub fn run<'a>(
        &mut self,
        worthwhile_bytes: usize,
        compress: impl FnOnce() -> &'a [u8],
    ) -> Option<&'a [u8]> {
        if worthwhile_bytes == 0 || self.blocks_left > 0 {
            self.blocks_left = self.blocks_left.saturating_sub(1);
            return None;
        }
        let compressed = Some(compress()).filter(|payload| payload.len() < worthwhile_bytes);
        self.rest = if compressed.is_some() { 0 } else { (2 * self.rest + 1).min(LONGEST_REST) };
        // One poor block, such as a short one at the end of a partition, costs no other its try.
        self.blocks_left = self.rest / 2;
        compressed
    }
}

pub fn compress_lz4<'a>(raw: &[u8], scratch: &'a mut Scratch<u8>) -> &'a [u8] {
    let output = scratch.take(lz4_flex::block::get_maximum_output_size(raw.len()));
    let length =
        lz4_flex::block::compress_into(raw, output).expect("the output has room for any input");
    &output[..length]
}

/// Returns `raw` itself if the output would be longer.
pub fn compress_zstd<'a>(
    zstd: &mut zstd::bulk::Compressor,
    raw: &'a [u8],
    scratch: &'a mut Scratch<u8>,
) -> &'a [u8] {
    let output = scratch.take(raw.len());
    zstd.compress_to_buffer(raw, output).map_or(raw, |length| &output[..length])
}

/// Fills `raw` exactly, or returns `None`.
pub fn decompress_lz4(payload: &[u8], raw: &mut [u8]) -> Option<()> {
    (lz4_flex::block::decompress_into(payload, raw).ok()? == raw.len()).then_some(())
}
