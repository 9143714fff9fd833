//! Locking.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks through poisoning: teardown must still run while a panic unwinds.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
