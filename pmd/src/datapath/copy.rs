//! Copying frames between buffers and rings.
#![allow(unsafe_code)]

const LINE: usize = 64;

/// Copies `len` bytes, at least one, and perhaps the rest of their last 64. With fixed sizes the compiler
/// uses vector moves, where a call of `memcpy` would cost more than a small frame's copy.
///
/// # Safety
///
/// Both pointers are good for `len` rounded up to a multiple of 64, and those ranges do not overlap.
#[inline(always)]
pub(crate) unsafe fn copy_lines(source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: as the caller says.
    unsafe {
        target.copy_from_nonoverlapping(source, LINE);
        if len > LINE {
            if len <= 2 * LINE {
                target
                    .add(LINE)
                    .copy_from_nonoverlapping(source.add(LINE), LINE);
            } else {
                target
                    .add(LINE)
                    .copy_from_nonoverlapping(source.add(LINE), len - LINE);
            }
        }
    }
}
