//! Staying inside a cap on the process's memory.
//!
//! A heap that cannot grow aborts the process. So each step that takes much memory first checks that
//! a margin will be left, and the small allocations between such steps live on that.
#![allow(unsafe_code)]

use std::io;

use memmap2::MmapOptions;

/// Several times the private lists of the longest queue.
const MARGIN: usize = 16 << 20;

/// The lower of the caps on address space and on data, with the option of `ulimit` that sets it.
fn cap() -> Option<(u64, char)> {
    let caps = [(libc::RLIMIT_AS, 'v'), (libc::RLIMIT_DATA, 'd')].map(|(resource, option)| {
        let mut limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: the call writes one `rlimit`.
        unsafe { libc::getrlimit(resource, &mut limit) };
        (limit.rlim_cur, option)
    });
    let lowest = caps.into_iter().min();
    lowest.filter(|&(bytes, _)| bytes != libc::RLIM_INFINITY)
}

/// Fails unless the process may grow by `bytes` and the margin.
pub(crate) fn check_room(bytes: usize) -> io::Result<()> {
    let Some((cap, option)) = cap() else {
        return Ok(());
    };
    let mut trial = MmapOptions::new();
    let trial = trial.len(bytes.saturating_add(MARGIN)).no_reserve_swap();
    trial.map_anon().map(drop).map_err(|_| {
        let why = format!(
            "too little is left of the {cap} bytes that this process may have; raise `ulimit -{option}`"
        );
        io::Error::new(io::ErrorKind::OutOfMemory, why)
    })
}
