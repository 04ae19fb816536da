//! A decoded block: records, each a little-endian `u32` length and that many bytes.

pub const PREFIX_BYTES: usize = 4;

/// Splits the first record, with its length, from the rest.
pub fn split_first(raw: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = u32::from_le_bytes(*raw.first_chunk()?) as usize;
    raw.split_at_checked(PREFIX_BYTES + length)
}

/// The size of each record with its length, if `raw` is records of one size. It is faster than a
/// walk, in which each length says where the next one is.
pub fn common_size(raw: &[u8]) -> Option<usize> {
    let (prefix, size) = (raw.first_chunk::<PREFIX_BYTES>(), split_first(raw)?.0.len());
    raw.chunks(size)
        .all(|record| record.len() == size && record.first_chunk() == prefix)
        .then_some(size)
}

/// Copies `length` bytes, and any that follow them which makes the copy one of a fixed size.
#[inline(always)]
pub fn copy_loosely(source: &[u8], length: usize, target: &mut [u8]) {
    #[inline(always)]
    fn fixed<const N: usize>(source: &[u8], length: usize, target: &mut [u8]) -> bool {
        let chunks =
            source.first_chunk::<N>().zip(target.first_chunk_mut()).filter(|_| length <= N);
        chunks.map(|(source, target)| *target = *source).is_some()
    }
    if !(fixed::<64>(source, length, target)
        || fixed::<128>(source, length, target)
        || fixed::<256>(source, length, target))
    {
        target[..length].copy_from_slice(&source[..length]);
    }
}

/// The number of records, or `None` if `raw` is anything but whole records.
pub fn count(mut raw: &[u8]) -> Option<usize> {
    if let Some(size) = common_size(raw) {
        return Some(raw.len() / size);
    }
    let mut count = 0;
    while !raw.is_empty() {
        raw = split_first(raw)?.1;
        count += 1;
    }
    Some(count)
}
