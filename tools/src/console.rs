//! Standard output and standard error.
//!
//! Standard output carries one thing only: the document of `--json`, a capture or a result file
//! that the user sent there, or else the text. If it is taken, text goes to standard error.

use std::fmt;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::{Result, anyhow};
use mlx_pmd_model::wire::{OutputFile, OutputPath};

use crate::cli::usage;
use crate::signals;

const TEXT: &str = "this run's text";

/// What standard output carries, in the words of an error message.
static STDOUT_CARRIES: OnceLock<String> = OnceLock::new();
static STDOUT: Stream = Stream(Mutex::new(None));
static STDERR: Stream = Stream(Mutex::new(None));

/// Unlike `io::Stdout`, an [`OutputFile`] does not wait for a full pipe once a signal has arrived.
struct Stream(Mutex<Option<OutputFile>>);

impl Stream {
    fn print(&self, descriptor: BorrowedFd<'_>, text: &str) -> Result<()> {
        let mut file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let written = match &mut *file {
            Some(file) => file.write_all(text.as_bytes()),
            None => OutputFile::duplicate(descriptor)
                .and_then(|opened| file.insert(opened).write_all(text.as_bytes())),
        };
        written.map_err(|error| anyhow!("cannot print: {error}"))
    }
}

pub(crate) fn print_to_stderr(text: &str) -> Result<()> {
    STDERR.print(io::stderr().as_fd(), text)
}

/// If `path` is standard output, keeps that for the file of `option` alone.
pub fn reserve_if_stdout(option: &str, path: &Path) -> Result<()> {
    if !OutputPath::is_stdout(path) {
        return Ok(());
    }
    STDOUT_CARRIES.set(option.into()).map_err(|_| {
        let other = STDOUT_CARRIES.wait();
        usage(format!(
            "{option} cannot share standard output with {other}"
        ))
    })
}

/// Where a tool prints.
#[derive(Clone, Copy, Debug)]
pub struct Console {
    json: bool,
}

impl Console {
    /// Makes the console of a run. `json` is whether `--json` was given.
    pub fn new(json: bool) -> Self {
        if json {
            STDOUT_CARRIES.get_or_init(|| "--json".into());
        }
        Self { json }
    }

    /// Whether text goes to standard output. If so, nothing else can from now on.
    pub fn uses_stdout(self) -> bool {
        STDOUT_CARRIES.get_or_init(|| TEXT.into()) == TEXT
    }

    /// Prints text for a person, and ends the line.
    pub fn text(self, text: impl fmt::Display) -> Result<()> {
        self.begin_line(&format!("{text}\n"))
    }

    /// Prints text at once, and leaves the line open, as for a prompt.
    pub fn begin_line(self, text: &str) -> Result<()> {
        let printed = match self.uses_stdout() {
            true => STDOUT.print(io::stdout().as_fd(), text),
            false => print_to_stderr(text),
        };
        // A signal often takes the terminal or the pipe's reader with it. The run still has to
        // stop its cards and complete its files.
        if signals::arrived() { Ok(()) } else { printed }
    }

    /// Prints the run's one document, if `--json` was given.
    pub fn document(self, document: &serde_json::Value) -> Result<()> {
        match self.json {
            true => STDOUT.print(io::stdout().as_fd(), &format!("{document:#}\n")),
            false => Ok(()),
        }
    }
}
