//! Turns running into `ulimit -v` or `ulimit -d` into an error.
//!
//! A Rust program aborts when a small heap allocation fails. So each call that takes much memory first
//! makes a fallible trial allocation, large enough to cover the small ones that follow it too.

use std::io;

use memmap2::MmapOptions;
use rustix::process::{Resource, getrlimit};

/// Several times what the longest queue allocates on the heap.
const MARGIN: usize = 16 << 20;

/// Fails, naming the limit, unless the process may grow by `bytes` and the margin.
pub(crate) fn check_memory_limit(bytes: usize) -> io::Result<()> {
    let limits = [(Resource::As, 'v'), (Resource::Data, 'd')].into_iter();
    let remedies: Vec<_> = limits
        .filter_map(|(resource, option)| {
            let limit = getrlimit(resource).current?;
            Some(format!(
                "the {limit} bytes that this process may have; raise `ulimit -{option}`"
            ))
        })
        .collect();
    let mut trial = MmapOptions::new();
    trial.len(bytes.saturating_add(MARGIN)).no_reserve_swap();
    if remedies.is_empty() || trial.map_anon().is_ok() {
        return Ok(());
    }
    let why = format!("too little is left of {}", remedies.join(", or of "));
    Err(io::Error::new(io::ErrorKind::OutOfMemory, why))
}
