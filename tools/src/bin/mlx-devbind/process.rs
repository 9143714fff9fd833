//! What the kernel allows this process.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, anyhow};
use mlx_pmd::Host;

const CAP_IPC_LOCK: u32 = 14;

pub fn read(host: &Host, path: &str) -> Result<String> {
    let path = host.path(path);
    let text = std::fs::read_to_string(&path);
    let text = text.map_err(|cause| anyhow!("cannot read {}: {cause}", path.display()))?;
    Ok(text.trim().into())
}

/// The first word after `label` in a file of /proc/self.
pub fn own(host: &Host, file: &str, label: &str) -> Result<String> {
    let text = read(host, &format!("proc/self/{file}"))?;
    let rest = text.lines().find_map(|line| line.strip_prefix(label));
    let word = rest.and_then(|rest| rest.split_whitespace().next());
    word.map(String::from)
        .ok_or_else(|| anyhow!("/proc/self/{file} has no {label:?}"))
}

/// How many bytes VFIO lets the process map, if it sets a limit.
pub fn memlock_limit(host: &Host) -> Result<Option<u64>> {
    let capabilities = u64::from_str_radix(&own(host, "status", "CapEff:")?, 16)?;
    let limit = own(host, "limits", "Max locked memory")?;
    // The capability counts only in the first user namespace, which alone maps every user.
    let contained = read(host, "proc/self/uid_map").is_ok_and(|map| !map.ends_with(" 4294967295"));
    if (capabilities >> CAP_IPC_LOCK & 1 == 1 && !contained) || limit == "unlimited" {
        return Ok(None);
    }
    Ok(Some(limit.parse()?))
}

/// Whether the process could open `path` to read and write. Opening a VFIO group would claim it.
#[allow(unsafe_code)]
pub fn may_open(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the call reads a C string.
    match unsafe { libc::access(path.as_ptr(), libc::R_OK | libc::W_OK) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
