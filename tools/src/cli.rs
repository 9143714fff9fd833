//! What every tool's `main` needs: error messages, the exit status, output and signals.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use mlx_pmd_model::wire::OutputPath;

use crate::console::print_to_stderr;
pub use crate::console::{Console, reserve_if_stdout};
pub use crate::signals::Interrupt;
pub use crate::usage::{Usage, usage, with_option};

/// A name for the file that standard input comes from, which no output may overwrite.
pub const STDIN: &str = "/proc/self/fd/0";

/// Turns clap's error into one line. If clap has help or a version to show, shows it and exits.
pub fn parse_error(error: &clap::Error) -> anyhow::Error {
    if !error.use_stderr() {
        error.exit();
    }
    let text = error.to_string();
    let paragraphs: Vec<String> = text
        .trim_start_matches("error: ")
        .split("\n\n")
        .take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more"))
        .map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    usage(paragraphs.join("; "))
}

/// Parses a positive number of seconds up to 1,000,000,000, such as `2` or `0.5`.
pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|duration| !duration.is_zero() && *duration <= Duration::from_secs(1_000_000_000))
        .ok_or("expected a positive number of seconds, up to 1000000000")
}

/// Runs a tool's `main`: sets up logging, prints its error as one line and picks the exit status.
pub fn run(tool: &'static str, main: impl FnOnce() -> Result<()>) -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("warn"))
        .format(move |out, record| {
            let level = record.level().as_str().to_lowercase();
            writeln!(out, "{tool}: {level}: {}", record.args())
        })
        .init();
    let Err(error) = main() else {
        return ExitCode::SUCCESS;
    };
    // The library's errors are complete lines, so printing their sources would only repeat them. If
    // standard error is closed, there is nowhere to report that either.
    let _ = print_to_stderr(&format!("{tool}: {error}\n"));
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

/// Writes a whole file. If that fails, what was at `path` stays as it was.
pub fn write_result(path: &Path, content: &[u8]) -> io::Result<()> {
    let is_new = !OutputPath::is_stdout(path) && fs::symlink_metadata(path).is_err();
    let mut file = OutputPath::new(path)?.create()?;
    let written = file.write_all(content).and_then(|()| file.flush());
    if written.is_err() && is_new {
        // A partly written result could be mistaken for a complete one.
        let _ = fs::remove_file(path);
    }
    written
}
