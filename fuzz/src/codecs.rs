//! The codecs, on payloads that no encoder made and on records of any shape.

use humpyard_client::codec::{Codec, Decoder, Encoder};
use humpyard_proto::limits::MAX_RAW_BLOCK_BYTES;

/// The input is `codec:u8 decoded-length:u24 payload`.
pub fn check_decode(input: &[u8]) {
    let Some((&[codec, l0, l1, l2], payload)) = input.split_first_chunk() else { return };
    let raw_bytes = u32::from_le_bytes([l0, l1, l2, 0]) as usize % (MAX_RAW_BLOCK_BYTES + 1);
    let mut decoder = Decoder::default();
    let [first, second] = [0x00, 0xff].map(|stale| {
        let mut raw = vec![stale; raw_bytes];
        decoder.decode(codec, payload, &mut raw).ok().map(|()| raw)
    });
    assert!(first == second, "the outcome depends on what the buffers held before");
}

pub fn decode_seeds() -> Vec<Vec<u8>> {
    let seed = |input: Vec<u8>| {
        let (codec, [_, raw]) = blocks_of(&input).expect("a seed has a head");
        let mut encoder = Encoder::new(codec).expect("an encoder");
        let (number, payload) = encoder.encode(&raw);
        [&[number], &raw.len().to_le_bytes()[..3], payload].concat()
    };
    round_trip_seeds().into_iter().map(seed).collect()
}

/// The input is `codec:u8 fields:u8 longest-variable-part:u8 bytes`.
pub fn check_round_trip(input: &[u8]) {
    let Some((codec, blocks)) = blocks_of(input) else { return };
    let (mut encoder, mut decoder) = (Encoder::new(codec).expect("an encoder"), Decoder::default());
    for raw in blocks {
        let (number, payload) = encoder.encode(&raw);
        assert!(payload.len() <= raw.len());
        let mut decoded = vec![0xaa; raw.len()];
        decoder.decode(number, payload, &mut decoded).expect("an encoder's payload decodes");
        assert!(decoded == raw, "codec {number} changed the bytes");
    }
}

/// The input's bytes as they are, and cut into rows, which few mutations would leave whole.
fn blocks_of(input: &[u8]) -> Option<(Codec, [Vec<u8>; 2])> {
    let (&[codec, fields, longest], bytes) = input.split_first_chunk()?;
    let codecs = [Codec::None, Codec::Lz4, Codec::Zstd, Codec::Rows { fields: fields.into() }];
    let fixed = 8 * (usize::from(fields).div_ceil(64) + usize::from(fields));
    let (mut rows, mut rest) = (Vec::new(), bytes);
    while let Some(&variable) = rest.split_off_first()
        && let Some(row) = rest.split_off(..fixed + usize::from(variable.min(longest) & !7))
    {
        rows.extend((row.len() as u32).to_le_bytes());
        rows.extend(row);
    }
    Some((codecs[usize::from(codec) % codecs.len()], [bytes.to_vec(), rows]))
}

pub fn round_trip_seeds() -> Vec<Vec<u8>> {
    let seed = |codec: u8, variable: u8| {
        let row = |n: i64| {
            let fixed = [0, 1000 + n, 3 - n].map(i64::to_le_bytes).concat();
            [vec![variable], fixed, vec![b'x'; variable.into()]].concat()
        };
        [codec, 2, variable].into_iter().chain((0..70).flat_map(row)).collect()
    };
    (0..4).flat_map(|codec| [seed(codec, 0), seed(codec, 8)]).collect()
}
