//! Seeded records, and the check that a read returned exactly those.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::future::try_join_all;
use humpyard_client::{
    Client, MapIndex, MapOutput, Reader, Result, Shuffle, ShuffleId, ShuffleSpec,
};
use rand::rngs::SmallRng;
use rand::{Rng, RngExt, SeedableRng};

/// By partition and map: how many records there are, and a hash of them that depends on their order.
pub type Digest = BTreeMap<(u32, u32), (usize, u32)>;

/// A shuffle of incompressible records, each of which starts with its map's index.
#[derive(Clone)]
pub struct Workload {
    pub maps: u32,
    pub partitions: u32,
    pub records_per_map: usize,
    pub record_bytes: Range<usize>,
    /// Gets nine records in ten.
    pub hot_partition: Option<u32>,
}

impl Workload {
    /// About 2 MB in all.
    pub const SMALL: Self = Self {
        maps: 4,
        partitions: 10,
        records_per_map: 5_000,
        record_bytes: 4..200,
        hot_partition: None,
    };

    pub fn spec(&self) -> ShuffleSpec {
        ShuffleSpec::new(ShuffleId(0), self.maps, self.partitions)
    }

    pub fn records(&self, map: u32) -> impl Iterator<Item = (u32, Vec<u8>)> + use<> {
        let (this, mut random) = (self.clone(), SmallRng::seed_from_u64(map.into()));
        (0..self.records_per_map).map(move |_| {
            let mut record = vec![0; random.random_range(this.record_bytes.clone())];
            random.fill_bytes(&mut record);
            record[..4].copy_from_slice(&map.to_le_bytes());
            let hot = this.hot_partition.filter(|_| random.random_bool(0.9));
            (hot.unwrap_or_else(|| random.random_range(0..this.partitions)), record)
        })
    }

    pub async fn write_map(&self, shuffle: &Shuffle, map: u32) -> Result<MapOutput> {
        let mut writer = shuffle.writer(MapIndex(map)).await?;
        for (partition, record) in self.records(map) {
            writer.write(partition, &record).await?;
        }
        writer.finish().await
    }

    /// Registers the shuffle and runs all its maps at once.
    pub async fn write(&self, client: &Client) -> (Shuffle, Vec<MapOutput>) {
        let shuffle = client.register(self.spec()).unwrap();
        let outputs =
            try_join_all((0..self.maps).map(|map| self.write_map(&shuffle, map))).await.unwrap();
        (shuffle, outputs)
    }

    pub fn expected(&self, partitions: Range<u32>, outputs: &[MapOutput]) -> Digest {
        let mut expected = Digest::new();
        for output in outputs {
            let records =
                self.records(output.receipt.map().0).filter(|(p, _)| partitions.contains(p));
            records.for_each(|(partition, record)| add(&mut expected, partition, &record));
        }
        expected
    }

    /// Panics unless `partitions` of `outputs` read back as written, with each map's order kept.
    pub async fn check_range(
        &self,
        shuffle: &Shuffle,
        partitions: Range<u32>,
        outputs: &[MapOutput],
    ) {
        let expected = self.expected(partitions.clone(), outputs);
        assert!(
            read_all(shuffle, partitions, outputs).await.unwrap() == expected,
            "other records than were written"
        );
    }

    pub async fn check(&self, shuffle: &Shuffle, outputs: &[MapOutput]) {
        self.check_range(shuffle, 0..self.partitions, outputs).await;
    }
}

pub async fn read_all(
    shuffle: &Shuffle,
    partitions: Range<u32>,
    outputs: &[MapOutput],
) -> Result<Digest> {
    let mut reader = shuffle.reader(partitions.clone(), outputs).await?;
    let digest = read_rest(&mut reader).await?;
    let sizes = outputs
        .iter()
        .flat_map(|output| &output.sizes[partitions.start as usize..partitions.end as usize]);
    assert_eq!(reader.stats().bytes, sizes.sum::<u64>());
    Ok(digest)
}

pub async fn read_rest(reader: &mut Reader) -> Result<Digest> {
    let mut digest = Digest::new();
    while let Some(batch) = reader.next().await? {
        batch.records().for_each(|record| add(&mut digest, batch.partition, record));
    }
    Ok(digest)
}

fn add(digest: &mut Digest, partition: u32, record: &[u8]) {
    let map = record.first_chunk().map_or(0, |map| u32::from_le_bytes(*map));
    let (count, hash) = digest.entry((partition, map)).or_default();
    (*count, *hash) = (*count + 1, hash.wrapping_mul(31) ^ crc32fast::hash(record));
}
