//! An allocator that counts, for tests of how much memory the driver takes.
//!
//! A test binary installs it with `#[global_allocator]`. The counts are kept for each thread, so
//! tests that run in parallel do not disturb each other.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static PAUSED: Cell<bool> = const { Cell::new(false) };
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static REQUESTED: Cell<usize> = const { Cell::new(0) };
    static LARGEST: Cell<usize> = const { Cell::new(0) };
    static IN_USE: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

/// The system's allocator, with counting.
pub struct CountingAllocator;

/// The bytes that glibc takes for a block: it puts 8 before each, and rounds up to 16.
fn footprint(layout: Layout) -> isize {
    (layout.size() + 8).next_multiple_of(16) as isize
}

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !PAUSED.get() {
            ALLOCATIONS.set(ALLOCATIONS.get() + 1);
            REQUESTED.set(REQUESTED.get() + layout.size());
            LARGEST.set(LARGEST.get().max(layout.size()));
            IN_USE.set(IN_USE.get() + footprint(layout));
            PEAK.set(PEAK.get().max(IN_USE.get()));
        }
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        if !PAUSED.get() {
            IN_USE.set(IN_USE.get() - footprint(layout));
        }
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// From now on, this thread's counts leave out what models allocate while they do a card's work.
pub fn exclude_models() {
    mlx_pmd::model::set_work_hook(|working| PAUSED.set(working));
}

/// How many allocations this thread has made.
pub fn allocations() -> usize {
    ALLOCATIONS.get()
}

/// How many bytes this thread has asked for in all, whether or not it has freed them.
pub fn bytes_requested() -> usize {
    REQUESTED.get()
}

/// How many bytes this thread has allocated and not freed, with the allocator's overhead.
pub fn bytes_in_use() -> isize {
    IN_USE.get()
}

/// The most by which [`bytes_in_use`] rises during `work`.
pub fn peak_growth(work: impl FnOnce()) -> isize {
    let before = IN_USE.get();
    PEAK.set(before);
    work();
    PEAK.get() - before
}

/// Returns the result of `work`, and the size of its largest single allocation.
pub fn largest_allocation<T>(work: impl FnOnce() -> T) -> (T, usize) {
    LARGEST.set(0);
    (work(), LARGEST.get())
}
