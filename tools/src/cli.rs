//! How every tool meets its user: errors, exit status, output and signals.

use std::fmt;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use mlx_pmd_model::wire::OutputPath;

use crate::console::print_to_stderr;
pub use crate::console::{Console, reserve_if_stdout};
pub use crate::signals::Interrupt;

/// A name for the file that standard input comes from, which no output may overwrite.
pub const STDIN: &str = "/proc/self/fd/0";

/// A wrong command line. A tool that ends with it exits with status 2.
#[derive(Debug)]
pub struct Usage(String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// Makes a [`Usage`] error.
pub fn usage(problem: impl fmt::Display) -> anyhow::Error {
    Usage(problem.to_string()).into()
}

/// Puts the option that caused `error` before its message. A [`Usage`] error stays one.
pub fn of_option(option: impl fmt::Display, error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error = error.into();
    match error.is::<Usage>() {
        true => usage(format!("{option}: {error}")),
        false => anyhow!("{option}: {error}"),
    }
}

/// Turns clap's complaint into one line. If clap has help or a version to show, shows it and exits.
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
    // The library's errors are complete lines, so their sources would only repeat them. And with
    // standard error gone there is nobody left to tell.
    let _ = print_to_stderr(&format!("{tool}: {error}\n"));
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

/// Writes a whole file. If that fails, what was at `path` stays as it was.
pub fn write_result(path: &Path, content: &[u8]) -> io::Result<()> {
    let is_new = !OutputPath::is_stdout(path) && fs::symlink_metadata(path).is_err();
    let mut file = OutputPath::new(path)?.create()?;
    let written = file.write_all(content).and_then(|()| file.flush());
    if written.is_err() && is_new {
        // Half a result could be taken for a whole one.
        let _ = fs::remove_file(path);
    }
    written
}
