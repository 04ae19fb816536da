//! One type per identifier.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! identifiers {
    ($($(#[$doc:meta])* $name:ident($raw:ty) $format:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $raw);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    )*};
}

identifiers! {
    /// A cluster. Random, chosen by its first leader.
    ClusterId(u64) "{:016x}";
    /// A worker's set of data folders. Random, and kept in them.
    WorkerId(u64) "{:016x}";
    /// One run of a worker process. Random, and never stored by the worker.
    BootId(u64) "{:016x}";
    /// One run of an application, issued by the master.
    RunId(u64) "{:016x}";
    /// A shuffle as its application numbers it. The number can be used again after removal.
    ShuffleId(u32) "{}";
    /// One life of a shuffle. The master counts these up and never issues one twice.
    Generation(u64) "{}";
    /// A slot's position in its generation's table.
    SlotId(u32) "{}";
    /// A map task's position in its stage.
    MapIndex(u32) "{}";
    /// One attempt at a map task. Random, chosen by the client library.
    AttemptId(u64) "{:016x}";
    /// A tenant's, a viewer's or an admin's token. It is no secret.
    TokenId(u64) "{:016x}";
}

/// A slot, unique within its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SlotKey {
    pub generation: Generation,
    pub slot: SlotId,
}

impl SlotKey {
    /// Builds a key from the fields of a message.
    pub fn new(generation: u64, slot: u32) -> Self {
        Self { generation: Generation(generation), slot: SlotId(slot) }
    }
}

impl fmt::Display for SlotKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "slot {} of generation {}", self.slot, self.generation)
    }
}
