//! Packs one lane in the smallest of four forms. `docs/formats.md` has the layout.
//!
//! It keeps either the cells or the *steps* between them, which suits sorted keys. A *sparse* lane
//! leaves out the zeros, which are nulls among cells and repeats among steps. Cells compare as
//! signed, so that a column of small positive and negative numbers stays narrow.

use fearless_simd::prelude::*;
use fearless_simd::{i32x16, mask32x16};

use super::matrix::CELL_BYTES;
use super::planes::{self, GROUP, Group, SLACK_BYTES, Scale};

const DESCRIPTION_BYTES: usize = 2;
/// In a shorter lane, a look at the steps takes more time than the bytes that it saves would.
const STEPS_FROM_ROWS: usize = 4 * GROUP;

/// The most bytes that a lane of `rows` cells takes. The plain form is never longer.
pub fn bound(rows: usize) -> usize {
    DESCRIPTION_BYTES + CELL_BYTES + rows * CELL_BYTES + 8
}

#[derive(Clone, Copy)]
struct Form {
    steps: bool,
    sparse: bool,
    scale: Scale,
    /// How many values are stored.
    count: usize,
}

impl Form {
    /// What follows the description.
    fn bytes(&self, rows: usize) -> usize {
        lowest_bytes(self.scale.lowest)
            + usize::from(self.steps) * CELL_BYTES
            + usize::from(self.sparse) * rows.div_ceil(8)
            + self.scale.bytes(self.count)
    }

    /// Each extra pass over a lane must save this much.
    fn cost(&self, rows: usize) -> usize {
        self.bytes(rows) + (usize::from(self.steps) + usize::from(self.sparse)) * rows / 16
    }

    fn description(&self) -> u16 {
        let Scale { lowest, shift, bits } = self.scale;
        let flags = u32::from(self.steps) | u32::from(self.sparse) << 1;
        (bits | shift << 6 | (lowest_bytes(lowest) as u32) << 11 | flags << 14) as u16
    }
}

fn zigzag(number: i32) -> u32 {
    (number << 1 ^ number >> 31) as u32
}

fn lowest_bytes(lowest: i32) -> usize {
    CELL_BYTES - zigzag(lowest).leading_zeros() as usize / 8
}

/// The cheaper of the plain and the sparse form. Values past the last row must be zero.
#[inline(always)]
fn survey<S: Simd>(simd: S, values: &[Group], rows: usize, steps: bool) -> Form {
    let (mut lowest, mut highest) = (i32x16::splat(simd, i32::MAX), i32x16::splat(simd, i32::MIN));
    let (mut counts, mut bits_seen) = (i32x16::splat(simd, 0), i32x16::splat(simd, 0));
    for group in values {
        let values = i32x16::load_array_ref(simd, group);
        let present = values.simd_ne(0);
        lowest = present.select(lowest.min(values), lowest);
        highest = present.select(highest.max(values), highest);
        counts = present.select(counts + 1, counts);
        bits_seen |= values;
    }
    let (lowest, highest) = (lowest.reduce_min(), highest.reduce_max());
    // Less one, a lane's lowest set bit is a mask of the zeros below it.
    let below = ((bits_seen - 1) & !bits_seen).cast_unsigned().reduce_min();
    let shift = below.count_ones() % u32::BITS;
    let count = counts.reduce_sum() as usize;
    let tight =
        Form { steps, sparse: count < rows, scale: Scale::of(lowest, highest, shift), count };
    if !tight.sparse {
        return tight;
    }
    let scale = Scale::of(lowest.min(0), highest.max(0), shift);
    let plain = Form { steps, sparse: false, scale, count: rows };
    if count > 0 && tight.cost(rows) < plain.cost(rows) { tight } else { plain }
}

/// Returns the bytes written, which are none if every cell is zero. `spare` has one group more than
/// `cells`, and both are overwritten.
#[inline(always)]
pub fn pack<S: Simd>(
    simd: S,
    cells: &mut [Group],
    rows: usize,
    spare: &mut [Group],
    output: &mut [u8],
) -> usize {
    let mut bits_seen = i32x16::splat(simd, 0);
    for group in cells.iter() {
        bits_seen |= i32x16::load_array_ref(simd, group);
    }
    if !bits_seen.simd_ne(0).any_true() {
        return 0;
    }
    let first = cells[0][0];
    let mut form = survey(simd, cells, rows, false);
    if rows >= STEPS_FROM_ROWS && (form.scale.bits > 0 || form.sparse) {
        let steps = &mut spare[..cells.len()];
        take_steps(simd, cells, rows, steps);
        let other = survey(simd, steps, rows, true);
        if other.cost(rows) < form.cost(rows) {
            form = other;
            cells.copy_from_slice(steps);
        }
    }

    output[..DESCRIPTION_BYTES].copy_from_slice(&form.description().to_le_bytes());
    let mut rest = &mut output[DESCRIPTION_BYTES..];
    rest[..CELL_BYTES].copy_from_slice(&zigzag(form.scale.lowest).to_le_bytes());
    rest = &mut rest[lowest_bytes(form.scale.lowest)..];
    rest[..CELL_BYTES].copy_from_slice(&first.to_le_bytes());
    rest = &mut rest[usize::from(form.steps) * CELL_BYTES..];
    let mut values = &*cells;
    if form.sparse {
        drop_zeros(simd, cells, spare.as_flattened_mut(), rest);
        (values, rest) = (&spare[..form.count.div_ceil(GROUP)], &mut rest[rows.div_ceil(8)..]);
    }
    planes::pack(simd, values, form.count, form.scale, rest);
    DESCRIPTION_BYTES + form.bytes(rows)
}

