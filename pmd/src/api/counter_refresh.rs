//! Reading the counters of a card's ports often enough that none can wrap unseen.
//!
//! Cards count some drops in 32 bits, and the driver widens those by adding up their increases. At
//! the highest packet rates one wraps in about 13 seconds.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::port_state::{PortState, SharedPortState};
use crate::bus::Nic;
use crate::fork::ProcessLocal;

const INTERVAL: Duration = Duration::from_secs(10);

/// A card's ports, each with the time at which its counters are next to be read.
#[derive(Default)]
pub(super) struct CounterRefresh(Vec<(Weak<ProcessLocal<Mutex<PortState>>>, Duration)>);

impl CounterRefresh {
    pub fn add(&mut self, port: &SharedPortState, nic: &dyn Nic) {
        self.0.retain(|(port, _)| port.strong_count() > 0);
        self.0.push((Arc::downgrade(port), nic.now() + INTERVAL));
    }

    /// Reads the counters that are due. A port that another thread is using waits for the next call.
    pub fn run(&mut self, nic: &dyn Nic) {
        let now = nic.now();
        for (port, due) in self.0.iter_mut().filter(|(_, due)| *due <= now) {
            if let Some(port) = port.upgrade()
                && let Ok(mut state) = port.try_lock()
            {
                *due = now + INTERVAL;
                if state.is_running() {
                    state.update_statistics_or_warn();
                }
            }
        }
    }
}
