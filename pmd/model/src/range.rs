//! Helpers for ranges of addresses.

use std::ops::Range;

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Returns the range of `len` bytes from `start`, cut off at the end of the address space.
pub fn range_at(start: u64, len: u64) -> Range<u64> {
    start..start.saturating_add(len)
}
