//! Stores cells of a given width as *planes*: one for each whole byte of the width, and one for each
//! bit that is left. Every plane is made and read with vector instructions, whatever the width.

use fearless_simd::prelude::*;
use fearless_simd::{i32x16, mask32x16};

/// The cells that one vector holds.
pub const GROUP: usize = 16;
/// How far past its end a plane may be written or read.
pub const SLACK_BYTES: usize = GROUP;

pub type Group = [i32; GROUP];

/// A cell is its stored value, shifted left, plus `lowest`.
#[derive(Clone, Copy)]
pub struct Scale {
    pub lowest: i32,
    pub shift: u32,
    pub bits: u32,
}

impl Scale {
    /// The narrowest scale for cells from `lowest` to `highest` that end in `shift` zero bits.
    pub fn of(lowest: i32, highest: i32, shift: u32) -> Self {
        let range = highest.wrapping_sub(lowest) as u32 >> shift;
        Self { lowest, shift, bits: u32::BITS - range.leading_zeros() }
    }

    pub fn bytes(&self, cells: usize) -> usize {
        self.bits as usize / 8 * cells + self.bits as usize % 8 * cells.div_ceil(8)
    }
}

/// Stores the first `count` cells of `groups`, which has no group to spare.
#[inline(always)]
pub fn pack<S: Simd>(simd: S, groups: &[Group], count: usize, scale: Scale, output: &mut [u8]) {
    let bit_planes = scale.bits as usize / 8 * count;
    // The last group may spill into the start of the next plane, so it goes first.
    for (index, group) in groups.iter().enumerate().rev() {
        let mut values = (i32x16::load_array_ref(simd, group) - scale.lowest) >> scale.shift;
        let mut at = index * GROUP;
        for _ in 0..scale.bits / 8 {
            for (byte, value) in output[at..at + GROUP].iter_mut().zip(*values) {
                *byte = value as u8;
            }
            (values, at) = (values >> 8, at + count);
        }
        at = bit_planes + index * GROUP / 8;
        for _ in 0..scale.bits % 8 {
            let bits = (values & 1).simd_ne(0).to_bitmask() as u16;
            output[at..at + GROUP / 8].copy_from_slice(&bits.to_le_bytes());
            (values, at) = (values >> 1, at + count.div_ceil(8));
        }
    }
}

/// Fills the first `count` cells of `groups`. The rest of the last group gets any values.
#[inline(always)]
pub fn unpack<S: Simd>(simd: S, input: &[u8], count: usize, scale: Scale, groups: &mut [Group]) {
    let bit_planes = scale.bits as usize / 8 * count;
    for (index, group) in groups.iter_mut().enumerate() {
        let mut values = i32x16::splat(simd, 0);
        for plane in (0..scale.bits as usize % 8).rev() {
            let at = bit_planes + plane * count.div_ceil(8) + index * GROUP / 8;
            let bits = input[at..at + GROUP / 8].as_chunks().0[0];
            let set = mask32x16::from_bitmask(simd, u16::from_le_bytes(bits).into());
            values = set.select(values + values + 1, values + values);
        }
        for plane in (0..scale.bits as usize / 8).rev() {
            let at = plane * count + index * GROUP;
            let bytes = &input[at..at + GROUP];
            values = values << 8
                | i32x16::from_fn(
                    simd,
                    #[inline(always)]
                    |n| bytes[n].into(),
                );
        }
        ((values << scale.shift) + scale.lowest).store_array(group);
    }
}
