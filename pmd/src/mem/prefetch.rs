//! Asking for a cache line ahead of its use.
#![allow(unsafe_code)]

use std::arch::asm;

/// Starts to fetch, for writing, the cache line `LINES` past that of `item`, wherever that is.
#[inline(always)]
pub(crate) fn prefetch<const LINES: usize>(item: &impl Sized) {
    // SAFETY: a prefetch changes no register and no memory, and does not fault.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{} + {}]", in(reg) item, const LINES * 64, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}, {}]", in(reg) item, const LINES * 64, options(nostack, preserves_flags, readonly));
    }
}
