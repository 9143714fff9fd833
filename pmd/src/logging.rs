//! The `log` macros as this crate has them.
//!
//! A logger is the application's code, and is called in the middle of commands and of teardown. If
//! its panic unwound from there, it would free memory that a card still has. So the crate root gives
//! these macros the name `log`, and the real ones are out of reach by accident.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// The panic hook has reported a panic by the time that it is caught.
#[cold]
pub(crate) fn contained(log: &dyn Fn()) {
    // A thread that a forked child lacks may hold the logger's lock.
    if !crate::fork::has_only_inherited()
        && let Err(panic) = catch_unwind(AssertUnwindSafe(log))
    {
        // Its destructor could panic too.
        std::mem::forget(panic);
    }
}

macro_rules! at_level {
    ($level:ident, $($message:tt)+) => {
        if $crate::facade::Level::$level <= $crate::facade::max_level() {
            $crate::logging::contained(&|| {
                $crate::facade::log!($crate::facade::Level::$level, $($message)+)
            })
        }
    };
}

macro_rules! error {
    ($($message:tt)+) => { $crate::logging::at_level!(Error, $($message)+) };
}

macro_rules! warning {
    ($($message:tt)+) => { $crate::logging::at_level!(Warn, $($message)+) };
}

macro_rules! info {
    ($($message:tt)+) => { $crate::logging::at_level!(Info, $($message)+) };
}

macro_rules! debug {
    ($($message:tt)+) => { $crate::logging::at_level!(Debug, $($message)+) };
}

pub(crate) use {at_level, debug, error, info, warning};
