use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn record(cells: &[u32], variable: &[u8]) -> Vec<u8> {
    let length = (cells.len() * 4 + variable.len()) as u32;
    let fixed = std::iter::once(&length).chain(cells).flat_map(|cell| cell.to_le_bytes());
    fixed.chain(variable.iter().copied()).collect()
}

prop_compose! {
    /// Rows whose lanes each have their own offset and width, from none to all 32 bits.
    fn rows()(fields in prop_oneof![0..8u32, 63..67u32], longest in prop_oneof![Just(0), 0..40usize])(
        fields in Just(fields),
        lanes in vec((prop_oneof![Just(0), any::<u32>()], 0..=32u32), 2 * (fields.div_ceil(64) + fields) as usize),
        rows in vec((any::<u64>(), vec(0..4u8, 0..=longest)), 0..70),
    ) -> (u32, Vec<u8>) {
        let row = |(seed, variable): &(u64, Vec<u8>)| {
            let cell = |(n, (base, bits)): (u32, &(u32, u32))| {
                base.wrapping_add((seed.rotate_left(n) % (1 << bits)) as u32)
            };
            record(&(0..).zip(&lanes).map(cell).collect::<Vec<_>>(), variable)
        };
        (fields, rows.iter().flat_map(row).collect())
    }
}

fn any_codec() -> impl Strategy<Value = Codec> {
    let fields = prop_oneof![0..10u32, any::<u32>()];
    prop_oneof![
        Just(Codec::None),
        Just(Codec::Lz4),
        Just(Codec::Zstd),
        fields.prop_map(|fields| Codec::Rows { fields })
    ]
}

/// Returns the codec number that was chosen, and the size of the payload.
fn round_trip(codec: Codec, raw: &[u8]) -> (u8, usize) {
    let mut encoder = Encoder::new(codec).unwrap();
    let (number, payload) = encoder.encode(raw);
    let mut decoded = vec![0xAA; raw.len()];
    Decoder::default().decode(number, payload, &mut decoded).unwrap();
    assert_eq!(decoded, raw);
    assert!(payload.len() <= raw.len());
    (number, payload.len())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn rows_round_trip_through_reused_buffers(blocks in vec(rows(), 1..4)) {
        let (mut encoder, mut scratch) = (rows::Encoder::default(), Scratch::default());
        for (fields, raw) in blocks {
            let payload = encoder.encode(&raw, fields);
            prop_assert_eq!(payload.is_some(), crate::records::count(&raw).unwrap() >= 3);
            if let Some(payload) = payload {
                let mut decoded = vec![0xAA; raw.len()];
                rows::decode(payload, &mut decoded, &mut scratch).unwrap();
                prop_assert_eq!(decoded, raw);
            }
        }
    }

    #[test]
    fn every_codec_keeps_any_bytes(
        codec in any_codec(),
        raw in prop_oneof![vec(any::<u8>(), 0..300), vec(0..2u8, 0..300), rows().prop_map(|(_, raw)| raw)],
    ) {
        round_trip(codec, &raw);
    }

    #[test]
    fn damaged_payloads_never_panic_or_allocate_beyond_the_block(
        (fields, raw) in rows(),
        other in any_codec(),
        damage in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
        claimed_bytes in prop_oneof![Just(None), (0..5000usize).prop_map(Some)],
    ) {
        for codec in [Codec::Rows { fields }, other] {
            let mut encoder = Encoder::new(codec).unwrap();
            let (number, payload) = encoder.encode(&raw);
            let mut payload = [payload, &[0]].concat();
            for (index, byte) in &damage {
                // The first bytes are the counts and widths that the rest is read by.
                let reach = if byte % 2 == 0 { payload.len() } else { payload.len().min(8) };
                payload[index.index(reach)] = *byte;
            }
            payload.pop();
            let (mut decoder, mut decoded) = (Decoder::default(), vec![0; claimed_bytes.unwrap_or(raw.len())]);
            decoder.decode(number, &payload, &mut decoded).ok();
            prop_assert!(decoder.rows.0.len() <= decoded.len().next_multiple_of(16 << 10));
        }
    }

    #[test]
    fn cut_payloads_are_errors((fields, raw) in rows(), other in any_codec(), cut in any::<prop::sample::Index>()) {
        for codec in [Codec::Rows { fields }, other].into_iter().filter(|_| !raw.is_empty()) {
            let mut encoder = Encoder::new(codec).unwrap();
            let (number, payload) = encoder.encode(&raw);
            let payload = &payload[..cut.index(payload.len())];
            prop_assert!(Decoder::default().decode(number, payload, &mut raw.clone()).is_err());
        }
    }

    #[test]
    fn arbitrary_payloads_never_panic(number in 0..5u8, payload in vec(0..40u8, 0..200), bytes in 0..3000usize) {
        let outcome = Decoder::default().decode(number, &payload, &mut vec![0; bytes]);
        prop_assert!(number <= ROWS || outcome.is_err());
    }
}

fn noise(n: u32) -> u32 {
    twox_hash::XxHash3_64::oneshot(&n.to_le_bytes()) as u32
}

#[test]
fn numeric_rows_beat_lz4() {
    let signed = |n| ((noise(n) % 200) as i64 - 100) as u64;
    let row =
        |n| record(&[0, 0, 1_000_000 + n, 0, signed(n) as u32, (signed(n) >> 32) as u32], &[]);
    let raw: Vec<u8> = (0..1000).flat_map(row).collect();
    let (number, bytes) = round_trip(Codec::Rows { fields: 2 }, &raw);
    assert_eq!(number, ROWS);
    assert!(bytes * 2 < round_trip(Codec::Lz4, &raw).1);
}

#[test]
fn rows_fall_back_where_packing_would_not_pay() {
    let rows = |cell: fn(u32, u32) -> u32| -> Vec<u8> {
        (0..100)
            .flat_map(|row| record(&(0..40).map(|lane| cell(row, lane)).collect::<Vec<_>>(), &[]))
            .collect()
    };
    let codec = Codec::Rows { fields: 19 };
    assert_eq!(round_trip(codec, &rows(|row, lane| noise(row % 3 * 40 + lane))).0, LZ4);
    assert_eq!(round_trip(codec, &record(&[7; 4], &[]).repeat(50)).0, LZ4);
    assert_eq!(
        round_trip(codec, &(0..99).flat_map(|n| noise(n).to_le_bytes()).collect::<Vec<_>>()).0,
        PLAIN
    );
}
