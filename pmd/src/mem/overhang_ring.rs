//! A ring into which an item of several entries can be written in one piece, wherever it starts.
//!
//! ```text
//! | ring: 3 | 4 |  ...  | 1 | 2 | spare: 3 | 4 | ...
//!         ^----------------------- copied ---'
//! ```
//!
//! Spare entries follow the ring's end. What an item has there is copied to the ring's start before
//! the card is told of it, so the code that writes items never has to wrap.
#![allow(unsafe_code)]

use std::ops::Deref;

use super::{Domain, Entry, Ring};
use crate::error::Result;

/// `WINDOW` bytes can be written from any entry on.
pub(crate) struct OverhangRing<const N: usize, const WINDOW: usize>(Ring<N>);

impl<const N: usize, const WINDOW: usize> OverhangRing<N, WINDOW> {
    pub fn new(domain: &Domain, len: usize) -> Result<Self> {
        Ring::allocate(domain, &[], len, WINDOW.div_ceil(N)).map(OverhangRing)
    }

    /// The bytes from the entry at `index` on.
    #[inline(always)]
    pub fn window(&self, index: u32) -> &Entry<WINDOW> {
        // SAFETY: the spare entries hold whatever part of the window lies past the ring's end.
        unsafe { self.0.pointer_to(index).cast().as_ref() }
    }

    /// Finishes an item of `count` entries that was written to the window at `index`.
    #[inline(always)]
    pub fn wrap(&self, index: u32, count: usize) {
        if self.position(index) + count > self.len() as usize {
            self.copy_overhang(index, count);
        }
    }

    #[cold]
    fn copy_overhang(&self, index: u32, count: usize) {
        let written = Entry::split::<N>(std::slice::from_ref(self.window(index)));
        let overhang = &written[self.len() as usize - self.position(index)..count];
        for (entry, spare) in self.contiguous(0, overhang.len()).iter().zip(overhang) {
            entry.write(0, &spare.to_array());
        }
    }
}

impl<const N: usize, const WINDOW: usize> Deref for OverhangRing<N, WINDOW> {
    type Target = Ring<N>;

    #[inline(always)]
    fn deref(&self) -> &Ring<N> {
        &self.0
    }
}
