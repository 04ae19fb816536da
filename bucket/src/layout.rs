//! The names of objects, below the location's prefix. `docs/formats.md` describes them.

use std::fmt;

use humpyard_proto::SlotKey;
use object_store::path::Path;

pub const ROOT: &str = "humpyard";
pub const LEASES: &str = "leases";
/// Stores limit the rate of requests by the start of the name. These prefixes are the same for
/// every application, so a store that has learnt to serve them apart goes on doing so.
pub const SHARDS: u64 = 16;

/// A serverless application's run, or a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner(pub u64);

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub owner: Owner,
    /// The generation and the slot, or for a map attempt the shuffle's id plus one and the map.
    pub key: SlotKey,
    /// Random, so that no name is written twice.
    pub id: u64,
}

/// A whole object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    pub name: Name,
    pub bytes: u64,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { owner, key: SlotKey { generation, slot }, id } = self;
        write!(f, "{:x}/{owner}/{generation}/{id:016x}-{slot}.slot", id % SHARDS)
    }
}

impl Name {
    /// Accepts only the names that this build writes, and HDFS's for one that is being written.
    pub(crate) fn parse(below_root: &str) -> Option<Self> {
        let (folder, file) = below_root.rsplit_once('/')?;
        let draft = file.strip_prefix('.').and_then(|draft| draft.split_once(".tmp."));
        let file = draft.filter(|(_, n)| n.parse::<u32>().is_ok()).map_or(file, |(file, _)| file);
        let [_, owner, generation] = folder.split('/').collect::<Vec<_>>()[..] else { return None };
        let (id, slot) = file.strip_suffix(".slot")?.split_once('-')?;
        let name = Self {
            owner: Owner(u64::from_str_radix(owner, 16).ok()?),
            key: SlotKey::new(generation.parse().ok()?, slot.parse().ok()?),
            id: u64::from_str_radix(id, 16).ok()?,
        };
        (name.to_string() == format!("{folder}/{file}")).then_some(name)
    }
}

impl Owner {
    pub(crate) fn lease_name(self) -> String {
        format!("{LEASES}/{self}.lease")
    }

    pub(crate) fn of_lease(path: &Path) -> Option<Self> {
        let owner = Self(u64::from_str_radix(path.filename()?.strip_suffix(".lease")?, 16).ok()?);
        path.as_ref().ends_with(&format!("{ROOT}/{}", owner.lease_name())).then_some(owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_names_parse() {
        let name = Name { owner: Owner(0xab), key: SlotKey::new(3, 70), id: 0x1f };
        let text = "f/00000000000000ab/3/000000000000001f-70.slot";
        assert_eq!(name.to_string(), text);
        assert_eq!(Name::parse(text), Some(name));
        let draft = "f/00000000000000ab/3/.000000000000001f-70.slot.tmp.1";
        assert_eq!(Name::parse(draft), Some(name));
        for (ours, other) in
            [("f/", "e/"), ("/3/", "/03/"), ("/3/", "/3/4/"), (".slot", ".slot.bak")]
        {
            assert_eq!(Name::parse(&text.replace(ours, other)), None, "{other}");
        }
    }
}
