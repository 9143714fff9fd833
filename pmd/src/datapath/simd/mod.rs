//! The loops that run once for each packet. Their AVX2, NEON and portable forms give equal results.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod dispatch;
mod formats;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(test)]
mod tests;

pub(crate) use dispatch::Simd;
pub(crate) use formats::{CQE_BYTE_COUNT, Counts, MiniCqe};
