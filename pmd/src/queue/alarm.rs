//! Telling a queue that the card has given up its completion queue.
//!
//! The card says so only on the event queue, which another thread may be reading.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

pub(crate) struct Alarm(Arc<AtomicBool>);

impl Alarm {
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Those of a card's completion queues, by their numbers.
#[derive(Default)]
pub(crate) struct Alarms(BTreeMap<u32, Weak<AtomicBool>>);

impl Alarms {
    pub fn add(&mut self, cqn: u32) -> Alarm {
        let alarm = Alarm(Arc::default());
        self.0.retain(|_, flag| flag.strong_count() > 0);
        self.0.insert(cqn, Arc::downgrade(&alarm.0));
        alarm
    }

    /// A number that no queue has is passed over.
    pub fn raise(&self, cqn: u32) {
        if let Some(flag) = self.0.get(&cqn).and_then(Weak::upgrade) {
            flag.store(true, Ordering::Relaxed);
        }
    }
}