/// The first step is zero, as are those past the last row.
#[inline(always)]
fn take_steps<S: Simd>(simd: S, cells: &[Group], rows: usize, steps: &mut [Group]) {
    let mut before = i32x16::splat(simd, cells[0][0]);
    for (group, steps) in cells.iter().zip(&mut *steps) {
        let cells = i32x16::load_array_ref(simd, group);
        (cells - before.slide::<{ GROUP - 1 }>(cells)).store_array(steps);
        before = cells;
    }
    let last = &mut steps[cells.len() - 1];
    let in_use = mask32x16::from_bitmask(simd, (2 << ((rows - 1) % GROUP)) - 1);
    in_use.select(i32x16::load_array_ref(simd, last), i32x16::splat(simd, 0)).store_array(last);
}

/// `kept` ends in zeros, so that nothing stale gets into the unused bits of a plane.
#[inline(always)]
fn drop_zeros<S: Simd>(simd: S, values: &[Group], kept: &mut [i32], bitmap: &mut [u8]) {
    let mut count = 0;
    for (group, bits) in values.iter().zip(bitmap.as_chunks_mut().0) {
        let values = i32x16::load_array_ref(simd, group);
        let present = values.simd_ne(0);
        values.compress(present).store_slice(&mut kept[count..][..GROUP]);
        *bits = (present.to_bitmask() as u16).to_le_bytes();
        count += present.to_bitmask().count_ones() as usize;
    }
    kept[count..][..GROUP].fill(0);
}

/// Fills `cells` and returns what follows the lane. `input` ends in [`SLACK_BYTES`] that are no part
/// of any lane, and `spare` has one group more than `cells`.
#[inline(always)]
pub fn unpack<'a, S: Simd>(
    simd: S,
    mut input: &'a [u8],
    rows: usize,
    spare: &mut [Group],
    cells: &mut [Group],
) -> Option<&'a [u8]> {
    let description = u16::from_le_bytes(*input.split_off(..DESCRIPTION_BYTES)?.first_chunk()?);
    let field = |from: u32, bits: u32| u32::from(description) >> from & ((1 << bits) - 1);
    let (bits, shift, length) = (field(0, 6), field(6, 5), field(11, 3) as usize);
    let (steps, sparse) = (field(14, 1) == 1, field(15, 1) == 1);
    if bits + shift > u32::BITS || length > CELL_BYTES {
        return None;
    }
    let folded = u32::from_le_bytes(*input.first_chunk()?) & ((1u64 << (8 * length)) - 1) as u32;
    let scale = Scale { lowest: (folded >> 1) as i32 ^ -((folded & 1) as i32), shift, bits };
    input = &input[length..];
    let first = i32::from_le_bytes(*input.first_chunk()?);
    input = &input[usize::from(steps) * CELL_BYTES..];

    let bitmap = input;
    let mut count = rows;
    if sparse {
        let bits = input.split_off(..rows.div_ceil(8))?;
        count = bits.iter().map(|byte| byte.count_ones() as usize).sum();
    }
    let rest = input.get(scale.bytes(count)..).filter(|rest| rest.len() >= SLACK_BYTES)?;
    let values = if sparse { &mut spare[..count.div_ceil(GROUP)] } else { &mut *cells };
    planes::unpack(simd, input, count, scale, values);
    if sparse {
        restore_zeros(simd, spare.as_flattened(), bitmap, cells);
    }
    if steps {
        add_steps(simd, first, cells);
    }
    Some(rest)
}

#[inline(always)]
fn restore_zeros<S: Simd>(simd: S, kept: &[i32], bitmap: &[u8], values: &mut [Group]) {
    let mut count = 0;
    for (group, bits) in values.iter_mut().zip(bitmap.as_chunks().0) {
        let bits = u16::from_le_bytes(*bits);
        let present = mask32x16::from_bitmask(simd, bits.into());
        i32x16::from_slice(simd, &kept[count..][..GROUP]).expand(present).store_array(group);
        count += bits.count_ones() as usize;
    }
}

#[inline(always)]
fn add_steps<S: Simd>(simd: S, first: i32, cells: &mut [Group]) {
    let (zeros, mut before) = (i32x16::splat(simd, 0), i32x16::splat(simd, first));
    for group in cells {
        let mut sums = i32x16::load_array_ref(simd, group);
        sums += zeros.slide::<{ GROUP - 1 }>(sums);
        sums += zeros.slide::<{ GROUP - 2 }>(sums);
        sums += zeros.slide::<{ GROUP - 4 }>(sums);
        sums += zeros.slide::<{ GROUP - 8 }>(sums);
        (sums + before).store_array(group);
        before += sums[GROUP - 1];
    }
}
