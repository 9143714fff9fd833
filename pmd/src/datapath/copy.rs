//! Copying frames between buffers and rings.
#![allow(unsafe_code)]

use std::sync::atomic::{Ordering, compiler_fence};

const LINE: usize = 64;

/// Copies `len` bytes and the rest of their last 64, or 64 if `len` is zero. With a fixed size the compiler
/// uses vector moves, where a call of `memcpy` would cost more than a small frame's copy.
///
/// # Safety
///
/// Both pointers are good for that many bytes, and those ranges do not overlap.
#[inline(always)]
pub(crate) unsafe fn copy_lines(source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: as the caller says.
    let copy = |at: usize| unsafe {
        target
            .add(at)
            .copy_from_nonoverlapping(source.add(at), LINE)
    };
    copy(0);
    let mut at = LINE;
    while at < len {
        copy(at);
        at += LINE;
        // This emits no instruction. It keeps the compiler from turning the loop into that call.
        compiler_fence(Ordering::SeqCst);
    }
}
