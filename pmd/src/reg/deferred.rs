//! Regions that were dropped while a send queue still had frames of them.
//!
//! Deregistering waits for the card, which the packet path must never do. So the card keeps such a
//! registration, the send queue's reference is never the last, and a control call ends it.

use std::sync::{Arc, Mutex};

use super::Registration;
use crate::fork::Process;
use crate::sync::lock;

#[derive(Default)]
pub(crate) struct DeferredRegions(Mutex<Vec<Arc<Registration>>>, Process);

impl DeferredRegions {
    pub fn push(&self, registration: Arc<Registration>) {
        if !self.1.is_other() {
            lock(&self.0).push(registration);
        }
    }

    /// Deregisters and frees those whose frames have all left.
    pub fn release_idle(&self) {
        if !self.1.is_other() {
            let is_idle = |registration: &mut Arc<_>| Arc::strong_count(registration) == 1;
            let idle: Vec<_> = lock(&self.0).extract_if(.., is_idle).collect();
            // The card is asked only now, with the list unlocked.
            drop(idle);
        }
    }
}
