//! A benchmark's map and reduce tasks.

use std::ops::Range;

use anyhow::{Result, ensure};
use humpyard_client::{MapIndex, ReadPlan, Receipt, Shuffle};

use super::args::Reads;
use super::meter::Progress;
use super::records::{Digest, Records, boundary};

/// A record's partition and length, which come before it in a writer's page.
const HEAD_BYTES: usize = 8;

/// One read of each of these partitions from each of these maps.
pub struct Read {
    pub maps: Range<u32>,
    pub partitions: Range<u32>,
}

impl Reads {
    pub fn count(self) -> u64 {
        (u64::from(self.partition_ranges) * u64::from(self.map_ranges)).div_ceil(self.every.into())
    }

    pub fn nth(self, index: u64, records: &Records) -> Read {
        let (index, map_ranges) = (index * u64::from(self.every), u64::from(self.map_ranges));
        let range = |total: u32, part: u64, parts| {
            let end = |part| boundary(total.into(), part, parts) as u32;
            end(part as u32)..end(part as u32 + 1)
        };
        Read {
            maps: range(records.maps, index % map_ranges, self.map_ranges),
            partitions: range(records.partitions, index / map_ranges, self.partition_ranges),
        }
    }
}

pub async fn write(
    shuffle: &Shuffle,
    records: &Records,
    map: u32,
    progress: &Progress,
) -> Result<Receipt> {
    let mut writer = shuffle.writer(MapIndex(map)).await?;
    let (mut numbers, record_bytes) = (records.numbers(map..map + 1), records.record_bytes);
    while !numbers.is_empty() {
        let mut count = 0;
        let entries = writer.page().chunks_exact_mut(HEAD_BYTES + record_bytes);
        for (entry, number) in entries.zip(&mut numbers) {
            let (head, record) = entry.split_at_mut(HEAD_BYTES);
            let partition = u64::from(records.make(number, record));
            head.copy_from_slice(&((record_bytes as u64) << 32 | partition).to_le_bytes());
            count += 1;
        }
        let next_record = if numbers.is_empty() { 0 } else { record_bytes };
        writer.submit(count * (HEAD_BYTES + record_bytes), next_record).await?;
        progress.moved((count * record_bytes) as u64);
    }
    let output = writer.finish().await?;
    progress.stored(output.sizes.iter().sum());
    Ok(output.receipt)
}

pub async fn read(
    shuffle: &Shuffle,
    records: &Records,
    receipts: &[Receipt],
    Read { maps, partitions }: Read,
    progress: &Progress,
) -> Result<()> {
    let mut plan = ReadPlan::new(partitions.clone());
    for map in maps.clone() {
        plan.add(&receipts[map as usize], records.filled(map, partitions.clone()));
    }
    let (mut reader, mut digest) = (shuffle.planned_reader(plan).await?, Digest::default());
    while let Some(batch) = reader.next().await? {
        for record in batch.records() {
            digest = digest.with(records.check(batch.partition, record)?);
        }
        progress.moved((batch.count * records.record_bytes) as u64);
    }
    let expected = records.expected(maps.clone(), partitions.clone());
    ensure!(
        digest == expected,
        "the {} records read from partitions {partitions:?} of maps {maps:?} are not the {} written",
        digest.count,
        expected.count
    );
    progress.stored(reader.stats().bytes);
    Ok(())
}
