//! How every tool meets its user: errors, exit status, output and signals.

use std::fmt;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};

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
    let _ = writeln!(io::stderr(), "{tool}: {error}");
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

/// Where a tool prints. With `--json`, text moves to standard error to make way for the document.
#[derive(Clone, Copy, Debug)]
pub struct Console {
    json: bool,
}

impl Console {
    /// Makes the console of a run. `json` is whether `--json` was given.
    pub fn new(json: bool) -> Self {
        Self { json }
    }

    /// Prints text for a person, and ends the line.
    pub fn text(self, text: impl fmt::Display) -> Result<()> {
        match self.json {
            true => print(io::stderr().lock(), text),
            false => print(io::stdout().lock(), text),
        }
    }

    /// Prints text at once, and leaves the line open, as for a prompt.
    pub fn begin_line(self, text: &str) -> Result<()> {
        let out: &mut dyn Write = match self.json {
            true => &mut io::stderr(),
            false => &mut io::stdout(),
        };
        let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
        written.map_err(|error| anyhow::anyhow!("cannot print: {error}"))
    }

    /// Prints the run's one document, if `--json` was given.
    pub fn document(self, document: &serde_json::Value) -> Result<()> {
        match self.json {
            true => print(io::stdout().lock(), format_args!("{document:#}")),
            false => Ok(()),
        }
    }
}

fn print(mut out: impl Write, text: impl fmt::Display) -> Result<()> {
    writeln!(out, "{text}").map_err(|error| anyhow::anyhow!("cannot print: {error}"))
}

/// Notes Ctrl-C and SIGTERM, so that a tool can stop its cards before it ends.
#[derive(Debug)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// From now on neither signal ends the process.
    pub fn catch() -> Result<Self> {
        let flag = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&flag))
                .context("cannot catch signals")?;
        }
        Ok(Self(flag))
    }

    /// Whether one of the signals has arrived.
    pub fn arrived(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
