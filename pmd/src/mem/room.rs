//! Staying inside a cap on the process's memory.
//!
//! A heap that cannot grow aborts the process. So each step that takes much memory first checks that
//! a margin will be left, and the small allocations between such steps live on that.
#![allow(unsafe_code)]

use std::{fs, io};

/// Several times the private lists of the longest queue.
const MARGIN: u64 = 16 << 20;

/// Fails unless the process may grow by `bytes` and the margin.
pub(crate) fn check_room(bytes: usize) -> io::Result<()> {
    for (resource, figure, option) in [
        (libc::RLIMIT_AS, "VmSize:", 'v'),
        (libc::RLIMIT_DATA, "VmData:", 'd'),
    ] {
        let mut limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: the call writes one `rlimit`.
        unsafe { libc::getrlimit(resource, &mut limit) };
        let cap = limit.rlim_cur;
        if cap != libc::RLIM_INFINITY && (used(figure)? + MARGIN).saturating_add(bytes as u64) > cap
        {
            let why = format!(
                "too little is left of the {cap} bytes that this process may have; raise `ulimit -{option}`"
            );
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, why));
        }
    }
    Ok(())
}

/// A trial mapping would tell too, but would take the margin from other threads meanwhile.
fn used(figure: &str) -> io::Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let mut words = status.split_whitespace().skip_while(|&word| word != figure);
    let kib = words.nth(1).and_then(|number| number.parse::<u64>().ok());
    Ok(kib.ok_or(io::ErrorKind::InvalidData)? << 10)
}
