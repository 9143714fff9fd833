//! Every count and size has a limit that its error names, and running out of memory is an error
//! too.

mod capped;
mod documented;
mod keys;

/// The default value, after `change`.
fn default_with<T: Default>(change: impl FnOnce(&mut T)) -> T {
    let mut value = T::default();
    change(&mut value);
    value
}
