//! Memory on a card that a BAR exposes, such as the MTT of an InfiniHost in Tavor mode.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use super::Function;

/// An array of 64-bit words in a BAR, which the driver only writes.
pub(crate) struct BarMemory {
    words: NonNull<u64>,
    len: usize,
    _mapping: Arc<dyn Function>,
}

// SAFETY: the words are only ever stored to, each in one access, which any thread may do.
unsafe impl Send for BarMemory {}
// SAFETY: as above.
unsafe impl Sync for BarMemory {}

impl BarMemory {
    /// `None` unless `len` words from `offset` on lie in a BAR that is mapped.
    pub fn new(
        function: &Arc<dyn Function>,
        bar: u8,
        offset: u64,
        len: usize,
    ) -> Option<BarMemory> {
        let words = function
            .mapped(bar, offset, len.checked_mul(8)?)?
            .cast::<u64>();
        words.is_aligned().then(|| BarMemory {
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
