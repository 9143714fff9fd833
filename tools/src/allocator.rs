//! A global allocator that turns running out of heap into an ordinary error exit.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};

/// Wraps the system's allocator, and holds the tool's name. When an allocation fails, where Rust
/// would abort, it prints one line and exits with status 1. The kernel then stops the cards, as it
/// does after any exit.
pub struct ExitOnOom(pub &'static str);

impl ExitOnOom {
    #[inline]
    fn exit_if_null(&self, memory: *mut u8, size: usize) -> *mut u8 {
        if memory.is_null() {
            self.exit(size);
        }
        memory
    }

    #[cold]
    fn exit(&self, size: usize) -> ! {
        // Standard error has no buffer, so this does not allocate.
        let _ = writeln!(
            io::stderr(),
            "{}: cannot allocate {size} bytes; ask for less, or raise `ulimit -v`",
            self.0
        );
        // This is `_exit`, which runs no exit handler that could allocate.
        signal_hook::low_level::exit(1)
    }
}

// SAFETY: every call goes to the system's allocator unchanged, and none unwinds.
unsafe impl GlobalAlloc for ExitOnOom {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the ones that `System` needs.
        self.exit_if_null(unsafe { System.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        self.exit_if_null(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        self.exit_if_null(unsafe { System.realloc(memory, layout, size) }, size)
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}
