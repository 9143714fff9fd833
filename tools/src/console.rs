//! Decides what goes to standard output and what to standard error.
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

use crate::signals;
use crate::usage::usage;

const TEXT: &str = "this run's text";

/// What standard output is reserved for, worded for an error message.
static STDOUT_USER: OnceLock<String> = OnceLock::new();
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

/// If `path` is standard output, reserves that for the file of `option`. Fails if it is taken.
pub fn reserve_if_stdout(option: &str, path: &Path) -> Result<()> {
    if !OutputPath::is_stdout(path) {
        return Ok(());
    }
    STDOUT_USER.set(option.into()).map_err(|_| {
        let other = STDOUT_USER.wait();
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
            STDOUT_USER.get_or_init(|| "--json".into());
        }
        Self { json }
    }

    /// Whether text goes to standard output. If so, this reserves it for text.
    pub fn uses_stdout(self) -> bool {
        STDOUT_USER.get_or_init(|| TEXT.into()) == TEXT
    }

    /// Prints text for a person, and ends the line.
    pub fn print_line(self, text: impl fmt::Display) -> Result<()> {
        self.print(&format!("{text}\n"))
    }

    /// Prints text at once, and leaves the line open, as for a prompt.
    pub fn print(self, text: &str) -> Result<()> {
        let printed = match self.uses_stdout() {
            true => STDOUT.print(io::stdout().as_fd(), text),
            false => print_to_stderr(text),
        };
        // After a signal, the terminal or the pipe's reader is often gone. The error is ignored,
        // because the run still has to stop its cards and complete its files.
        if signals::arrived() { Ok(()) } else { printed }
    }

    /// Prints the run's one document, if `--json` was given.
    pub fn print_json(self, document: &serde_json::Value) -> Result<()> {
        match self.json {
            true => STDOUT.print(io::stdout().as_fd(), &format!("{document:#}\n")),
            false => Ok(()),
        }
    }
}
