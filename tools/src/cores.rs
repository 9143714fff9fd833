//! The `-l` option: a list of cores, and threads pinned to them.

use std::io;
use std::str::FromStr;

use anyhow::{Result, anyhow};

/// Distinct cores in the order given, parsed from a list such as `0-3,8`. Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoreList(Vec<usize>);

impl CoreList {
    /// The core of the main thread: the first.
    pub fn main(&self) -> usize {
        self.0[0]
    }

    /// The cores for polling threads: the others, or the main core if it is the only one.
    pub fn workers(&self) -> &[usize] {
        &self.0[usize::from(self.0.len() > 1)..]
    }

    /// Whether `core` is in this list.
    pub fn contains(&self, core: usize) -> bool {
        self.0.contains(&core)
    }

    /// Whether every core of `other` is in this list.
    pub fn covers(&self, other: &CoreList) -> bool {
        other.0.iter().all(|core| self.0.contains(core))
    }

    /// Pins this thread to the main core, after trying each of the others.
    pub fn claim(&self) -> Result<()> {
        self.0.iter().rev().try_for_each(|&core| pin(core))
    }
}

impl FromStr for CoreList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const LIMIT: usize = libc::CPU_SETSIZE as usize;
        let mut cores = Vec::new();
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let range = match (first.parse(), last.parse()) {
                (Ok(first), Ok(last)) if first <= last && last < LIMIT => first..=last,
                _ => return Err(format!("expected cores below {LIMIT}, such as 0-3,8")),
            };
            for core in range {
                if cores.contains(&core) {
                    return Err(format!("core {core} is listed twice"));
                }
                cores.push(core);
            }
        }
        Ok(Self(cores))
    }
}

/// Keeps the calling thread, and the threads it starts from now on, on one core.
#[allow(unsafe_code)]
pub fn pin(core: usize) -> Result<()> {
    let bits = libc::c_ulong::BITS as usize;
    let mut mask: Vec<libc::c_ulong> = vec![0; core / bits + 1];
    mask[core / bits] = 1 << (core % bits);
    // SAFETY: the kernel reads at most the given number of bytes, which is the size of `mask`.
    if unsafe { libc::sched_setaffinity(0, size_of_val(&mask[..]), mask.as_ptr().cast()) } == 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    Err(match error.raw_os_error() {
        Some(libc::EINVAL) => anyhow!("core {core} does not exist, or this process may not use it"),
        _ => anyhow!("cannot run on core {core}: {error}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_core_is_the_main_one() {
        let list: CoreList = "4,0-2".parse().unwrap();
        assert_eq!((list.main(), list.workers()), (4, &[0, 1, 2][..]));
        assert_eq!("3".parse::<CoreList>().unwrap().workers(), [3]);
        for wrong in ["", "1,", "2-1", "0,0-1", "0-99999999", "a"] {
            assert!(wrong.parse::<CoreList>().is_err(), "{wrong}");
        }
    }
}
