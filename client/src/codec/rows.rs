//! The row-aware codec. `docs/formats.md` has the layout.
//!
//! An `UnsafeRow` is a null bitmap and eight bytes per field, then variable-length data. With its
//! length, the fixed part of each row is one line of a [matrix](super::matrix) of 32-bit cells, whose
//! [lanes](super::lanes) are packed one by one. The variable parts are joined, and packed as
//! [words](super::words) or, where that saves much more, by LZ4.

use fearless_simd::{Level, Simd, dispatch};

use super::general::{Trials, compress_lz4, decompress_lz4, worthwhile_after_poor_packing};
use super::matrix::{self, CELL_BYTES, Shape};
use super::planes::{Group, SLACK_BYTES};
use super::words::{self, WORD_BYTES};
use super::{Scratch, lanes};
use crate::records::{self, PREFIX_BYTES};

/// With fewer rows, describing the lanes costs more than packing them saves.
const MIN_ROWS: usize = 2;
/// A lane takes memory for sixteen rows even if it has two, so this bounds a codec's buffers.
const MAX_LANES: usize = 2 << 10;
const HEAD_BYTES: usize = 4;
/// In the head's count of lanes.
const LZ4_FLAG: u16 = 1 << 15;

pub struct Encoder {
    level: Level,
    parts: Scratch<u8>,
    lanes: Scratch<Group>,
    compressed: Scratch<u8>,
    output: Scratch<u8>,
    lz4: Trials,
}

impl Encoder {
    pub fn new(level: Level) -> Self {
        let [parts, compressed, output] = Default::default();
        Self { level, parts, lanes: Scratch::default(), compressed, output, lz4: Trials::default() }
    }

    /// Returns `None` unless `raw` is several records, each of a length that such a row can have.
    pub fn encode(&mut self, raw: &[u8], fields: u32) -> Option<&[u8]> {
        dispatch!(self.level, simd => self.encode_with(simd, raw, fields as usize))
    }

    #[inline(always)]
    fn encode_with<S: Simd>(&mut self, simd: S, raw: &[u8], fields: usize) -> Option<&[u8]> {
        let line = PREFIX_BYTES + WORD_BYTES * (fields.div_ceil(64) + fields);
        let (matrix, variable) = match records::common_size(raw) == Some(line) {
            true => (raw, &[][..]),
            false => split(raw, line, self.parts.take(2 * raw.len()))?,
        };
        let shape = Shape { rows: matrix.len() / line, lanes: line / CELL_BYTES };
        if !(MIN_ROWS..=u16::MAX.into()).contains(&shape.rows) || shape.lanes > MAX_LANES {
            return None;
        }
        let (lanes, spare) = lane_buffers(&mut self.lanes, shape);
        matrix::to_lanes(simd, matrix, shape, lanes);

        let mut end = HEAD_BYTES + shape.lanes.div_ceil(8);
        let room = shape.lanes * lanes::bound(shape.rows) + words::bound(variable.len());
        let output = self.output.take(end + room + SLACK_BYTES);
        output[..end].fill(0);
        for (lane, cells) in lanes.chunks_exact_mut(shape.stride()).enumerate() {
            let cells = &mut cells[..shape.groups()];
            let length = lanes::pack(simd, cells, shape.rows, spare, &mut output[end..]);
            output[HEAD_BYTES + lane / 8] |= u8::from(length > 0) << (lane % 8);
            end += length;
        }

        let (tail, mut described) = (&mut output[end..], shape.lanes as u16);
        if !variable.is_empty() {
            let mut length = words::pack(variable.as_chunks().0, tail);
            let worthwhile = worthwhile_after_poor_packing(variable.len(), length)
                .unwrap_or(length.saturating_sub(variable.len() / 4));
            let compressed =
                self.lz4.run(worthwhile, || compress_lz4(variable, &mut self.compressed));
            if let Some(compressed) = compressed {
                (length, described) = (compressed.len(), described | LZ4_FLAG);
                tail[..length].copy_from_slice(compressed);
            }
            end += length;
        }
        output[..2].copy_from_slice(&(shape.rows as u16).to_le_bytes());
        output[2..HEAD_BYTES].copy_from_slice(&described.to_le_bytes());
        Some(&output[..end])
    }
}

/// Room for every lane, and for one more with a group to spare.
fn lane_buffers(scratch: &mut Scratch<Group>, shape: Shape) -> (&mut [Group], &mut [Group]) {
    let groups = shape.lanes * shape.stride();
    scratch.take(groups + shape.groups() + 1).split_at_mut(groups)
}

