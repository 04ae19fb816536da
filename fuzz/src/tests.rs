use humpyard_proto::SlotKey;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

/// Where to edit, how many bytes to take out, and what to put in.
fn edits() -> impl Strategy<Value = Vec<(Index, usize, Vec<u8>)>> {
    let byte = || prop_oneof![any::<u8>(), Just(0), Just(u8::MAX)];
    let overwrite = (any::<Index>(), byte()).prop_map(|(at, byte)| (at, 1, vec![byte]));
    let splice = (any::<Index>(), 0..5usize, vec(byte(), 0..5));
    vec(prop_oneof![4 => overwrite, 1 => splice], 0..4)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_target_takes_arbitrary_bytes(input in vec(any::<u8>(), 0..300)) {
        TARGETS.iter().for_each(|target| target.run(&input));
    }

    #[test]
    fn every_target_takes_mutated_valid_inputs(seed in any::<Index>(), edits in edits()) {
        for target in TARGETS {
            let mut input = seed.get(&(target.seeds)()).clone();
            for (at, removed, inserted) in &edits {
                let start = at.index(input.len() + 1);
                input.splice(start..input.len().min(start + removed), inserted.iter().copied());
            }
            target.run(&input);
        }
    }
}

#[test]
fn seeds_reach_every_codec_and_every_block_of_a_file() {
    let mut codecs: Vec<u8> = codecs::decode_seeds().iter().map(|seed| seed[0]).collect();
    codecs.dedup();
    assert_eq!(codecs, [0, 1, 2, 3]);
    let (file, everything) = (slot_file::file_of(&[300, 3]), [0, 9, 0, 9, u32::MAX, 0, 0]);
    assert_eq!(slot_file::read(file, SlotKey::new(1, 0), everything).unwrap(), 303);
}

#[test]
#[should_panic(expected = "bytes of input allocated")]
fn an_allocation_out_of_proportion_fails_a_target() {
    let check = |_: &[u8]| drop(std::hint::black_box(vec![0u8; 2 * MAX_FRAME_BYTES]));
    Target { name: "greedy", seeds: Vec::new, check }.run(b"short");
}
