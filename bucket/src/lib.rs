//! Slot files in object storage, for workers whose disks are full and for clients with no cluster.
//!
//! An object is written once, by an [`Upload`], and read through a [`Cache`] of byte ranges. It
//! belongs to an [`Owner`], whose lease keeps [`Bucket::survey`] from taking it for garbage.

mod bucket;
mod cache;
mod check;
mod failure;
mod garbage;
mod layout;
mod location;
mod read;
mod s3_options;
mod upload;

pub use crate::bucket::Bucket;
pub use crate::cache::Cache;
pub use crate::garbage::Holding;
pub use crate::layout::{Name, Object, Owner};
pub use crate::location::Location;
pub use crate::read::Located;
pub use crate::upload::{PART_BYTES, Upload};
