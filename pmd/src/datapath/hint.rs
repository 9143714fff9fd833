//! A hint to the compiler.

/// Marks the branch that calls it as rare, and emits no instruction. Without it the compiler takes
/// a fast path behind many checks for the rare one, and does not inline into it.
///
/// The standard library has this function from Rust 1.95 on.
#[cold]
#[inline]
pub(crate) fn cold_path() {}
