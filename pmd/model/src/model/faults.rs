//! TODO

use super::Model;
use crate::corruption::{CorruptionHook, Statement};
use crate::fault::{Fault, Faults};

impl Model {
    /// Injects a fault. Each kind of [`Fault`] says when it strikes and how long it lasts.
    pub fn fault(&self, fault: Fault) {
        self.0.lock().faults.add(fault, self.1);
    }

    /// Withdraws every fault that lasts or has not struck yet.
    pub fn clear_faults(&self) {
        self.0.lock().faults = Faults::default();
    }

    /// Lets `corrupt` alter the bytes of each statement on their way to the driver, until
    /// [`clear_faults`](Model::clear_faults). It must not call the model.
    ///
    /// The card itself goes by the truth, so a driver that believes it may commit violations.
    ///
    /// # Safety
    ///
    /// A believed lie can make a driver hand out a buffer that the card still uses. Until the
    /// function is closed, no reference to mapped memory, such as a packet's bytes, may be alive
    /// while the model works: on its own thread, in a step, or in a driver's call that waits for it.
    #[allow(unsafe_code)]
    pub unsafe fn lie(&self, corrupt: impl FnMut(Statement, &mut [u8]) + Send + 'static) {
        self.0.lock().faults.corruption = CorruptionHook(Some(Box::new(corrupt)));
    }
}
