//! The row-aware codec. `docs/formats.md` has the layout.
//!
//! An `UnsafeRow` is a null bitmap and eight bytes per field, then variable-length data. With its
//! length, the fixed part of each row is one line of a matrix of 32-bit cells, which
//! [`lanes`](super::lanes) packs. Only the variable parts, joined, go to LZ4.

use super::lanes::{self, CELL_BYTES, Packer};
use super::{Scratch, compress_lz4, decompress_lz4};
use crate::records::{self, PREFIX_BYTES};

/// With fewer rows, describing the lanes costs more than packing them saves.
const MIN_ROWS: usize = 3;
pub const HEAD_BYTES: usize = 4;

#[derive(Default)]
pub struct Encoder {
    packer: Packer,
    fixed: Vec<u8>,
    variable: Vec<u8>,
    compressed: Scratch,
    output: Scratch,
}

impl Encoder {
    /// Returns `None` unless `raw` is several records, each long enough to be such a row.
    pub fn encode(&mut self, raw: &[u8], fields: u32) -> Option<&[u8]> {
        let fields = fields as usize;
        let line = PREFIX_BYTES + 8 * (fields.div_ceil(64) + fields);
        let lanes = u16::try_from(line / CELL_BYTES).ok()?;
        self.variable.clear();
        let matrix = if is_matrix(raw, line) {
            raw
        } else {
            self.fixed.clear();
            let mut rest = raw;
            while !rest.is_empty() {
                let record;
                (record, rest) = records::split_first(rest)?;
                let (fixed, variable) = record.split_at_checked(line)?;
                self.fixed.extend_from_slice(fixed);
                self.variable.extend_from_slice(variable);
            }
            &self.fixed
        };
        let rows = u16::try_from(matrix.len() / line)
            .ok()
            .filter(|rows| usize::from(*rows) >= MIN_ROWS)?;
        let tail = if self.variable.is_empty() {
            &[]
        } else {
            compress_lz4(&self.variable, &mut self.compressed)
        };

        let output = self
            .output
            .take(HEAD_BYTES + lanes::packed_bound(matrix.len(), lanes.into()) + tail.len());
        output[..2].copy_from_slice(&rows.to_le_bytes());
        output[2..HEAD_BYTES].copy_from_slice(&lanes.to_le_bytes());
        let end = HEAD_BYTES + self.packer.pack(matrix, lanes.into(), &mut output[HEAD_BYTES..]);
        output[end..][..tail.len()].copy_from_slice(tail);
        Some(&output[..end + tail.len()])
    }
}

/// Whether no row has a variable part.
fn is_matrix(raw: &[u8], line: usize) -> bool {
    let prefix = ((line - PREFIX_BYTES) as u32).to_le_bytes();
    raw.len().is_multiple_of(line)
        && raw.chunks_exact(line).all(|row| row.first_chunk() == Some(&prefix))
}

/// Fills `raw` exactly, or returns `None`.
pub fn decode(payload: &[u8], raw: &mut [u8], scratch: &mut Scratch) -> Option<()> {
    let (&[r0, r1, l0, l1], packed) = payload.split_first_chunk()?;
    let [rows, lanes] = [[r0, r1], [l0, l1]].map(|bytes| usize::from(u16::from_le_bytes(bytes)));
    let line = lanes * CELL_BYTES;
    if !(1..=raw.len()).contains(&(rows * line)) {
        return None;
    }
    if rows * line == raw.len() {
        return lanes::unpack(packed, lanes, raw)?.is_empty().then_some(());
    }
    let (matrix, variable) = scratch.take(raw.len()).split_at_mut(rows * line);
    decompress_lz4(lanes::unpack(packed, lanes, matrix)?, variable)?;

    let (mut variable, mut unfilled) = (&*variable, raw);
    for fixed in matrix.chunks_exact(line) {
        let length = PREFIX_BYTES + u32::from_le_bytes(*fixed.first_chunk()?) as usize;
        let (head, tail) = unfilled.split_off_mut(..length)?.split_at_mut_checked(line)?;
        head.copy_from_slice(fixed);
        tail.copy_from_slice(variable.split_off(..tail.len())?);
    }
    unfilled.is_empty().then_some(())
}
