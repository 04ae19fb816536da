//! What a finished map attempt hands to its readers.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use humpyard_bucket::{Name, Object, Owner};
use humpyard_proto::{AttemptId, Error, MapIndex, Result, SlotKey};
use prost::Message;

/// The result of one map attempt.
#[derive(Clone, Debug, PartialEq)]
pub struct MapOutput {
    /// Where the data is.
    pub receipt: Receipt,
    /// The stored bytes of each partition. Zero means that it has no records, and nothing else.
    pub sizes: Vec<u64>,
    /// Equal for attempts that wrote the same records to the same partitions, in any order.
    /// Zero unless [`ShuffleSpec::checksum`](crate::ShuffleSpec::checksum) is set.
    pub checksum: u64,
}

/// Names a map attempt and the slots or the object that hold its blocks. Its text form, a few dozen
/// characters, can be carried to another process and parsed there.
#[derive(Clone, PartialEq, Message)]
pub struct Receipt {
    #[prost(uint64, tag = 1)]
    pub(crate) generation: u64,
    #[prost(uint32, tag = 2)]
    pub(crate) map: u32,
    #[prost(fixed64, tag = 3)]
    pub(crate) attempt: u64,
    #[prost(uint32, repeated, tag = 4)]
    pub(crate) slots: Vec<u32>,
    /// Zero unless the attempt has written an object.
    #[prost(uint64, tag = 5)]
    pub(crate) object_bytes: u64,
}

/// What stands for a serverless attempt's object among the slots of a [`Loss`](crate::Loss).
pub(crate) fn object_key(name: Name) -> SlotKey {
    SlotKey::new(name.id, name.key.slot.0)
}

impl Receipt {
    /// The map task that this was an attempt at.
    pub fn map(&self) -> MapIndex {
        MapIndex(self.map)
    }

    /// The id that the library gave the attempt.
    pub fn attempt(&self) -> AttemptId {
        AttemptId(self.attempt)
    }

    /// The slots that acknowledged its blocks. An object counts as one.
    pub fn slots(&self) -> impl Iterator<Item = SlotKey> {
        let object = self.object(Owner(0)).map(|object| object_key(object.name));
        self.slots.iter().map(|slot| SlotKey::new(self.generation, *slot)).chain(object)
    }

    pub(crate) fn object(&self, owner: Owner) -> Option<Object> {
        let name = Name { owner, key: SlotKey::new(self.generation, self.map), id: self.attempt };
        (self.object_bytes > 0).then_some(Object { name, bytes: self.object_bytes })
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(self.encode_to_vec()))
    }
}

impl FromStr for Receipt {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let receipt =
            URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| Self::decode(&bytes[..]).ok());
        // Generations start at one, and protobuf reads much else as a message of zeros.
        receipt
            .filter(|receipt| receipt.generation > 0)
            .ok_or_else(|| Error::invalid(format!("`{text}` is not a receipt")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_form_round_trips_and_other_text_is_refused() {
        let receipt = Receipt {
            generation: 9,
            map: 4,
            attempt: u64::MAX,
            slots: vec![0, 300],
            object_bytes: 5,
        };
        assert_eq!(receipt.to_string().parse::<Receipt>().unwrap(), receipt);
        assert!(["", "/default-rack", "AAAA"].iter().all(|text| text.parse::<Receipt>().is_err()));
    }
}
