//! Counts instructions with valgrind's callgrind.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, anyhow, ensure};

/// Runs `program` and returns how many instructions it spent in `function` and all that it calls.
pub fn count(
    function: &str,
    program: &Path,
    arguments: impl IntoIterator<Item: AsRef<OsStr>>,
) -> Result<u64> {
    let folder = tempfile::tempdir()?;
    let run = Command::new("valgrind")
        .current_dir(&folder)
        .args([
            "--quiet",
            "--tool=callgrind",
            "--callgrind-out-file=profile",
        ])
        .arg(format!("--toggle-collect={function}"))
        .arg(program)
        .args(arguments)
        .output()
        .map_err(|error| anyhow!("cannot run valgrind, which counts the instructions: {error}"))?;
    let complaint = String::from_utf8_lossy(&run.stderr);
    ensure!(
        run.status.success(),
        "the counted run failed: {}",
        complaint.trim()
    );
    let profile = std::fs::read_to_string(folder.path().join("profile"))?;
    let total = profile
        .lines()
        .find_map(|line| line.strip_prefix("totals: "));
    let total = total.and_then(|total| total.trim().parse().ok());
    total.filter(|&total| total > 0).ok_or_else(|| {
        anyhow!("callgrind counted nothing in {function}; was the program stripped?")
    })
}
