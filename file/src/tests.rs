use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use humpyard_proto::block::{Block, Flags, HEADER_BYTES, Header, blocks};
use humpyard_proto::rpc::Cursor;
use humpyard_proto::{AttemptId, MapIndex};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const KEY: SlotKey =
    SlotKey { generation: humpyard_proto::Generation(3), slot: humpyard_proto::SlotId(1) };

/// Partition, map and sequence number.
type Name = (u32, u32, u32);

fn block((partition, map, sequence): Name) -> Vec<u8> {
    let mut bytes = vec![sequence as u8; HEADER_BYTES + sequence as usize % 50];
    let (map, attempt, flags) = (MapIndex(map), AttemptId(1), Flags::default());
    Header { partition, map, sequence, attempt, codec: 0, raw_bytes: 0, flags }.write(&mut bytes);
    bytes
}

fn sorted(names: &[Name]) -> Sorted<Vec<u8>> {
    let frame = |names: &[Name]| Listed::new(names.iter().copied().flat_map(block).collect());
    Sorted::new(names.chunks(7).map(|names| frame(names).unwrap()).collect())
}

fn committed_file(runs: &[Vec<Name>]) -> File {
    let file = tempfile::tempfile().unwrap();
    let mut manifest = Manifest::of(KEY);
    let mut end = 0;
    for names in runs {
        let run = write_run(&file, end, &sorted(names), &|| ()).unwrap();
        end = run.end();
        manifest.runs.push(run);
    }
    file.write_at(end, &manifest.to_bytes()).unwrap();
    file
}

/// Reads the way a restarted worker and its client do, from nothing but the file.
fn read(
    file: &File,
    partitions: Range<u32>,
    maps: Range<u32>,
) -> Result<Vec<Name>, Box<dyn std::error::Error>> {
    let manifest = Manifest::from_bytes(&Manifest::read_bytes(file, None)?, KEY)?;
    let mut query = Query { partitions, maps, max_bytes: 1000, cursor: Cursor::default() };
    let mut names = Vec::new();
    loop {
        let page = read_page(file, &manifest.runs, &query)?;
        assert!(page.blocks.len() <= query.max_bytes);
        for block in blocks(&page.blocks) {
            let header = block.and_then(Block::verified)?.header;
            names.push((header.partition, header.map.0, header.sequence));
        }
        let Some(next) = page.next else { return Ok(names) };
        query.cursor = next;
    }
}

/// Reads the way a bucket's reader does, a range of bytes at a time.
fn read_by_extents(bytes: &[u8], mut query: Query) -> Vec<Name> {
    let slice = |range: Range<u64>| &bytes[range.start as usize..range.end as usize];
    let size = bytes.len() as u64;
    let length = Manifest::length(bytes, size).unwrap();
    let manifest = Manifest::from_bytes(slice(size - length..size), KEY).unwrap();
    let (mut names, mut pages) = (Vec::new(), 0);
    loop {
        pages += 1;
        assert!(pages <= 2 * names.len() + 20, "the cursor creeps");
        let mut extents = Extents::default();
        for (index, run) in (0..).zip(&manifest.runs).skip(query.cursor.run as usize) {
            if let (None, Some(wanted)) = (extents.next, directory_wanted(run, index, &query)) {
                extents.add(run, index, &query, slice(wanted)).unwrap();
            }
        }
        assert!(extents.bytes <= query.max_bytes);
        let found = extents.ranges.into_iter().flat_map(|(_, range)| blocks(slice(range)));
        let headers = found.map(|block| block.and_then(Block::verified).unwrap().header);
        names.extend(headers.map(|header| (header.partition, header.map.0, header.sequence)));
        let Some(next) = extents.next else { return names };
        query.cursor = next;
    }
}

fn merged(file: File) -> std::io::Result<Vec<u8>> {
    let runs = Manifest::from_bytes(&Manifest::read_bytes(&file, None)?, KEY)?.runs;
    let mut merge = Merge::new(Arc::new(file), Arc::new(runs), KEY)?;
    let pieces = std::iter::from_fn(|| merge.next_bytes(5000).transpose());
    Ok(pieces.collect::<Result<Vec<_>, _>>()?.concat())
}

#[test]
fn a_few_maps_among_many_take_few_pages() {
    let run: Vec<Name> = (0..30_000).map(|n| (n / 10_000, n % 10_000, 0)).collect();
    let bytes = merged(committed_file(&[run])).unwrap();
    let query =
        Query { partitions: 0..2, maps: 300..301, max_bytes: 1 << 20, cursor: Cursor::default() };
    assert_eq!(read_by_extents(&bytes, query), [(0, 300, 0), (1, 300, 0)]);
}

