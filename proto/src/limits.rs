//! Sizes that both ends of a connection rely on.

/// The most bytes in one block before encoding. No codec's output is larger than its input.
pub const MAX_RAW_BLOCK_BYTES: usize = 128 << 10;

/// The most bytes in one block as stored, with its header.
pub const MAX_BLOCK_BYTES: usize = crate::block::HEADER_BYTES + MAX_RAW_BLOCK_BYTES;

/// The most bytes in one pushed frame or fetched page.
pub const MAX_FRAME_BYTES: usize = 1 << 20;

/// The bytes that a sender may have on their way to one worker without credit.
pub const UNCREDITED_BYTES: usize = 256 << 10;

/// The most partitions in a shuffle. It is twice what Spark's own serialized shuffle takes.
pub const MAX_PARTITIONS: u32 = 1 << 25;

/// The most bytes in one record. It is also the most that a Java array holds.
pub const MAX_RECORD_BYTES: usize = i32::MAX as usize - 16;

/// The most copies of a slot: a primary and its peer.
pub const MAX_COPIES: u32 = 2;

/// The most bytes in an application's label, a zone or a tag.
pub const MAX_LABEL_BYTES: usize = 1024;

/// The most tags on a worker.
pub const MAX_TAGS: usize = 64;

/// The most bytes in a request to a master. It fits a worker's list of a million copies.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

/// The most bytes in a master's answer, or in a message between masters.
pub const MAX_CONTROL_MESSAGE_BYTES: usize = 256 << 20;
