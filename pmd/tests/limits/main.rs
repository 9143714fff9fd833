//! Every count and size has a limit, and memory that cannot be had is an error.

mod capped;
mod keys;
#[allow(dead_code, reason = "shared with the other tests")]
#[path = "../driver/rig.rs"]
mod rig;
mod stated;

use std::fmt::Display;

#[track_caller]
fn assert_says<T>(outcome: Result<T, impl Display>, cause: &str) {
    let error = outcome.err().expect(cause).to_string();
    assert!(error.contains(cause), "{error}");
}

/// The default, changed.
fn with<T: Default>(change: impl FnOnce(&mut T)) -> T {
    let mut value = T::default();
    change(&mut value);
    value
}
