//! The loops that run once for each packet. Their AVX2 and portable forms give equal results.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod dispatch;
mod formats;
mod portable;
#[cfg(test)]
mod tests;

pub(crate) use dispatch::Simd;
pub(crate) use formats::{CQE_BYTE_COUNT, Counts, MiniCqe};
