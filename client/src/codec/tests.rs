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
    /// Rows whose lanes each have their own offset, width and pattern.
    fn rows()(fields in prop_oneof![4 => 0..12u32, 1 => 63..67u32], longest in prop_oneof![Just(0), 0..40usize])(
        fields in Just(fields),
        lanes in vec((prop_oneof![Just(0), any::<u32>()], 0..=32u32, 0..6u8), 2 * (fields.div_ceil(64) + fields) as usize),
        rows in vec((any::<u64>(), vec(word(), 0..=longest)), 0..140),
    ) -> (u32, Vec<u8>) {
        let mut above = vec![0u32; lanes.len()];
        let row = |(seed, variable): &(u64, Vec<u64>)| {
            for ((n, &(base, bits, pattern)), above) in (0..).zip(&lanes).zip(&mut above) {
                let (spread, is_rare) = ((seed.rotate_left(n) % (1 << bits)) as u32, seed % 5 == 0);
                *above = match pattern {
                    0 => base.wrapping_add(spread) << (n % 32),
                    1 => above.wrapping_add(spread),
                    2 if !is_rare => *above,
                    3 if !is_rare => 0,
                    _ => base.wrapping_add(spread),
                };
            }
            record(&above, &variable.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
        };
        (fields, rows.iter().flat_map(row).collect())
    }
}

/// Of any length before its padding, and often one that has come before.
fn word() -> impl Strategy<Value = u64> {
    (prop_oneof![0..4u32, any::<u32>()], 0..64u32)
        .prop_map(|(seed, cut)| (u64::from(noise(seed)) * 0x1_0000_0001) >> (cut / 8 * 8))
}

/// Each set of vector instructions that this processor has.
fn levels() -> Vec<Level> {
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let lesser = [
        best.as_avx2().map(Level::Avx2),
        best.as_sse4_2().map(Level::Sse4_2),
        best.as_sse2().map(Level::Sse2),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let lesser = [None];
    lesser.into_iter().flatten().chain([best]).collect()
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
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn rows_round_trip_through_reused_buffers_on_every_processor(blocks in vec(rows(), 1..4)) {
        let mut codecs: Vec<_> =
            levels().into_iter().map(|level| (rows::Encoder::new(level), rows::Decoder::new(level))).collect();
        for (fields, raw) in blocks {
            let mut payloads = Vec::new();
            for (encoder, decoder) in &mut codecs {
                let payload = encoder.encode(&raw, fields);
                prop_assert_eq!(payload.is_some(), crate::records::count(&raw).unwrap() >= 2);
                if let Some(payload) = payload {
                    let mut decoded = vec![0xAA; raw.len()];
                    decoder.decode(payload, &mut decoded).unwrap();
                    prop_assert_eq!(&decoded, &raw);
                    payloads.push(payload.to_vec());
                }
            }
            prop_assert!(payloads.iter().all(|payload| *payload == payloads[0]));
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
            prop_assert!(decoder.rows.buffer_bytes() <= 2 * decoded.len() + payload.len() + (400 << 10));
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

/// The bits that each row takes, when its one field is `value` and it ends in `variable`.
fn bits_per_row(value: impl Fn(u32) -> u32, variable: impl Fn(u32) -> Vec<u8>) -> usize {
    let raw: Vec<u8> = (0..800).flat_map(|n| record(&[0, 0, value(n), 0], &variable(n))).collect();
    let (number, bytes) = round_trip(Codec::Rows { fields: 1 }, &raw);
    assert_eq!(number, ROWS);
    bytes * 8 / 800
}

#[test]
fn sorted_keys_nulls_repeats_and_round_numbers_take_only_the_bits_that_vary() {
    let fixed = |value: fn(u32) -> u32| bits_per_row(value, |_| Vec::new());
    assert_eq!(fixed(|n| n * 1000 + noise(n) % 4), 4);
    assert_eq!(fixed(|n| if n % 8 == 0 { 0 } else { 2_450_000 + noise(n) % 256 }), 8);
    assert_eq!(fixed(|n| noise(n / 8)), 5);
    assert_eq!(fixed(|n| (noise(n) % 8) << 20), 3);
}

#[test]
fn a_repeated_word_takes_a_byte_and_long_text_goes_to_lz4() {
    let modes = [b"AIR\0\0\0\0\0", b"REG AIR\0", b"TRUCK\0\0\0"];
    assert_eq!(bits_per_row(|_| 0, |n| modes[noise(n) as usize % 3].to_vec()), 8);
    let text: Vec<u8> = (0..2000).map(|n| noise(n) as u8).collect();
    assert!(bits_per_row(|_| 0, |n| text[noise(n) as usize % 1900..][..96].to_vec()) < 96 * 2);
}

#[test]
fn compression_rests_while_it_does_not_pay_and_then_returns() {
    let mut encoder = Encoder::new(Codec::Lz4).unwrap();
    let random: Vec<u8> = (0..500).flat_map(|n| noise(n).to_le_bytes()).collect();
    assert!((0..100).all(|_| encoder.encode(&random).0 == PLAIN));
    let numbers: Vec<u8> = (0..40).map(|_| encoder.encode(&[0; 2000]).0).collect();
    assert!(numbers.is_sorted() && numbers[0] == PLAIN && numbers[31] == LZ4, "{numbers:?}");
}
