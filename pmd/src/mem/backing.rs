//! The three kinds of memory that can be mapped for DMA, and what owns each.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use super::pages::{Pages, host_page};
use crate::bus::Function;

pub(super) enum Backing {
    /// Pages that the driver allocated.
    Pages(Pages),
    /// Bytes that the application gave to `Memory::adopt`.
    Heap(HeapBytes),
    /// The memory of a peer device.
    Bar(BarPages),
}

/// Whole pages of a BAR.
pub(super) struct BarPages {
    pub pages: NonNull<[u8]>,
    /// Keeps the BAR mapped.
    pub _mapping: Arc<dyn Function>,
}

// SAFETY: it gives out only the address, which is the same for every thread.
unsafe impl Send for BarPages {}
// SAFETY: as above.
unsafe impl Sync for BarPages {}

/// A boxed slice, held as a raw pointer because a card may write to it at any time.
pub(super) struct HeapBytes(pub NonNull<[u8]>);

// SAFETY: it owns its bytes as a box does.
unsafe impl Send for HeapBytes {}
// SAFETY: a shared value gives out only the address.
unsafe impl Sync for HeapBytes {}

impl HeapBytes {
    pub fn new(bytes: Box<[u8]>) -> HeapBytes {
        HeapBytes(NonNull::from(Box::leak(bytes)))
    }

    pub fn into_box(self) -> Box<[u8]> {
        // SAFETY: the pointer came from a box, and `self` is not dropped.
        unsafe { Box::from_raw(std::mem::ManuallyDrop::new(self).0.as_ptr()) }
    }
}

impl Drop for HeapBytes {
    fn drop(&mut self) {
        drop(HeapBytes(self.0).into_box());
    }
}

impl Backing {
    /// The memory, rounded outwards to whole pages.
    pub fn memory(&self) -> NonNull<[u8]> {
        match self {
            Backing::Pages(pages) => pages.memory(),
            Backing::Bar(bar) => bar.pages,
            Backing::Heap(HeapBytes(bytes)) => {
                let before = bytes.addr().get() % host_page();
                let start = NonNull::new(bytes.cast::<u8>().as_ptr().wrapping_sub(before));
                let len = (before + bytes.len()).next_multiple_of(host_page());
                NonNull::slice_from_raw_parts(start.expect("the heap is not at zero"), len)
            }
        }
    }
}
