use humpyard_testing::{assert_unchanged, golden};

use super::*;

const ROWS_OF_THREE: Codec = Codec::Rows { fields: 3 };
const ROW_COUNT: usize = 21;
/// The length, the null bitmap and three fields.
const LANES: usize = 9;

/// Lanes that are zero, constant, narrow, negative and full-width, then `variable(n)` bytes.
fn rows(variable: fn(usize) -> usize) -> Vec<u8> {
    let row = |n: usize| {
        let wide = u64::from((n as u32).wrapping_mul(0x9e37_79b9)) | 7 << 32;
        let fixed = [0, 1000 + n as u64, (n as i64 - 10) as u64, wide].map(u64::to_le_bytes);
        let body = [fixed.as_flattened(), &b"humpyard"[..variable(n)]].concat();
        [&(body.len() as u32).to_le_bytes()[..], &body].concat()
    };
    (0..ROW_COUNT).flat_map(row).collect()
}

fn fixed_rows() -> Vec<u8> {
    rows(|_| 0)
}

fn variable_rows() -> Vec<u8> {
    rows(|n| n % 2 * 8)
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
        ("rows-fixed.bin", ROWS_OF_THREE, ROWS, fixed_rows()),
        ("rows-variable.bin", ROWS_OF_THREE, ROWS, variable_rows()),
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
    assert_unchanged("rows-fixed.bin", &written(ROWS_OF_THREE, &fixed_rows()));

    let before_lz4 = |bytes: &[u8]| {
        let matrix = &mut [0; ROW_COUNT * LANES * lanes::CELL_BYTES];
        let lz4 = lanes::unpack(&bytes[1 + rows::HEAD_BYTES..], LANES, matrix).unwrap();
        bytes[..bytes.len() - lz4.len()].to_vec()
    };
    let fresh = written(ROWS_OF_THREE, &variable_rows());
    assert_eq!(before_lz4(&golden("rows-variable.bin", &fresh)), before_lz4(&fresh));
}

#[test]
fn a_later_codec_is_refused_by_its_number() {
    let refusal = Decoder::default().decode(ROWS + 1, &[], &mut []).unwrap_err();
    assert_eq!(refusal.to_string(), "a block uses codec 4, which this client does not know");
}
