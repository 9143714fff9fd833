//! Going on after firmware has refused a command that Linux's driver also does without.
//!
//! A function does not always own what it configures. The port may be shared with other hosts or be
//! managed by a BlueField's own processor, and a virtual function gets what its host allows.

use crate::error::{Error, Result};

/// Logs a refusal with its `consequence`, and returns `None` for it. A timeout, a dead card and
/// every other error still fail.
pub(super) fn tolerate<T>(outcome: Result<T>, consequence: &str) -> Result<Option<T>> {
    match outcome {
        Err(error @ Error::Command { .. }) => {
            log_warn!("{error}; {consequence}");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// For commands that are sent both when a port starts and when the application changes a setting.
#[derive(Clone, Copy)]
pub(super) enum OnRefusal {
    /// The port starts without the setting.
    Tolerate,
    /// The application asked for this one change, so it is told.
    Fail,
}

impl OnRefusal {
    pub fn handle<T>(self, outcome: Result<T>, consequence: &str) -> Result<Option<T>> {
        match self {
            OnRefusal::Tolerate => tolerate(outcome, consequence),
            OnRefusal::Fail => outcome.map(Some),
        }
    }
}
