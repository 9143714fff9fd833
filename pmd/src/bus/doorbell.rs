//! Doorbells. They are the only registers that the packet path writes, so they are raw pointers and
//! do not go through [`Function`].
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use super::{Function, barrier};
use crate::error::Result;

/// A doorbell register as wide as `T`.
pub(crate) struct Doorbell<T> {
    register: NonNull<T>,
    _mapping: Arc<dyn Function>,
}

// SAFETY: the register is only ever stored to, which any thread may do.
unsafe impl<T> Send for Doorbell<T> {}

impl<T: Copy> Doorbell<T> {
    pub fn new(function: &Arc<dyn Function>, bar: u8, offset: u64) -> Result<Self> {
        let register = function
            .mapped(bar, offset, size_of::<T>())
            .map(NonNull::cast::<T>)
            .filter(|register| register.is_aligned())
            .ok_or_else(|| {
                function.protocol_error(format!(
                    "the card named a doorbell at {offset:#x}, outside BAR {bar}"
                ))
            })?;
        Ok(Doorbell {
            register,
            _mapping: function.clone(),
        })
    }

    /// Stores `value`, already in the card's byte order, after all earlier stores to memory.
    #[inline(always)]
    pub fn ring(&self, value: T) {
        barrier::to_bar();
        // SAFETY: `new` checked size and alignment, and `_mapping` keeps the BAR mapped.
        unsafe { self.register.write_volatile(value) };
    }
}
