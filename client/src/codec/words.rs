//! Packs the variable parts of rows, which Spark pads to whole eight-byte words.
//!
//! A word that was seen lately takes one byte, its place in a table that both sides keep. Any other
//! takes one byte and those of its own that are not padding. That suits the short, repeated strings
//! of most tables, at a fraction of what LZ4 costs.

pub const WORD_BYTES: usize = 8;
/// Tokens below this are places. The eight others say how long a new word is.
const PLACES: u8 = 248;

type Table = [u64; 256];

fn place(word: u64) -> u8 {
    (((word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * u64::from(PLACES)) >> 32) as u8
}

/// The room that [`pack`] needs.
pub fn bound(bytes: usize) -> usize {
    bytes + bytes / WORD_BYTES
}

/// Returns the bytes written.
#[inline(always)]
pub fn pack(words: &[[u8; WORD_BYTES]], output: &mut [u8]) -> usize {
    let (tokens, news) = output.split_at_mut(words.len());
    let (mut table, mut end): (Table, _) = ([0; 256], 0);
    for (bytes, token) in words.iter().zip(tokens) {
        let word = u64::from_le_bytes(*bytes);
        let place = place(word);
        let is_known = std::mem::replace(&mut table[usize::from(place)], word) == word;
        let last_byte = (word | 1).ilog2() as u8 / 8;
        *token = std::hint::select_unpredictable(is_known, place, PLACES + last_byte);
        news[end..][..WORD_BYTES].copy_from_slice(bytes);
        end += std::hint::select_unpredictable(is_known, 0, usize::from(last_byte) + 1);
    }
    words.len() + end
}

/// Fills `words` and returns the bytes read. `input` must go on for a word after them.
#[inline(always)]
pub fn unpack(input: &[u8], words: &mut [[u8; WORD_BYTES]]) -> Option<usize> {
    let (tokens, news) = input.split_at_checked(words.len())?;
    let (mut table, mut end): (Table, _) = ([0; 256], 0);
    for (bytes, &token) in words.iter_mut().zip(tokens) {
        let length = usize::from(token.saturating_sub(PLACES - 1));
        let new = u64::from_le_bytes(*news.get(end..)?.first_chunk()?) & MASKS[length];
        // The table's last eight places are never read back, so a known word's zero goes there.
        let is_known = token < PLACES;
        let word = std::hint::select_unpredictable(is_known, table[usize::from(token)], new);
        table[usize::from(std::hint::select_unpredictable(is_known, PLACES, place(new)))] = new;
        *bytes = word.to_le_bytes();
        end += length;
    }
    Some(words.len() + end)
}

/// By a number of bytes, the bits that they take.
const MASKS: [u64; WORD_BYTES + 1] = {
    let (mut masks, mut bytes) = ([0; WORD_BYTES + 1], 1);
    while bytes <= WORD_BYTES {
        masks[bytes] = u64::MAX >> (8 * (WORD_BYTES - bytes));
        bytes += 1;
    }
    masks
};