/// The records' first `line` bytes, joined, and the rest of them, joined.
#[inline(always)]
fn split<'a>(mut raw: &[u8], line: usize, room: &'a mut [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (matrix, variable) = room.split_at_mut(raw.len());
    let (mut matrix_end, mut variable_end) = (0, 0);
    while !raw.is_empty() {
        let (record, rest) = records::split_first(raw)?;
        let length = record.len().checked_sub(line).filter(|n| n.is_multiple_of(WORD_BYTES))?;
        records::copy_loosely(raw, line, &mut matrix[matrix_end..]);
        records::copy_loosely(&raw[line..], length, &mut variable[variable_end..]);
        (raw, matrix_end, variable_end) = (rest, matrix_end + line, variable_end + length);
    }
    Some((&matrix[..matrix_end], &variable[..variable_end]))
}

pub struct Decoder {
    level: Level,
    payload: Scratch<u8>,
    lanes: Scratch<Group>,
    parts: Scratch<u8>,
}

impl Decoder {
    pub fn new(level: Level) -> Self {
        let [payload, parts] = Default::default();
        Self { level, payload, lanes: Scratch::default(), parts }
    }

    /// Fills `raw` exactly, or returns `None`.
    pub fn decode(&mut self, payload: &[u8], raw: &mut [u8]) -> Option<()> {
        dispatch!(self.level, simd => self.decode_with(simd, payload, raw))
    }

    #[inline(always)]
    fn decode_with<S: Simd>(&mut self, simd: S, payload: &[u8], raw: &mut [u8]) -> Option<()> {
        let (&[r0, r1, l0, l1], packed) = payload.split_first_chunk()?;
        let [rows, described] = [[r0, r1], [l0, l1]].map(u16::from_le_bytes);
        let shape = Shape { rows: rows.into(), lanes: (described & !LZ4_FLAG).into() };
        if !(1..=raw.len()).contains(&shape.bytes()) || shape.lanes > MAX_LANES {
            return None;
        }
        let (present, packed) = packed.split_at_checked(shape.lanes.div_ceil(8))?;
        let padded = self.payload.take(packed.len() + SLACK_BYTES);
        padded[..packed.len()].copy_from_slice(packed);
        let mut input = &*padded;
        let (lanes, spare) = lane_buffers(&mut self.lanes, shape);
        for (lane, cells) in lanes.chunks_exact_mut(shape.stride()).enumerate() {
            let cells = &mut cells[..shape.groups()];
            match present[lane / 8] >> (lane % 8) & 1 {
                0 => cells.fill(Group::default()),
                _ => input = lanes::unpack(simd, input, shape.rows, spare, cells)?,
            }
        }

        let tail = &input[..input.len() - SLACK_BYTES];
        let has_variable = shape.bytes() < raw.len();
        let parts = if has_variable { self.parts.take(raw.len()) } else { &mut *raw };
        let (matrix, variable) = parts.split_at_mut(shape.bytes());
        matrix::to_lines(simd, lanes, shape, matrix);
        if !has_variable {
            return tail.is_empty().then_some(());
        }
        if described & LZ4_FLAG != 0 {
            decompress_lz4(tail, variable)?;
        } else {
            let (words, []) = variable.as_chunks_mut() else { return None };
            words::unpack(input, words).filter(|length| *length == tail.len())?;
        }
        let (matrix, variable) = self.parts.take(raw.len()).split_at(shape.bytes());
        join(matrix, variable, shape.line_bytes(), raw)
    }

    #[cfg(test)]
    pub fn buffer_bytes(&self) -> usize {
        self.parts.0.len() + self.payload.0.len() + size_of_val(&self.lanes.0[..])
    }
}

/// Undoes [`split`]. The parts are as long as `raw` together.
#[inline(always)]
fn join(mut matrix: &[u8], mut variable: &[u8], line: usize, mut raw: &mut [u8]) -> Option<()> {
    while let Some(prefix) = matrix.first_chunk() {
        let length = (PREFIX_BYTES + u32::from_le_bytes(*prefix) as usize).checked_sub(line)?;
        let rest = variable.get(length..)?;
        records::copy_loosely(matrix, line, raw);
        records::copy_loosely(variable, length, &mut raw[line..]);
        (matrix, variable, raw) = (&matrix[line..], rest, &mut raw[line + length..]);
    }
    raw.is_empty().then_some(())
}
