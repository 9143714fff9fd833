//! Counts this thread's heap allocations and anonymous mappings, and makes a chosen one fail.
//!
//! The test binary has its own allocator, and its own `mmap64` and `munmap`, which the linker
//! prefers to the C library's. So the driver needs no test hook.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::thread::LocalKey;

use mlx_pmd::model::{Iommu, set_work_hook};

/// The driver must survive the failure of any heap allocation that is larger than this.
pub const SMALL: usize = 1 << 20;

/// One source of memory: the heap, or `mmap`.
pub struct Source {
    /// How often the driver has asked.
    asked: Cell<u64>,
    refused: Cell<Option<u64>>,
    /// The bytes that are allocated and not yet freed, by the driver or anyone else.
    held: Cell<isize>,
}

thread_local! {
    /// Only allocations larger than `SMALL` count as requests.
    pub static HEAP: Source = const { Source::new() };
    pub static PAGES: Source = const { Source::new() };
    static DRIVER_RUNS: Cell<bool> = const { Cell::new(false) };
    static IOMMU: RefCell<Option<Iommu>> = const { RefCell::new(None) };
    static FREED_WHILE_MAPPED: Cell<bool> = const { Cell::new(false) };
}

impl Source {
    const fn new() -> Source {
        Source {
            asked: Cell::new(0),
            refused: Cell::new(None),
            held: Cell::new(0),
        }
    }

    pub fn asked(&self) -> u64 {
        self.asked.get()
    }

    /// Refuses one request, counted from 0.
    pub fn refuse(&self, nth: u64) {
        self.refused.set(Some(nth));
    }

    /// Counts a request if the driver makes it, and returns whether it may succeed.
    fn grants(&self) -> bool {
        !DRIVER_RUNS.get() || Some(self.asked.replace(self.asked() + 1)) != self.refused.get()
    }
}

fn hold(source: &'static LocalKey<Source>, bytes: isize) {
    source.with(|source| source.held.update(|held| held + bytes));
}

/// The bytes in use on the heap, and in mappings.
pub fn held() -> [isize; 2] {
    [&HEAP, &PAGES].map(|source| source.with(|source| source.held.get()))
}

/// Starts counting requests from zero. What a model allocates for a card's work does not count.
pub fn begin() {
    for source in [&HEAP, &PAGES] {
        source.with(|source| (source.asked.take(), source.refused.take()));
    }
    set_work_hook(|model_works| DRIVER_RUNS.set(!model_works));
    DRIVER_RUNS.set(true);
}

/// From now on, it is an error to free a page that is still mapped in `iommu`.
pub fn watch_mappings(iommu: Option<Iommu>) {
    IOMMU.replace(iommu);
}

/// Stops counting, and returns whether a page was freed while it was mapped.
pub fn end() -> bool {
    set_work_hook(|_| ());
    DRIVER_RUNS.set(false);
    watch_mappings(None);
    FREED_WHILE_MAPPED.take()
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// Resizes a heap block from `old` to `new` bytes by calling `system`, unless this request is to
/// fail.
fn allocate(old: usize, new: usize, system: impl FnOnce() -> *mut u8) -> *mut u8 {
    if new > SMALL && !HEAP.with(Source::grants) {
        return std::ptr::null_mut();
    }
    hold(&HEAP, new as isize - old as isize);
    system()
}

// SAFETY: each call either fails, as any may, or goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the ones that `System` needs.
        allocate(0, layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        allocate(0, layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        let system = || unsafe { System.realloc(memory, layout, size) };
        allocate(layout.size(), size, system)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        hold(&HEAP, -(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    at: *mut c_void,
    len: usize,
    protection: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> *mut c_void {
    if flags & libc::MAP_ANONYMOUS != 0 && !PAGES.with(Source::grants) {
        // SAFETY: this is the thread's own `errno`.
        unsafe { libc::__errno_location().write(libc::ENOMEM) };
        return libc::MAP_FAILED;
    }
    hold(&PAGES, len as isize);
    // SAFETY: the caller's promises are those of this, the same call under its other name.
    unsafe { libc::mmap(at, len, protection, flags, file, offset) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(at: *mut c_void, len: usize) -> c_int {
    let reaches = |iommu: &Iommu| iommu.reaches(at.addr()..at.addr() + len);
    if DRIVER_RUNS.get() && IOMMU.with_borrow(|iommu| iommu.as_ref().is_some_and(reaches)) {
        FREED_WHILE_MAPPED.set(true);
    }
    hold(&PAGES, -(len as isize));
    // SAFETY: the caller's promises are those of the system call.
    unsafe { libc::syscall(libc::SYS_munmap, at, len) as c_int }
}
