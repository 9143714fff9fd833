//! Fault injection into what a card reports: command replies, registers, events and CQEs.
//!
//! A [`Corruption`] changes some bits of one kind of report on their way to the driver.
//! [`Setup::run`] uses a card from open to close under a list of them, and panics if the driver
//! panics, hangs or loses track of a buffer. The `corruption` test sweeps all [`fields`] that way,
//! and it and the fuzz targets turn random bytes into corruptions with [`script::run`].

pub mod fields;
mod inject;
mod scenario;
pub mod script;

pub use inject::{Change, Corruption, Location};
pub use scenario::{Outcome, Scope, Setup};
