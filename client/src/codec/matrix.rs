//! Turns a matrix of 32-bit cells from lines into columns, or *lanes*, and back, in square tiles.

use fearless_simd::prelude::*;
use fearless_simd::{i32x16, u8x64};

use super::planes::{GROUP, Group};

pub const CELL_BYTES: usize = 4;
const TILE_LINE_BYTES: usize = GROUP * CELL_BYTES;

type Tile<S> = [i32x16<S>; GROUP];

const _: () = assert!(cfg!(target_endian = "little"), "cells are loaded as they lie in memory");

#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: usize,
    pub lanes: usize,
}

impl Shape {
    pub fn line_bytes(&self) -> usize {
        self.lanes * CELL_BYTES
    }

    pub fn bytes(&self) -> usize {
        self.rows * self.line_bytes()
    }

    /// The groups that hold one lane.
    pub fn groups(&self) -> usize {
        self.rows.div_ceil(GROUP)
    }

    /// The groups from one lane to the next. It is odd, so lanes fall into different cache sets.
    pub fn stride(&self) -> usize {
        self.groups() | 1
    }

    /// The first lane of each tile. The last tile overlaps its neighbour rather than the next line.
    fn tiles(&self) -> impl Iterator<Item = usize> + use<> {
        let last = self.lanes.saturating_sub(GROUP);
        (0..self.lanes).step_by(GROUP).map(move |lane| lane.min(last))
    }
}

/// Fills each lane up to a whole group with zeros.
#[inline(always)]
pub fn to_lanes<S: Simd>(simd: S, matrix: &[u8], shape: Shape, lanes: &mut [Group]) {
    let (line, stride, width) = (shape.line_bytes(), shape.stride(), shape.lanes.min(GROUP));
    for group in 0..shape.groups() {
        let lines = &matrix[group * GROUP * line..];
        for first in shape.tiles() {
            let tile = transpose(each(
                #[inline(always)]
                |row| {
                    let rest = lines.get(row * line + first * CELL_BYTES..).unwrap_or_default();
                    match rest.first_chunk() {
                        Some(bytes) => u8x64::load_array_ref(simd, bytes).bitcast(),
                        None if rest.is_empty() => i32x16::splat(simd, 0),
                        None => u8x64::load_array(simd, padded(rest)).bitcast(),
                    }
                },
            ));
            let lanes = &mut lanes[first * stride + group..];
            each(
                #[inline(always)]
                |lane| {
                    if lane < width {
                        tile[lane].store_array(&mut lanes[lane * stride]);
                    }
                },
            );
        }
    }
}

#[cold]
fn padded(rest: &[u8]) -> [u8; TILE_LINE_BYTES] {
    let mut bytes = [0; TILE_LINE_BYTES];
    bytes[..rest.len()].copy_from_slice(rest);
    bytes
}

/// A line that is narrower than a tile spills into the next lines, which are written after it.
#[inline(always)]
pub fn to_lines<S: Simd>(simd: S, lanes: &[Group], shape: Shape, matrix: &mut [u8]) {
    let (line, stride, width) = (shape.line_bytes(), shape.stride(), shape.lanes.min(GROUP));
    for group in 0..shape.groups() {
        let lines = &mut matrix[group * GROUP * line..];
        for first in shape.tiles() {
            let lanes = &lanes[first * stride + group..];
            let tile = transpose(each(
                #[inline(always)]
                |lane| i32x16::load_array_ref(simd, &lanes[lane.min(width - 1) * stride]),
            ));
            each(
                #[inline(always)]
                |row| {
                    let rest = lines.get_mut(row * line + first * CELL_BYTES..).unwrap_or_default();
                    if let Some(bytes) = rest.first_chunk_mut() {
                        tile[row].to_bytes().store_array(bytes);
                    } else if !rest.is_empty() {
                        cut(*tile[row].to_bytes(), rest);
                    }
                },
            );
        }
    }
}

#[cold]
fn cut(bytes: [u8; TILE_LINE_BYTES], rest: &mut [u8]) {
    rest.copy_from_slice(&bytes[..rest.len()]);
}

#[inline(always)]
fn transpose<S: Simd>(tile: Tile<S>) -> Tile<S> {
    shuffle(shuffle(shuffle(shuffle(tile))))
}

/// Moves one bit of each cell's row number into its column number.
#[inline(always)]
fn shuffle<S: Simd>(tile: Tile<S>) -> Tile<S> {
    each(
        #[inline(always)]
        |n| {
            let (upper, lower) = (tile[n / 2], tile[n / 2 + GROUP / 2]);
            if n % 2 == 0 { upper.zip_low(lower) } else { upper.zip_high(lower) }
        },
    )
}

/// Written out, because a loop would keep a tile in memory and not in registers.
#[inline(always)]
#[rustfmt::skip]
fn each<T>(mut f: impl FnMut(usize) -> T) -> [T; GROUP] {
    [f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)]
}
