//! Compression, block by block. A block that a codec would not shrink falls back to a plainer one,
//! so no payload is longer than its input.

mod lanes;
mod rows;

use humpyard_proto::{Error, Result};

/// How a writer compresses its blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// No compression.
    None,
    /// LZ4.
    Lz4,
    /// Zstandard at level 1: smaller than LZ4, for about twice the processor time.
    Zstd,
    /// For Spark `UnsafeRow`s of this many fields: smaller and faster than LZ4. Records of any
    /// other shape are kept exactly too.
    Rows {
        /// The number of top-level fields.
        fields: u32,
    },
}

/// The codec numbers in block headers.
const PLAIN: u8 = 0;
const LZ4: u8 = 1;
const ZSTD: u8 = 2;
const ROWS: u8 = 3;

const ZSTD_LEVEL: i32 = 1;

/// Bytes that are written before they are read, so they are zeroed only when they grow.
#[derive(Default)]
struct Scratch(Vec<u8>);

impl Scratch {
    fn take(&mut self, bytes: usize) -> &mut [u8] {
        if self.0.len() < bytes {
            self.0 = vec![0; bytes.next_multiple_of(16 << 10)];
        }
        &mut self.0[..bytes]
    }
}

pub struct Encoder {
    codec: Codec,
    rows: rows::Encoder,
    general: Scratch,
    zstd: Option<zstd::bulk::Compressor<'static>>,
}

impl Encoder {
    pub fn new(codec: Codec) -> Result<Self> {
        let zstd = (codec == Codec::Zstd).then(|| zstd::bulk::Compressor::new(ZSTD_LEVEL));
        let zstd = zstd.transpose().map_err(Error::internal)?;
        Ok(Self { codec, rows: rows::Encoder::default(), general: Scratch::default(), zstd })
    }

    /// Returns the codec number and the payload.
    pub fn encode<'a>(&'a mut self, raw: &'a [u8]) -> (u8, &'a [u8]) {
        let mut best = (PLAIN, raw);
        let mut consider = |codec, payload: &'a [u8]| {
            if payload.len() < best.1.len() {
                best = (codec, payload);
            }
        };
        match (self.codec, &mut self.zstd) {
            (Codec::None, _) => {}
            (_, Some(zstd)) => {
                let output = self.general.take(raw.len());
                // It fails when the output would be longer than the input.
                if let Ok(length) = zstd.compress_to_buffer(raw, output) {
                    consider(ZSTD, &output[..length]);
                }
            }
            (Codec::Rows { fields }, _) => {
                let packed = self.rows.encode(raw, fields);
                packed.into_iter().for_each(|payload| consider(ROWS, payload));
                // Wide values that repeat, such as a few distinct doubles, suit LZ4 better.
                if packed.is_none_or(|payload| payload.len() * 3 > raw.len() * 2) {
                    consider(LZ4, compress_lz4(raw, &mut self.general));
                }
            }
            _ => consider(LZ4, compress_lz4(raw, &mut self.general)),
        }
        best
    }
}

fn compress_lz4<'a>(raw: &[u8], scratch: &'a mut Scratch) -> &'a [u8] {
    let output = scratch.take(lz4_flex::block::get_maximum_output_size(raw.len()));
    let length =
        lz4_flex::block::compress_into(raw, output).expect("the output has room for any input");
    &output[..length]
}

/// Fills `raw` exactly, or returns `None`.
fn decompress_lz4(payload: &[u8], raw: &mut [u8]) -> Option<()> {
    (lz4_flex::block::decompress_into(payload, raw).ok()? == raw.len()).then_some(())
}

#[derive(Default)]
pub struct Decoder {
    rows: Scratch,
    zstd: Option<zstd::bulk::Decompressor<'static>>,
}

impl Decoder {
    /// Fills `raw` exactly or fails. No payload makes it allocate more than `raw` holds.
    pub fn decode(&mut self, codec: u8, payload: &[u8], raw: &mut [u8]) -> Result<()> {
        let decoded = match codec {
            PLAIN => (payload.len() == raw.len()).then(|| raw.copy_from_slice(payload)),
            LZ4 => decompress_lz4(payload, raw),
            ZSTD => {
                let length = self.zstd.get_or_insert_default().decompress_to_buffer(payload, raw);
                length.is_ok_and(|length| length == raw.len()).then_some(())
            }
            ROWS => rows::decode(payload, raw, &mut self.rows),
            _ => {
                return Err(Error::invalid(format!(
                    "a block uses codec {codec}, which this client does not know"
                )));
            }
        };
        decoded.ok_or_else(|| Error::corrupt(format!("a block of codec {codec} does not decode")))
    }
}

#[cfg(test)]
mod golden;
#[cfg(test)]
mod tests;
