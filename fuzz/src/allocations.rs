//! Watches the size of allocations, which libFuzzer does only with a sanitizer from nightly Rust.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static LARGEST_BYTES: Cell<usize> = const { Cell::new(0) });

#[global_allocator]
static ALLOCATOR: Watched = Watched;

struct Watched;

// SAFETY: `System` does all the work, and a constant thread-local cell never allocates.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST_BYTES.set(LARGEST_BYTES.get().max(layout.size()));
        // SAFETY: the caller's duties are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The bytes of the largest allocation that `work` makes on this thread.
pub fn largest_during(work: impl FnOnce()) -> usize {
    LARGEST_BYTES.set(0);
    work();
    LARGEST_BYTES.get()
}
