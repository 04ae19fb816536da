//! The vocabulary that clients, workers and masters share.

pub mod block;
mod caller;
mod error;
mod grant;
mod ids;
pub mod limits;
mod version;

pub use caller::{Caller, DEFAULT_TENANT, unix_ms};
pub use error::{Error, Recovery, Result, required};
pub use grant::GrantKey;
pub use ids::*;
pub use rpc::ErrorKind;
pub use version::check_version;

/// Messages and services generated from `rpc/*.proto`.
pub mod rpc {
    use std::ops::Range;

    use crate::SlotKey;

    tonic::include_proto!("humpyard.v1");

    impl From<Range<u32>> for Span {
        fn from(range: Range<u32>) -> Self {
            Self { start: range.start, end: range.end }
        }
    }

    impl From<Span> for Range<u32> {
        fn from(span: Span) -> Self {
            span.start..span.end
        }
    }

    impl From<SlotKey> for SlotName {
        fn from(key: SlotKey) -> Self {
            Self { generation: key.generation.0, slot: key.slot.0 }
        }
    }

    impl From<&SlotName> for SlotKey {
        fn from(name: &SlotName) -> Self {
            Self::new(name.generation, name.slot)
        }
    }

    impl FetchRequest {
        /// For the first page of all of a copy.
        pub fn whole(key: SlotKey) -> Self {
            Self {
                generation: key.generation.0,
                slot: key.slot.0,
                partitions: Some((0..u32::MAX).into()),
                maps: Some((0..u32::MAX).into()),
                max_bytes: crate::limits::MAX_FRAME_BYTES as u32,
                ..Self::default()
            }
        }
    }

    impl Role {
        /// The name that operators see.
        pub fn label(self) -> String {
            self.as_str_name().trim_start_matches("ROLE_").to_lowercase()
        }
    }

    impl SlotState {
        /// The name that operators see.
        pub fn label(self) -> String {
            self.as_str_name().trim_start_matches("SLOT_STATE_").to_lowercase()
        }
    }

    impl WorkerState {
        /// The name that operators see.
        pub fn label(self) -> String {
            self.as_str_name().trim_start_matches("WORKER_STATE_").to_lowercase()
        }
    }
}
