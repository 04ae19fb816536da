//! The input is a frame.

use humpyard_proto::block::{Block, Flags, HEADER_BYTES, Header, blocks, verify};
use humpyard_proto::{AttemptId, MapIndex};

pub fn check(frame: &[u8]) {
    let parsed: Vec<_> = blocks(frame).collect();
    let sound: Vec<&Block> = parsed.iter().flatten().collect();
    let sound_bytes: usize = sound.iter().map(|block| block.bytes.len()).sum();
    let is_whole = sound_bytes == frame.len();
    assert_eq!(parsed.len(), sound.len() + usize::from(!is_whole), "the first error ends a walk");
    let is_intact = is_whole && sound.iter().all(|block| block.verified().is_ok());
    assert_eq!(verify(frame).ok(), is_intact.then_some(sound.len()));

    let mut repaired = frame.to_vec();
    repair(&mut repaired);
    assert_eq!(verify(&repaired).ok(), is_whole.then_some(sound.len()));
    for (before, after) in sound.iter().zip(blocks(&repaired).flatten()) {
        assert_eq!((before.header, before.payload()), (after.header, after.payload()));
    }
}

/// Writes the headers of the blocks that parse again, and so their CRCs.
pub fn repair(mut frame: &mut [u8]) {
    while let Ok(Block { header, bytes }) = Block::parse(frame) {
        let length = bytes.len();
        let block;
        (block, frame) = frame.split_at_mut(length);
        header.write(block);
    }
}

/// A valid frame of `count` small blocks, over a few partitions and maps.
pub fn frame(count: u32) -> Vec<u8> {
    let block = |sequence: u32| {
        let raw_bytes = sequence as usize % 3;
        let (partition, map, attempt) = (sequence % 5, MapIndex(sequence % 7), AttemptId(1));
        let flags = Flags { last: sequence + 1 == count, ..Flags::default() };
        let mut bytes = vec![sequence as u8; HEADER_BYTES + raw_bytes];
        Header { partition, map, sequence, attempt, codec: 0, raw_bytes, flags }.write(&mut bytes);
        bytes
    };
    (0..count).flat_map(block).collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![frame(1), frame(6)]
}
