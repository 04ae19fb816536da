//! The completeness check. It knows which streams must exist, a *stream* being one attempt's blocks
//! for one partition, and lets through each of their blocks once, in order.

use std::collections::BTreeSet;
use std::ops::Range;

use humpyard_bucket::{Object, Owner};
use humpyard_proto::block::Header;
use humpyard_proto::{Error, ErrorKind, Generation, Result};

use crate::Receipt;

/// The `next` of a stream whose last block has been seen. No block has this number.
const COMPLETE: u32 = u32::MAX;

/// Which attempts to read, and which of their partitions have records.
pub struct ReadPlan {
    partitions: Range<u32>,
    maps: Vec<Map>,
    streams: Vec<Stream>,
    generations: BTreeSet<u64>,
    slots: BTreeSet<u32>,
    /// Those that name an object.
    serverless: Vec<Receipt>,
}

struct Map {
    index: u32,
    attempt: u64,
    streams: Range<usize>,
}

struct Stream {
    partition: u32,
    next: u32,
}

impl ReadPlan {
    /// A plan that reads `partitions` of no maps yet.
    pub fn new(partitions: Range<u32>) -> Self {
        Self {
            partitions,
            maps: Vec::new(),
            streams: Vec::new(),
            generations: BTreeSet::new(),
            slots: BTreeSet::new(),
            serverless: Vec::new(),
        }
    }

    /// Adds a map's winning attempt. `filled` is those of the plan's partitions, in ascending
    /// order, whose size in its [`MapOutput`](crate::MapOutput) is not zero.
    pub fn add(&mut self, receipt: &Receipt, filled: impl IntoIterator<Item = u32>) {
        let start = self.streams.len();
        self.streams.extend(filled.into_iter().map(|partition| Stream { partition, next: 0 }));
        let streams = start..self.streams.len();
        if !streams.is_empty() {
            self.generations.insert(receipt.generation);
            self.slots.extend(&receipt.slots);
            self.serverless.extend((receipt.object_bytes > 0).then(|| receipt.clone()));
        }
        self.maps.push(Map { index: receipt.map, attempt: receipt.attempt, streams });
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// A losing attempt's block, or one seen before.
    Unwanted,
    /// The next block of this stream.
    Next(usize),
    /// A block of this stream that has overtaken another.
    Early(usize),
}

pub struct Ledger {
    plan: ReadPlan,
    incomplete: usize,
}

impl Ledger {
    pub fn new(mut plan: ReadPlan) -> Result<Self> {
        plan.maps.sort_by_key(|map| map.index);
        if let Some([map, _]) = plan.maps.array_windows().find(|[a, b]| a.index == b.index) {
            return Err(Error::invalid(format!("a read names two attempts at map {}", map.index)));
        }
        let in_order = |map: &Map| {
            plan.streams[map.streams.clone()].is_sorted_by(|a, b| a.partition < b.partition)
        };
        if !plan.maps.iter().all(in_order)
            || !plan.streams.iter().all(|s| plan.partitions.contains(&s.partition))
        {
            return Err(Error::invalid("a read's partitions are out of order or out of range"));
        }
        if plan.generations.len() > 1 {
            return Err(Error::new(
                ErrorKind::Removed,
                "some of the maps were written before it was removed",
            ));
        }
        Ok(Self { incomplete: plan.streams.len(), plan })
    }

    pub fn partitions(&self) -> Range<u32> {
        self.plan.partitions.clone()
    }

    /// The generation that the receipts name, unless there is nothing to read.
    pub fn generation(&self) -> Option<Generation> {
        self.plan.generations.first().copied().map(Generation)
    }

    pub fn slots(&self) -> &BTreeSet<u32> {
        &self.plan.slots
    }

    pub fn objects(&self, owner: Owner) -> impl Iterator<Item = Object> {
        self.plan.serverless.iter().filter_map(move |receipt| receipt.object(owner))
    }

    pub fn judge(&self, block: &Header) -> Result<Verdict> {
        let Some(map) = self.map(block.map.0).filter(|map| map.attempt == block.attempt.0) else {
            return Ok(Verdict::Unwanted);
        };
        let streams = &self.plan.streams[map.streams.clone()];
        let found = streams
            .binary_search_by_key(&block.partition, |stream| stream.partition)
            .map_err(|_| {
                Error::corrupt(format!(
                    "map {} has records in partition {}, whose size is given as zero",
                    block.map, block.partition
                ))
            })?;
        Ok(match streams[found].next {
            next if next == COMPLETE || block.sequence < next => Verdict::Unwanted,
            next if block.sequence == next => Verdict::Next(map.streams.start + found),
            _ => Verdict::Early(map.streams.start + found),
        })
    }

