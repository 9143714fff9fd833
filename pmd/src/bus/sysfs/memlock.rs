//! Reads the locked-memory limit, against which VFIO counts every byte that it maps for DMA.

use std::{fs, io};

use super::Host;
use crate::error::{During, Error, Result};

/// The capability's bit in `CapEff`, from `linux/capability.h`.
const CAP_IPC_LOCK: u32 = 14;

impl Host {
    /// Checks that this process may lock `needed` bytes of DMA memory. Returns the limit in bytes,
    /// or `None` if no limit applies.
    ///
    /// # Errors
    ///
    /// [`Error::MemoryLock`] if the limit is lower, and [`Error::System`] if `/proc` does not give it.
    pub fn check_memlock(&self, needed: u64) -> Result<Option<u64>> {
        let capabilities = self.process_field("status", "CapEff:", |word| {
            u64::from_str_radix(word, 16).ok()
        })?;
        let limit = self.process_field("limits", "Max locked memory", |word| match word {
            "unlimited" => Some(None),
            bytes => bytes.parse().ok().map(Some),
        })?;
        // CAP_IPC_LOCK lifts the limit only in the initial user namespace, which maps every user id.
        let in_child_namespace = fs::read_to_string(self.path("proc/self/uid_map"))
            .is_ok_and(|map| !map.trim_end().ends_with(" 4294967295"));
        let is_exempt = capabilities >> CAP_IPC_LOCK & 1 == 1 && !in_child_namespace;
        match limit.filter(|_| !is_exempt) {
            Some(allowed) if allowed < needed => Err(Error::MemoryLock { needed, allowed }),
            limit => Ok(limit),
        }
    }

    /// Parses the first word after `label` in a file of `/proc/self`.
    fn process_field<T>(&self, file: &str, label: &str, parse: fn(&str) -> Option<T>) -> Result<T> {
        let path = self.path("proc/self").join(file);
        let field = fs::read_to_string(&path).and_then(|text| {
            let mut rests = text.lines().filter_map(|line| line.strip_prefix(label));
            let value = rests.find_map(|rest| parse(rest.split_whitespace().next()?));
            value.ok_or_else(|| io::Error::other(format!("it has no {label:?}")))
        });
        field.during(format_args!("read {}", path.display()))
    }
}
