//! Which worker and cluster a set of data folders belongs to. `docs/formats.md` has the file.

use std::io;
use std::sync::Arc;

use humpyard_proto::{ClusterId, Error, ErrorKind, Result, WorkerId, check_version};
use humpyard_serving::unusable_folder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::disk::{self, Disk};

const NAME: &str = "identity.json";
const DRAFT_NAME: &str = "identity.json.new";
const FORMAT_VERSION: u32 = 1;
/// Leaves room for a later version's file, which must be read whole to be refused by its version.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Identity {
    pub worker: WorkerId,
    /// Absent until the first registration.
    pub cluster: Option<ClusterId>,
}

/// What the files of all versions have in common.
#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    worker: WorkerId,
    cluster: Option<ClusterId>,
    crc: u32,
}

impl Identity {
    /// The identity that the disks share, or a new one if they are all new. A disk that fails or
    /// whose identity is damaged is taken out of `disks`, if another has the identity.
    pub fn load(disks: &mut Vec<Arc<dyn Disk>>, random: impl FnOnce() -> u64) -> Result<Self> {
        if disks.is_empty() {
            return Err(Error::invalid("a worker needs at least one --data-dir"));
        }
        let (mut found, mut failures) = (None::<Self>, Vec::new());
        for disk in std::mem::take(disks) {
            let unusable = |cause| unusable_folder(disk.folder(), cause);
            match disk.free_bytes().and(disk.list()).and_then(|_| Self::read(&*disk)) {
                Ok(Some(identity)) if *found.get_or_insert(identity) != identity => {
                    return Err(unusable(io::Error::other(
                        "it belongs to another worker than the folders before it",
                    )));
                }
                Ok(_) => disks.push(disk),
                Err(cause) if cause.kind() == io::ErrorKind::Unsupported => {
                    return Err(unusable(cause));
                }
                Err(cause) => failures.push(unusable(cause)),
            }
        }
        disk::go_on_without(failures, found.is_some())?;
        Ok(found.unwrap_or_else(|| Self { worker: WorkerId(random()), cluster: None }))
    }

    /// Whether the disk's files are known to belong to a cluster.
    pub fn is_on(disk: &dyn Disk) -> io::Result<bool> {
        Ok(Self::read(disk)?.is_some())
    }

    fn read(disk: &dyn Disk) -> io::Result<Option<Self>> {
        let file = match disk.open(NAME) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mut json = vec![0; file.size()?.min(MAX_BYTES) as usize];
        file.read_at(0, &mut json)?;
        Self::from_json(&json).map(Some).map_err(|cause| match cause.kind() {
            ErrorKind::Invalid => io::Error::new(io::ErrorKind::Unsupported, cause),
            _ => io::Error::other(cause),
        })
    }

    pub fn from_json(json: &[u8]) -> Result<Self> {
        check_version(NAME, parse::<Versioned>(json)?.format, FORMAT_VERSION)
            .map_err(|unknown| Error::invalid(unknown.to_string()))?;
        let Stored { worker, cluster, crc, .. } = parse(json)?;
        let identity = Self { worker, cluster };
        if identity.crc() != crc {
            return Err(Error::corrupt(format!("{NAME} fails its checksum")));
        }
        Ok(identity)
    }

    pub fn to_json(self) -> Vec<u8> {
        let Self { worker, cluster } = self;
        let stored = Stored { format: FORMAT_VERSION, worker, cluster, crc: self.crc() };
        serde_json::to_vec(&stored).expect("numbers have a JSON form")
    }

    fn crc(&self) -> u32 {
        let ids = std::iter::once(self.worker.0).chain(self.cluster.map(|cluster| cluster.0));
        crc32fast::hash(&ids.flat_map(u64::to_le_bytes).collect::<Vec<_>>())
    }

    pub fn save_if_absent(&self, disk: &dyn Disk) -> Result<()> {
        let write = || {
            if Self::is_on(disk)? {
                return Ok(());
            }
            let file = disk.create(DRAFT_NAME)?;
            file.write_at(0, &self.to_json())?;
            file.sync()?;
            disk.publish(DRAFT_NAME, NAME)
        };
        write().map_err(|cause| unusable_folder(disk.folder(), cause))
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|cause| Error::corrupt(format!("{NAME} is damaged: {cause}")))
}
