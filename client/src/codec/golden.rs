use humpyard_testing::{assert_unchanged, golden};

use super::*;

const ROWS_OF_FIVE: Codec = Codec::Rows { fields: 5 };

/// Lanes that are zero, constant, rising, negative, full-width, sparse, shifted and repeating, and
/// then `variable(n)`.
fn rows(variable: fn(u32) -> Vec<u8>) -> Vec<u8> {
    let row = |n: u32| {
        let wide = |n: u32| u64::from(n.wrapping_mul(0x9e37_79b9));
        let sparse = if n.is_multiple_of(5) { (9000 + u64::from(n)) << 4 } else { 0 };
        let (rising, negative) = (1000 + 7 * u64::from(n), (i64::from(n % 21) - 10) as u64);
        let fixed = [0, rising, negative, wide(n * n) | 7 << 32, sparse, wide(n / 9)];
        let body = [fixed.map(u64::to_le_bytes).as_flattened(), &variable(n)].concat();
        [&(body.len() as u32).to_le_bytes()[..], &body].concat()
    };
    (0..69).flat_map(row).collect()
}

fn fixed_rows() -> Vec<u8> {
    rows(|_| Vec::new())
}

fn variable_rows() -> Vec<u8> {
    rows(|n| [&b""[..], b"humpyard", b"hump\0\0\0\0"][n as usize % 3].to_vec())
}

/// Each row repeats most of the one before, though not on the bounds of words.
fn text_rows() -> Vec<u8> {
    rows(|n| (n * 39..n * 39 + 120).map(|at| (at % 997 * (at % 997) % 251) as u8).collect())
}

/// The codec's number, and then the payload.
fn written(codec: Codec, raw: &[u8]) -> Vec<u8> {
    let mut encoder = Encoder::new(codec).unwrap();
    let (number, payload) = encoder.encode(raw);
    [&[number], payload].concat()
}

#[test]
fn every_payload_reads_back() {
    for (name, codec, number, raw) in [
        ("plain.bin", Codec::None, PLAIN, variable_rows()),
        ("lz4.bin", Codec::Lz4, LZ4, variable_rows()),
        ("zstd.bin", Codec::Zstd, ZSTD, variable_rows()),
        ("rows-fixed.bin", ROWS_OF_FIVE, ROWS, fixed_rows()),
        ("rows-variable.bin", ROWS_OF_FIVE, ROWS, variable_rows()),
        ("rows-text.bin", ROWS_OF_FIVE, ROWS, text_rows()),
    ] {
        let stored = golden(name, &written(codec, &raw));
        assert_eq!(stored[0], number, "{name}");
        let mut decoded = vec![0; raw.len()];
        Decoder::default().decode(stored[0], &stored[1..], &mut decoded).unwrap();
        assert_eq!(decoded, raw, "{name}");
    }
}

#[test]
fn the_encoder_produces_the_payloads_but_for_what_a_library_compresses() {
    assert_unchanged("plain.bin", &written(Codec::None, &variable_rows()));
    assert_unchanged("rows-fixed.bin", &written(ROWS_OF_FIVE, &fixed_rows()));
    assert_unchanged("rows-variable.bin", &written(ROWS_OF_FIVE, &variable_rows()));

    let fresh = written(ROWS_OF_FIVE, &text_rows());
    let variable: Vec<u8> =
        text_rows().chunks(52 + 120).flat_map(|row| row[52..].to_vec()).collect();
    let before_lz4 = fresh.strip_suffix(compress_lz4(&variable, &mut Scratch::default())).unwrap();
    assert!(golden("rows-text.bin", &fresh).starts_with(before_lz4));
}

#[test]
fn a_later_codec_is_refused_by_its_number() {
    let refusal = Decoder::default().decode(ROWS + 1, &[], &mut []).unwrap_err();
    assert_eq!(refusal.to_string(), "a block uses codec 4, which this client does not know");
}
