//! How a session ended, for the exit status and the JSON document.

use std::time::Duration;

use anyhow::Error;

use crate::testpmd::mode::Mode;
use crate::testpmd::stats::Stats;

/// Why a session ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    Input,
    Duration,
    Signal,
    Quit,
    /// The error itself is collected when the threads are halted or the cards closed, if not
    /// before.
    Error,
}

pub struct Outcome {
    pub stop: StopReason,
    pub mode: Mode,
    /// The time spent forwarding.
    pub elapsed: Duration,
    /// The final counters. There are none if a card has failed, because they cannot be read.
    pub snapshot: Option<Stats>,
    pub errors: Vec<Error>,
}

impl Outcome {
    /// The errors' texts, each once: a dead card fails every later call in the same words.
    pub fn error_lines(&self) -> Vec<String> {
        let mut lines: Vec<String> = self.errors.iter().map(Error::to_string).collect();
        lines.dedup();
        lines
    }
}
