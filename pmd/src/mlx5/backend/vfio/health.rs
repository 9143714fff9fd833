//! Detects dead firmware from the health buffer and the health counter, as Linux's `health.c` does.

use std::time::Duration;

use super::init_segment;
use crate::bus::Function;
use crate::mlx5::layout::interface::{INTERFACE_DISABLED, INTERFACE_RESET, InitSegment};
use crate::mlx5::layout::opcode::{DISABLE_HCA, ENABLE_HCA, Opcode};

/// Linux reports an error when the counter has not changed in three polls. They are two seconds
/// apart, unless firmware asks for more.
const MAX_MISSES: u32 = 3;
pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub(super) const OFF_THE_BUS: &str = "its registers read as all ones, so it has left the bus";

fn check_presence(function: &dyn Function) -> Option<String> {
    (init_segment::read(function, InitSegment::fw_version) == u32::MAX).then(|| OFF_THE_BUS.into())
}

/// The fatal error, if any, that ends the wait for `command`. During ENABLE_HCA and DISABLE_HCA,
/// healthy firmware may report its interface as disabled, so Linux does not check that then either.
pub(super) fn fatal_error_during(function: &dyn Function, command: Opcode) -> Option<String> {
    match command {
        ENABLE_HCA | DISABLE_HCA => check_presence(function),
        _ => fatal_error(function),
    }
}

/// The fatal error that an enabled function shows in its initialisation segment, if any.
pub(super) fn fatal_error(function: &dyn Function) -> Option<String> {
    let read = |field| init_segment::read(function, field);
    if let absent @ Some(_) = check_presence(function) {
        return absent;
    }
    match read(InitSegment::nic_interface) {
        INTERFACE_DISABLED => return Some("firmware has disabled the interface".into()),
        INTERFACE_RESET => return Some("firmware is resetting".into()),
        _ => {}
    }
    let syndrome = read(InitSegment::syndrome);
    (syndrome != 0 && read(InitSegment::reset_requested) != 0).then(|| {
        let extended = read(InitSegment::ext_syndrome);
        format!("firmware asks for a reset (syndrome {syndrome:#x}, extended {extended:#x})")
    })
}

/// Watches the health counter, which running firmware increments all the time.
pub(super) struct HealthCounter {
    last_change: Option<(u32, Duration)>,
    pub interval: Duration,
}

impl Default for HealthCounter {
    fn default() -> HealthCounter {
        HealthCounter {
            last_change: None,
            interval: POLL_INTERVAL,
        }
    }
}

impl HealthCounter {
    /// Starts the wait anew. Firmware that has just answered a command is alive, whatever its
    /// counter did.
    pub fn restart(&mut self) {
        self.last_change = None;
    }

    fn limit(&self) -> Duration {
        MAX_MISSES * self.interval
    }

    /// Returns a fatal error if the counter has stopped for too long.
    pub fn check(&mut self, function: &dyn Function) -> Option<String> {
        let counter = init_segment::read(function, InitSegment::health_counter);
        self.has_stopped(counter, function.now()).then(|| {
            format!(
                "firmware's health counter stood still for {:?}",
                self.limit()
            )
        })
    }

    fn has_stopped(&mut self, counter: u32, now: Duration) -> bool {
        match self.last_change {
            Some((seen, since)) if seen == counter => now - since >= self.limit(),
            _ => {
                self.last_change = Some((counter, now));
                false
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counter_counts_as_stopped_only_after_three_intervals() {
        let mut health = HealthCounter::default();
        let mut stopped = |counter, at| health.has_stopped(counter, Duration::from_secs(at));
        assert!(!stopped(7, 100));
        assert!(!stopped(7, 105));
        assert!(!stopped(8, 200));
        assert!(!stopped(8, 205));
        assert!(stopped(8, 206));
    }

    #[test]
    fn a_reply_restarts_the_wait_and_firmware_may_lengthen_the_interval() {
        let (mut health, at) = (HealthCounter::default(), Duration::from_secs);
        assert!(!health.has_stopped(7, at(100)));
        health.restart();
        assert!(!health.has_stopped(7, at(110)));
        health.interval = at(10);
        assert!(!health.has_stopped(7, at(139)));
        assert!(health.has_stopped(7, at(140)));
    }
}
