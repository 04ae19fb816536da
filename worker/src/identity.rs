//! Which worker and cluster a set of data folders belongs to.

use std::io;
use std::sync::Arc;

use humpyard_proto::{ClusterId, Error, Result, WorkerId};
use humpyard_serving::unusable_folder;
use serde::{Deserialize, Serialize};

use crate::disk::Disk;

const NAME: &str = "identity.json";
const DRAFT_NAME: &str = "identity.json.new";
const FORMAT_VERSION: u32 = 1;
const MAX_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    format: u32,
    pub worker: WorkerId,
    /// Absent until the first registration.
    pub cluster: Option<ClusterId>,
}

impl Identity {
    /// The identity that the disks share, or a new one if they are all new.
    pub fn load(disks: &[Arc<dyn Disk>], random: impl FnOnce() -> u64) -> Result<Self> {
        if disks.is_empty() {
            return Err(Error::invalid("a worker needs at least one --data-dir"));
        }
        let mut found: Option<Self> = None;
        for disk in disks {
            let unusable = |cause| unusable_folder(disk.folder(), cause);
            let Some(identity) = Self::read(&**disk).map_err(unusable)? else { continue };
            if *found.get_or_insert(identity) != identity {
                return Err(unusable(io::Error::other(
                    "it belongs to another worker than the folders before it",
                )));
            }
        }
        Ok(found.unwrap_or_else(|| Self {
            format: FORMAT_VERSION,
            worker: WorkerId(random()),
            cluster: None,
        }))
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
        let identity: Self = serde_json::from_slice(&json)
            .map_err(|cause| io::Error::other(format!("{NAME}: {cause}")))?;
        if identity.format != FORMAT_VERSION {
            return Err(io::Error::other(format!(
                "it has format version {}, and this build reads version {FORMAT_VERSION}",
                identity.format
            )));
        }
        Ok(Some(identity))
    }

    pub fn save_if_absent(&self, disk: &dyn Disk) -> Result<()> {
        let write = || {
            if Self::is_on(disk)? {
                return Ok(());
            }
            let file = disk.create(DRAFT_NAME)?;
            file.write_at(0, &serde_json::to_vec(self)?)?;
            file.sync()?;
            disk.publish(DRAFT_NAME, NAME)
        };
        write().map_err(|cause| unusable_folder(disk.folder(), cause))
    }
}
