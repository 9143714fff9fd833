//! The macros by which this crate logs: `log_error!`, `log_warn!`, `log_info!` and `log_debug!`.
//!
//! A logger is the application's code, and it is called in the middle of firmware commands and of
//! teardown. A panic that unwound from there would free memory that a card can still reach. These
//! macros catch such a panic, so use them instead of the `log` crate's. `ci/imports` checks that.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Calls the logger and discards its panic, which the panic hook has already reported.
#[cold]
pub(crate) fn call_logger(log: &dyn Fn()) {
    if crate::fork::may_log()
        && let Err(panic) = catch_unwind(AssertUnwindSafe(log))
    {
        // The payload's destructor could panic too.
        std::mem::forget(panic);
    }
}

macro_rules! log_at {
    ($level:ident, $($message:tt)+) => {
        if log::Level::$level <= log::max_level() {
            $crate::logging::call_logger(&|| log::log!(log::Level::$level, $($message)+))
        }
    };
}

macro_rules! log_error {
    ($($message:tt)+) => { log_at!(Error, $($message)+) };
}

macro_rules! log_warn {
    ($($message:tt)+) => { log_at!(Warn, $($message)+) };
}

macro_rules! log_info {
    ($($message:tt)+) => { log_at!(Info, $($message)+) };
}

macro_rules! log_debug {
    ($($message:tt)+) => { log_at!(Debug, $($message)+) };
}
