//! What every layer needs of a card, whichever back end drives it: a name for messages, and a clock
//! for timeouts.

use std::time::Duration;

use crate::error::{Error, Feature, Resource, Result};

pub(crate) trait Nic: Send + Sync + 'static {
    /// Its PCI address, or its model's name.
    fn name(&self) -> &str;

    /// Time since some fixed moment, on the clock that [`pause`](Nic::pause) follows.
    fn now(&self) -> Duration;

    /// Lets the card work for about `time`.
    fn pause(&self, time: Duration);
}

impl dyn Nic {
    /// A number that no other live card has.
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Polls until `ready` has a value, or fails naming `step` once `limit` has passed.
    pub fn wait<T>(
        &self,
        step: &'static str,
        limit: Duration,
        mut ready: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let start = self.now();
        loop {
            // The time is read before the poll, so a thread that was descheduled polls once more
            // before it times out.
            let waited = self.now() - start;
            if let Some(value) = ready()? {
                return Ok(value);
            }
            if waited >= limit {
                return Err(Error::Timeout {
                    device: self.name().into(),
                    step,
                    after: limit,
                });
            }
            self.pause((waited / 8).clamp(Duration::from_micros(1), Duration::from_millis(20)));
        }
    }

    pub fn unsupported(&self, feature: Feature, what: impl Into<String>) -> Error {
        Error::Unsupported {
            feature,
            device: self.name().into(),
            what: what.into(),
        }
    }

    pub fn exhausted(&self, resource: Resource, what: impl Into<String>) -> Error {
        Error::Exhausted {
            resource,
            device: self.name().into(),
            what: what.into(),
        }
    }

    pub fn protocol_error(&self, what: impl Into<String>) -> Error {
        Error::Protocol {
            device: self.name().into(),
            what: what.into(),
        }
    }
}
