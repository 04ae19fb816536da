//! Fuzz targets: functions that take any bytes, and panic if a parser breaks a promise.
//! `make fuzz` drives them with libFuzzer, and `make test` with seeded random inputs.

mod allocations;
mod blocks;
mod codecs;
mod slot_file;
mod text;

use humpyard_proto::limits::MAX_FRAME_BYTES;

/// The two bytes of an empty run in a manifest become 72, in a vector that doubles.
const ALLOCATION_PER_INPUT_BYTE: usize = 72;

pub struct Target {
    pub name: &'static str,
    /// Valid inputs, for mutation to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    check: fn(&[u8]),
}

pub const TARGETS: [Target; 5] = [
    Target { name: "blocks", seeds: blocks::seeds, check: blocks::check },
    Target { name: "decode", seeds: codecs::decode_seeds, check: codecs::check_decode },
    Target { name: "round-trip", seeds: codecs::round_trip_seeds, check: codecs::check_round_trip },
    Target { name: "slot-file", seeds: slot_file::seeds, check: slot_file::check },
    Target { name: "text", seeds: text::seeds, check: text::check },
];

impl Target {
    /// Also panics if an allocation is out of proportion to the input.
    pub fn run(&self, input: &[u8]) {
        let largest = allocations::largest_during(|| (self.check)(input));
        let limit = MAX_FRAME_BYTES + ALLOCATION_PER_INPUT_BYTE * input.len();
        assert!(largest <= limit, "{} bytes of input allocated {largest}", input.len());
    }
}

#[cfg(test)]
mod tests;
