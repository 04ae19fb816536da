use humpyard_testing::{assert_names_both_versions, assert_unchanged, golden};

use super::*;

const NAME: &str = "frame.bin";

/// Each flag is set in one block, and no two fields are alike.
fn content() -> [(Header, &'static [u8]); 3] {
    let header = |sequence, codec, raw_bytes, flags| Header {
        partition: 0x0102_0304,
        map: MapIndex(0x0506_0708),
        sequence,
        attempt: AttemptId(0x1112_1314_1516_1718),
        codec,
        raw_bytes,
        flags,
    };
    let none = Flags::default();
    [
        (header(0, 0, 8, Flags { continues: true, ..none }), b"\x04\0\0\0hump"),
        (header(1, 3, 0x01_f2f3, Flags { encrypted: true, ..none }), b"opaque"),
        (header(0x2122_2324, 0, 0, Flags { last: true, ..none }), b""),
    ]
}

fn written() -> Vec<u8> {
    let block = |(header, payload): (Header, &[u8])| {
        let mut bytes = [&[0; HEADER_BYTES], payload].concat();
        header.write(&mut bytes);
        bytes
    };
    content().map(block).concat()
}

#[test]
fn the_frame_reads_back() {
    let frame = golden(NAME, &written());
    let read = blocks(&frame).map(|block| block.and_then(Block::verified).unwrap());
    assert_eq!(read.map(|block| (block.header, block.payload())).collect::<Vec<_>>(), content());
}

#[test]
fn the_writer_produces_the_frame() {
    assert_unchanged(NAME, &written());
}

#[test]
fn a_later_version_is_refused() {
    let mut frame = golden(NAME, &written());
    frame[HEADER_BYTES - 1] += 1 << 4;
    assert_names_both_versions(verify(&frame).unwrap_err());
}
