//! A decoded block: records, each a little-endian `u32` length and that many bytes.

pub const PREFIX_BYTES: usize = 4;

/// Splits the first record, with its length, from the rest.
pub fn split_first(raw: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = u32::from_le_bytes(*raw.first_chunk()?) as usize;
    raw.split_at_checked(PREFIX_BYTES + length)
}

/// The number of records, or `None` if `raw` is anything but whole records.
pub fn count(mut raw: &[u8]) -> Option<usize> {
    let mut count = 0;
    while !raw.is_empty() {
        raw = split_first(raw)?.1;
        count += 1;
    }
    Some(count)
}
