//! A card's own memory, seen through a BAR.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use super::Function;

/// An array of 64-bit words.
pub(crate) struct Window {
    words: NonNull<u64>,
    len: usize,
    _mapping: Arc<dyn Function>,
}

// SAFETY: the words are only ever stored to, each in one access, which any thread may do.
unsafe impl Send for Window {}
// SAFETY: as above.
unsafe impl Sync for Window {}

impl Window {
    /// `None` unless `len` words from `offset` on lie in a BAR that is mapped.
    pub fn new(function: &Arc<dyn Function>, bar: u8, offset: u64, len: usize) -> Option<Window> {
        let words = function
            .mapped(bar, offset, len.checked_mul(8)?)?
            .cast::<u64>();
        words.is_aligned().then(|| Window {
            words,
            len,
            _mapping: function.clone(),
        })
    }

    /// Stores `value`, already in the card's byte order.
    #[inline(always)]
    pub fn store(&self, index: usize, value: u64) {
        assert!(index < self.len);
        // SAFETY: `new` checked the range and its alignment, and `_mapping` keeps the BAR mapped.
        unsafe { self.words.add(index).write_volatile(value) };
    }
}
