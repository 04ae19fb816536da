//! The ordered key-value store under Raft, and its keys. `docs/formats.md` has their values.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use humpyard_proto::check_version;
use humpyard_serving::{make_private, unusable_folder};
use rocksdb::{DB, IteratorMode, Options, ReadOptions, WriteBatch, WriteOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

const FORMAT_VERSION: u32 = 1;

pub const FORMAT: &[u8] = b"format";
pub const NODE: &[u8] = b"node";
pub const VOTE: &[u8] = b"vote";
pub const COMMITTED: &[u8] = b"committed";
pub const PURGED: &[u8] = b"purged";
pub const SNAPSHOT: &[u8] = b"snapshot";

/// The keys of the log entries with these indexes. They sort by index.
pub fn log_keys(indexes: Range<u64>) -> Range<Vec<u8>> {
    let key = |index: u64| [b"log/", &index.to_be_bytes()[..]].concat();
    key(indexes.start)..key(indexes.end)
}

pub enum Change {
    Put(Vec<u8>, Vec<u8>),
    Delete(Range<Vec<u8>>),
}

impl Change {
    pub(crate) fn put(key: &[u8], value: &impl Serialize) -> io::Result<Self> {
        Ok(Self::Put(key.to_vec(), serde_json::to_vec(value)?))
    }
}

/// A master's durable storage.
pub trait Store: Send + Sync + 'static {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>>;
    /// The values under `keys` in order, or only the last of them.
    fn scan(&self, keys: Range<Vec<u8>>, only_last: bool) -> io::Result<Vec<Vec<u8>>>;
    /// Applies all the changes or none. With `sync`, they and every earlier write must survive a
    /// power cut once the future is ready.
    fn write(&self, changes: Vec<Change>, sync: bool) -> BoxFuture<'static, io::Result<()>>;
}

pub struct RocksStore(Arc<DB>);

impl RocksStore {
    pub fn open(folder: &Path) -> humpyard_proto::Result<Arc<Self>> {
        let own = folder.join("raft");
        make_private(&own).map_err(|cause| unusable_folder(folder, cause))?;
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_write_buffer_size(8 << 20);
        options.set_keep_log_file_num(4);
        let db = DB::open(&options, own).map_err(|cause| unusable_folder(folder, cause))?;
        Ok(Arc::new(Self(Arc::new(db))))
    }
}

impl Store for RocksStore {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.0.get(key).map_err(io::Error::other)
    }

    fn scan(&self, keys: Range<Vec<u8>>, only_last: bool) -> io::Result<Vec<Vec<u8>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let mut bounds = ReadOptions::default();
        bounds.set_iterate_range(keys);
        let (mode, most) =
            if only_last { (IteratorMode::End, 1) } else { (IteratorMode::Start, usize::MAX) };
        let pairs = self.0.iterator_opt(mode, bounds).take(most);
        pairs.map(|pair| Ok(pair.map_err(io::Error::other)?.1.into_vec())).collect()
    }

    fn write(&self, changes: Vec<Change>, sync: bool) -> BoxFuture<'static, io::Result<()>> {
        let db = self.0.clone();
        let written = tokio::task::spawn_blocking(move || {
            let mut batch = WriteBatch::default();
            for change in changes {
                match change {
                    Change::Put(key, value) => batch.put(key, value),
                    Change::Delete(keys) => batch.delete_range(keys.start, keys.end),
                }
            }
            let mut options = WriteOptions::default();
            options.set_sync(sync);
            db.write_opt(batch, &options).map_err(io::Error::other)
        });
        Box::pin(async move { written.await? })
    }
}

/// A [`Store`] whose values are JSON.
#[derive(Clone)]
pub struct Records(pub Arc<dyn Store>);

impl Records {
    pub fn get<T: DeserializeOwned>(&self, key: &[u8]) -> io::Result<Option<T>> {
        Ok(self.0.get(key)?.map(|value| serde_json::from_slice(&value)).transpose()?)
    }

    pub fn scan<T: DeserializeOwned>(
        &self,
        keys: Range<Vec<u8>>,
        only_last: bool,
    ) -> io::Result<Vec<T>> {
        self.0
            .scan(keys, only_last)?
            .iter()
            .map(|value| Ok(serde_json::from_slice(value)?))
            .collect()
    }

    /// This folder's Raft node id. A wiped folder gets a new one, so it cannot vote twice.
    pub async fn node_id(&self, random: impl FnOnce() -> u64) -> io::Result<u64> {
        match self.get::<u32>(FORMAT)? {
            None => {
                let node = random();
                self.0
                    .write(
                        vec![Change::put(FORMAT, &FORMAT_VERSION)?, Change::put(NODE, &node)?],
                        true,
                    )
                    .await?;
                Ok(node)
            }
            Some(version) => {
                check_version("it", version, FORMAT_VERSION).map_err(io::Error::other)?;
                self.get(NODE)?.ok_or_else(|| io::Error::other("it has no node id"))
            }
        }
    }
}

#[cfg(test)]
mod golden;
