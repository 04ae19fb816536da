//! Slows the writes of a real server, which loads this through `LD_PRELOAD`.
#![allow(unsafe_code, reason = "it stands in for a function of the C library")]

use std::time::Duration;

use libc::{c_int, c_void, off64_t, size_t, ssize_t};

/// For each thread: 25 MB a second.
const NANOS_PER_BYTE: u64 = 40;

/// # Safety
/// As for the C library's function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pwrite64(
    file: c_int,
    bytes: *const c_void,
    length: size_t,
    offset: off64_t,
) -> ssize_t {
    std::thread::sleep(Duration::from_nanos(NANOS_PER_BYTE * length as u64));
    // SAFETY: the arguments are the caller's own.
    unsafe { libc::syscall(libc::SYS_pwrite64, file, bytes, length, offset) as ssize_t }
}
