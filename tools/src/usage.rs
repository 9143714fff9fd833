//! The error for a wrong command line, which has an exit status of its own.

use std::fmt;

use anyhow::anyhow;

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
pub fn with_option(option: impl fmt::Display, error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error = error.into();
    match error.is::<Usage>() {
        true => usage(format!("{option}: {error}")),
        false => anyhow!("{option}: {error}"),
    }
}
