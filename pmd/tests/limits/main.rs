//! Every count and size has a limit, and memory that cannot be had is an error.

mod capped;
mod keys;
mod stated;

/// The default, changed.
fn with<T: Default>(change: impl FnOnce(&mut T)) -> T {
    let mut value = T::default();
    change(&mut value);
    value
}
