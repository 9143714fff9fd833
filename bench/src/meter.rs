//! Measures the heap and the time that the driver uses, leaving out the model's share. It replaces
//! the global allocator to do so.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::time::{Duration, Instant};

use mlx_pmd_tools::allocator::ExitOnOom;

thread_local! {
    /// When the model began its present work, and how long all its earlier work took.
    static IN_MODEL: Cell<Option<Instant>> = const { Cell::new(None) };
    static MODEL_TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    pub static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static HEAP: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

const SYSTEM: ExitOnOom = ExitOnOom("mlx-bench");

struct Counting;

/// Counts an allocation at the size that glibc gives it: with an 8-byte header, rounded up to 16
/// bytes, and at least 32.
fn count(size: usize, sign: isize) {
    if IN_MODEL.get().is_none() {
        ALLOCATIONS.set(ALLOCATIONS.get() + usize::from(sign > 0));
        HEAP.set(HEAP.get() + sign * (size + 8).next_multiple_of(16).max(32) as isize);
        PEAK.set(PEAK.get().max(HEAP.get()));
    }
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 1);
        // SAFETY: the caller's promises are the ones that it needs.
        unsafe { SYSTEM.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 1);
        // SAFETY: as above.
        unsafe { SYSTEM.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(layout.size(), -1);
        count(size, 1);
        // SAFETY: as above.
        unsafe { SYSTEM.realloc(memory, layout, size) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        count(layout.size(), -1);
        // SAFETY: as above.
        unsafe { SYSTEM.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Adds up the time of calls into the driver, and tracks the peak of the heap.
pub struct Meter {
    heap_before: isize,
    pub total: Duration,
    pub longest: Duration,
}

impl Meter {
    pub fn start() -> Meter {
        mlx_pmd::model::set_work_hook(|working| {
            if let Some(since) = IN_MODEL.replace(working.then(Instant::now)) {
                MODEL_TIME.set(MODEL_TIME.get() + since.elapsed());
            }
        });
        PEAK.set(HEAP.get());
        Meter {
            heap_before: HEAP.get(),
            total: Duration::ZERO,
            longest: Duration::ZERO,
        }
    }

    /// Adds the time of one call, less the model's share of it.
    pub fn time<T>(&mut self, call: impl FnOnce() -> T) -> T {
        let (model, start) = (MODEL_TIME.get(), Instant::now());
        let result = call();
        let own = start.elapsed().saturating_sub(MODEL_TIME.get() - model);
        (self.total, self.longest) = (self.total + own, self.longest.max(own));
        result
    }

    /// The most by which the heap has grown since the start.
    pub fn peak_bytes(&self) -> usize {
        (PEAK.get() - self.heap_before) as usize
    }
}
