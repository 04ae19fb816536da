//! Whole clusters in one process. They are one program because each takes long to link.

mod disks;
mod lifecycle;
mod losses;
mod memory;
mod overflow;
mod overload;
mod reads;
mod repairs;
mod replication;
mod requests;
mod serverless;
