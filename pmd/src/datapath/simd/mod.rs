//! The loops that run once for each packet. Each has an AVX2 and a portable form with equal results.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod dispatch;
mod formats;
mod portable;
#[cfg(test)]
mod tests;

pub(crate) use dispatch::Simd;
pub(crate) use formats::{CQE_BYTE_COUNT, Counts, MiniCqe};
