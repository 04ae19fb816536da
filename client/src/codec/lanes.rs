//! Packs a matrix of 32-bit cells by column, or *lane*: each cell is stored as its distance from
//! the lane's lowest, in as many bits as the lane's range needs. `docs/formats.md` has the layout.
//!
//! Cells compare as signed, so that a column of small positive and negative numbers stays narrow.

pub const CELL_BYTES: usize = 4;
const HAS_LOWEST: u8 = 0x80;
/// Lines examined together. It makes the range search a flat loop, which compiles to vectors.
const GROUP: usize = 8;

type Cell = [u8; CELL_BYTES];

/// The room that [`Packer::pack`] needs.
pub fn packed_bound(matrix_bytes: usize, lanes: usize) -> usize {
    matrix_bytes + lanes * (1 + CELL_BYTES) + size_of::<u64>()
}

#[derive(Default)]
pub struct Packer {
    lowest: Vec<i32>,
    highest: Vec<i32>,
}

impl Packer {
    /// Packs `matrix`, which is one or more whole lines, and returns the bytes written.
    pub fn pack(&mut self, matrix: &[u8], lanes: usize, output: &mut [u8]) -> usize {
        let cells: &[Cell] = matrix.as_chunks().0;
        self.find_ranges(cells, lanes);
        let mut end = 0;
        for lane in 0..lanes {
            let lowest = self.lowest[lane];
            let bits = u32::BITS - (self.highest[lane].wrapping_sub(lowest) as u32).leading_zeros();
            output[end] = bits as u8 | if lowest == 0 { 0 } else { HAS_LOWEST };
            output[end + 1..][..CELL_BYTES].copy_from_slice(&lowest.to_le_bytes());
            end += if lowest == 0 { 1 } else { 1 + CELL_BYTES };
            if bits > 0 {
                let column = cells.chunks_exact(lanes).map(|line| i32::from_le_bytes(line[lane]));
                end += pack_bits(
                    column.map(|cell| cell.wrapping_sub(lowest) as u32),
                    bits,
                    &mut output[end..],
                );
            }
        }
        end
    }

    /// Leaves each lane's range in the first `lanes` places.
    fn find_ranges(&mut self, cells: &[Cell], lanes: usize) {
        let mut width = lanes * GROUP;
        for (bounds, start) in [(&mut self.lowest, i32::MAX), (&mut self.highest, i32::MIN)] {
            bounds.clear();
            bounds.resize(width, start);
        }
        for group in cells.chunks(width) {
            for ((cell, lowest), highest) in
                group.iter().zip(&mut self.lowest).zip(&mut self.highest)
            {
                let cell = i32::from_le_bytes(*cell);
                (*lowest, *highest) = (cell.min(*lowest), cell.max(*highest));
            }
        }
        while width > lanes {
            width /= 2;
            fold_halves(&mut self.lowest[..2 * width], i32::min);
            fold_halves(&mut self.highest[..2 * width], i32::max);
        }
    }
}

fn fold_halves(bounds: &mut [i32], pick: impl Fn(i32, i32) -> i32) {
    let (kept, folded) = bounds.split_at_mut(bounds.len() / 2);
    kept.iter_mut().zip(folded).for_each(|(kept, folded)| *kept = pick(*kept, *folded));
}

/// Stores a whole word for each value and then advances by the bytes completed, with no branch.
fn pack_bits(values: impl Iterator<Item = u32>, bits: u32, output: &mut [u8]) -> usize {
    let (mut word, mut filled, mut end) = (0u64, 0, 0);
    for value in values {
        word |= u64::from(value) << filled;
        filled += bits;
        output[end..end + 8].copy_from_slice(&word.to_le_bytes());
        end += filled as usize / 8;
        word >>= filled & !7;
        filled &= 7;
    }
    end + usize::from(filled > 0)
}

/// Fills `matrix`, which is one or more whole lines, and returns what follows it in `input`.
pub fn unpack<'a>(mut input: &'a [u8], lanes: usize, matrix: &mut [u8]) -> Option<&'a [u8]> {
    let cells: &mut [Cell] = matrix.as_chunks_mut().0;
    let lines = cells.len() / lanes;
    // Most lanes of most rows are all zero, and are then done.
    cells.fill([0; CELL_BYTES]);
    for lane in 0..lanes {
        let description = *input.split_off_first()?;
        if description == 0 {
            continue;
        }
        let bits = usize::from(description & !HAS_LOWEST);
        let lowest = match description & HAS_LOWEST {
            0 => 0,
            _ => u32::from_le_bytes(*input.split_off(..CELL_BYTES)?.first_chunk()?),
        };
        let rest = input.get((lines * bits).div_ceil(8)..).filter(|_| bits <= 32)?;
        let column = cells.chunks_exact_mut(lanes).map(|line| &mut line[lane]);
        if bits == 0 {
            column.for_each(|cell| *cell = lowest.to_le_bytes());
            continue;
        }
        let mask = u32::MAX >> (32 - bits);
        for (index, cell) in column.enumerate() {
            let position = index * bits;
            let value = (word_at(input, position / 8) >> (position % 8)) as u32 & mask;
            *cell = value.wrapping_add(lowest).to_le_bytes();
        }
        input = rest;
    }
    Some(input)
}

/// Eight bytes from `offset`, padded with zeros at the end of the input.
fn word_at(input: &[u8], offset: usize) -> u64 {
    match input.get(offset..offset + 8) {
        Some(word) => u64::from_le_bytes(word.try_into().expect("eight bytes")),
        None => input[offset..].iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}
