//! Arithmetic on ring indices, which run freely and wrap at 2^32.

/// Whether `index` comes before `other`. They must be less than 2^31 apart.
#[inline(always)]
pub(super) fn is_before(index: u32, other: u32) -> bool {
    (index.wrapping_sub(other) as i32) < 0
}

/// How many entries lie from `start` up to `end`.
#[inline(always)]
pub(super) fn distance(start: u32, end: u32) -> usize {
    end.wrapping_sub(start) as usize
}
