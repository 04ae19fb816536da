//! The natives of `io.humpyard.spark.Native`, whose Javadoc states each one's contract.
//! They only carry values across: retries, codecs and checks are in the client.
#![allow(unsafe_code, reason = "JNI needs exported symbols and raw handles")]

mod application;
mod edge;
mod losses;
mod reader;
mod writer;

/// Arena pages and frames come and go at memory speed, which the system allocator does with a
/// system call and fresh page faults each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