#[test]
fn a_merge_longer_than_a_run_or_an_excerpt_gives_any_range() {
    let runs = [0, 1].map(|half| (0..40_000).map(|n| (n / 4, n % 4, half)).collect::<Vec<Name>>());
    let bytes = merged(committed_file(&runs)).unwrap();
    let mut all = runs.concat();
    all.sort();
    for (partitions, maps) in [(0..u32::MAX, 0..4), (8190..8194, 0..4), (5..9999, 2..3)] {
        let wanted = |name: &&Name| partitions.contains(&name.0) && maps.contains(&name.1);
        let expected: Vec<_> = all.iter().filter(wanted).copied().collect();
        let query = Query { partitions, maps, max_bytes: 1 << 20, cursor: Cursor::default() };
        assert!(read_by_extents(&bytes, query) == expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_range_gives_exactly_its_blocks_in_order(
        mut runs in vec(vec((0..6u32, 0..12u32, 0..1000u32), 1..1500), 1..4),
        (first_partition, partitions, first_map, maps) in (0..7u32, 0..7u32, 0..13u32, 0..13u32),
    ) {
        let file = committed_file(&runs);
        let (partitions, maps) = (first_partition..first_partition + partitions, first_map..first_map + maps);
        runs.iter_mut().for_each(|run| run.sort());
        let mut expected = runs.concat();
        expected.retain(|(partition, map, _)| partitions.contains(partition) && maps.contains(map));
        prop_assert_eq!(&read(&file, partitions.clone(), maps.clone()).unwrap(), &expected);

        let query = Query { partitions, maps, max_bytes: 1000, cursor: Cursor::default() };
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_at(0, &mut bytes).unwrap();
        prop_assert_eq!(&read_by_extents(&bytes, query.clone()), &expected);
        expected.sort_by_key(|(partition, map, _)| (*partition, *map));
        prop_assert_eq!(read_by_extents(&merged(file).unwrap(), query), expected);
    }

    #[test]
    fn a_run_may_leave_memory_between_any_two_pages(
        runs in vec(vec((0..6u32, 0..12u32, 0..1000u32), 1..400), 1..4),
        (first_map, mut in_memory) in (0..12u32, any::<u64>()),
    ) {
        let (file, held) = (committed_file(&runs), runs.iter().map(|run| sorted(run)).collect::<Vec<_>>());
        let manifest = Manifest::from_bytes(&Manifest::read_bytes(&file, None).unwrap(), KEY).unwrap();
        let mut query = Query { partitions: 1..5, maps: first_map..11, max_bytes: 1000, cursor: Cursor::default() };
        loop {
            in_memory = in_memory.rotate_left(3);
            let sources = manifest.runs.iter().enumerate().map(|(n, run)| match in_memory >> n & 1 {
                0 => Source::File(&file, run),
                _ => Source::Memory(&held[n]),
            });
            let page = read_page_from(sources, &query, true).unwrap();
            prop_assert_eq!(&page, &read_page(&file, &manifest.runs, &query).unwrap());
            let Some(next) = page.next else { break };
            query.cursor = next;
        }
    }
}

#[test]
fn partitions_of_any_spread_are_sorted() {
    for step in [1, 3, 1000, 20_000, u32::MAX / 30_000] {
        let mut names: Vec<Name> =
            (0..20_000).map(|n| (n * 7919 % 30_000 * step, n % 3, n)).collect();
        let file = committed_file(std::slice::from_ref(&names));
        names.sort();
        assert_eq!(read(&file, 0..u32::MAX, 0..3).unwrap(), names);
    }
}

#[test]
fn a_flipped_bit_in_any_byte_is_an_error() {
    let file = committed_file(&[vec![(0, 1, 0), (1, 0, 5), (0, 0, 9)], vec![(1, 1, 3)]]);
    assert_eq!(read(&file, 0..9, 0..9).unwrap().len(), 4);
    for offset in 0..file.size().unwrap() {
        let mut byte = [0];
        file.read_at(offset, &mut byte).unwrap();
        file.write_at(offset, &[byte[0] ^ 1 << (offset % 8)]).unwrap();
        assert!(read(&file, 0..9, 0..9).is_err(), "byte {offset}");
        assert!(merged(file.try_clone().unwrap()).is_err(), "byte {offset}");
        file.write_at(offset, &byte).unwrap();
    }
}

#[test]
fn a_truncated_file_is_an_error() {
    let file = committed_file(&[vec![(0, 0, 0), (1, 0, 5)]]);
    for size in (0..file.size().unwrap()).rev() {
        file.set_len(size).unwrap();
        assert!(read(&file, 0..9, 0..9).is_err(), "{size} bytes");
    }
}

#[test]
fn only_slot_files_have_keys() {
    assert_eq!(["3-1.open", "3-1.slot"].map(key_of), [Some(KEY); 2]);
    assert_eq!(["lock", "identity.json", "3-1.txt", "03-1.slot"].map(key_of), [None; 4]);
}
