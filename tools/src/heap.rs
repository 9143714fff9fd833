//! What a tool does when its heap cannot grow.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};

/// The system's allocator, for the tool of this name. Where Rust would abort, it prints one line and
/// exits with status 1. The kernel then stops the cards, as it does after any exit.
pub struct Heap(pub &'static str);

impl Heap {
    #[inline]
    fn granted(&self, memory: *mut u8, size: usize) -> *mut u8 {
        if memory.is_null() {
            self.give_up(size);
        }
        memory
    }

    #[cold]
    fn give_up(&self, size: usize) -> ! {
        // Standard error has no buffer, so this does not allocate.
        let _ = writeln!(
            io::stderr(),
            "{}: cannot allocate {size} bytes; ask for less, or raise `ulimit -v`",
            self.0
        );
        // SAFETY: the call takes no pointer, and runs no code that could allocate.
        unsafe { libc::_exit(1) }
    }
}

// SAFETY: every call goes to the system's allocator unchanged, and none unwinds.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the ones that `System` needs.
        self.granted(unsafe { System.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        self.granted(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        self.granted(unsafe { System.realloc(memory, layout, size) }, size)
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}