    /// Maps are usually consecutive, and then need no search.
    fn map(&self, index: u32) -> Option<&Map> {
        let maps = &self.plan.maps;
        let guess = maps.get(index.checked_sub(maps.first()?.index)? as usize);
        guess
            .filter(|map| map.index == index)
            .or_else(|| maps.get(maps.binary_search_by_key(&index, |map| map.index).ok()?))
    }

    /// Records that the block judged [`Verdict::Next`] has been handed on.
    pub fn advance(&mut self, stream: usize, block: &Header) -> Result<()> {
        if block.flags.last && block.flags.continues
            || block.sequence == COMPLETE - 1 && !block.flags.last
        {
            return Err(Error::corrupt("a block promises a successor that it cannot have"));
        }
        self.plan.streams[stream].next =
            if block.flags.last { COMPLETE } else { block.sequence + 1 };
        self.incomplete -= usize::from(block.flags.last);
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        self.incomplete == 0
    }

    /// Each incomplete stream's map, partition and next sequence number, by map.
    pub fn gaps(&self) -> impl DoubleEndedIterator<Item = (u32, u32, u32)> {
        self.plan.maps.iter().flat_map(|map| {
            let streams =
                self.plan.streams[map.streams.clone()].iter().filter(|s| s.next != COMPLETE);
            streams.map(|stream| (map.index, stream.partition, stream.next))
        })
    }
}

#[cfg(test)]
mod tests {
    use humpyard_proto::block::Flags;
    use humpyard_proto::{AttemptId, MapIndex};

    use super::*;

    fn ledger(maps: &[(u32, u64)]) -> Result<Ledger> {
        let mut plan = ReadPlan::new(0..3);
        for &(map, generation) in maps {
            plan.add(
                &Receipt { generation, map, attempt: 1, slots: vec![0], object_bytes: 0 },
                [1],
            );
        }
        Ledger::new(plan)
    }

    fn block(map: u32, attempt: u64, sequence: u32, last: bool) -> Header {
        let (map, attempt, flags) =
            (MapIndex(map), AttemptId(attempt), Flags { last, ..Flags::default() });
        Header { partition: 1, map, sequence, attempt, codec: 0, raw_bytes: 0, flags }
    }

    #[test]
    fn complete_only_after_every_block_of_every_winner() {
        let mut ledger = ledger(&[(7, 1), (2, 1)]).unwrap();
        for (header, verdict) in [
            (block(7, 1, 1, true), Verdict::Early(0)),
            (block(7, 2, 0, true), Verdict::Unwanted),
            (block(3, 1, 0, true), Verdict::Unwanted),
            (block(7, 1, 0, false), Verdict::Next(0)),
            (block(7, 1, 0, false), Verdict::Unwanted),
            (block(2, 1, 0, true), Verdict::Next(1)),
            (block(2, 1, 0, true), Verdict::Unwanted),
        ] {
            assert_eq!(ledger.judge(&header).unwrap(), verdict);
            if let Verdict::Next(stream) = verdict {
                ledger.advance(stream, &header).unwrap();
            }
        }
        assert!(!ledger.is_complete());
        assert_eq!(ledger.gaps().collect::<Vec<_>>(), [(7, 1, 1)]);
        ledger.advance(0, &block(7, 1, 1, true)).unwrap();
        assert!(ledger.is_complete());
    }

    #[test]
    fn records_where_the_size_says_none_are_an_error() {
        let stray = Header { partition: 2, ..block(0, 1, 0, true) };
        assert!(ledger(&[(0, 1)]).unwrap().judge(&stray).is_err());
    }

    #[test]
    fn attempts_and_generations_are_never_mixed() {
        assert_eq!(ledger(&[(0, 1), (0, 1)]).err().unwrap().kind(), ErrorKind::Invalid);
        assert_eq!(ledger(&[(0, 1), (1, 2)]).err().unwrap().kind(), ErrorKind::Removed);
    }
}
