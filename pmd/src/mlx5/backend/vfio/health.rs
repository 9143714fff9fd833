//! Detects dead firmware from the health buffer and the health counter, as Linux's `health.c` does.

use std::time::Duration;

use super::init_segment;
use crate::bus::Function;
use crate::error::Error;
use crate::ether::HealthBuffer;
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
    (read(InitSegment::syndrome) != 0 && read(InitSegment::reset_requested) != 0)
        .then(|| "firmware asks for a reset".into())
}

/// Reads the health buffer. Returns `None` if it has no syndrome, or the function has left the bus.
pub(crate) fn read_health_buffer(function: &dyn Function) -> Option<HealthBuffer> {
    let read = |field| init_segment::read(function, field);
    let syndrome = read(InitSegment::syndrome) as u8;
    if syndrome == 0 || check_presence(function).is_some() {
        return None;
    }
    let assert_var = |nth| (InitSegment::assert_var.offset + 4 * nth) as u64;
    Some(HealthBuffer {
        syndrome,
        ext_syndrome: read(InitSegment::ext_syndrome) as u16,
        severity: (read(InitSegment::severity_valid) != 0)
            .then(|| read(InitSegment::severity) as u8),
        reset_requested: read(InitSegment::reset_requested) != 0,
        cold_reset_required: read(InitSegment::cold_reset_required) != 0,
        irisc_index: read(InitSegment::irisc_index) as u8,
        assert_var: std::array::from_fn(|nth| function.read(init_segment::BAR, assert_var(nth))),
        assert_exit_ptr: read(InitSegment::assert_exit_ptr),
        assert_callra: read(InitSegment::assert_callra),
        time: read(InitSegment::health_time),
        fw_version: read(InitSegment::fw_version),
        hw_id: read(InitSegment::hw_id),
    })
}

/// Logs each new content of the health buffer once, and keeps the last, which a reset would clear.
#[derive(Default)]
pub(super) struct HealthLog {
    pub last: Option<HealthBuffer>,
}

impl HealthLog {
    /// Returns what the buffer has now. A syndrome alone is not fatal: firmware may go on after it.
    pub fn update(&mut self, function: &dyn Function) -> Option<HealthBuffer> {
        let buffer = read_health_buffer(function)?;
        if self.last.replace(buffer) != Some(buffer) {
            log_error!("{}: {buffer}", function.name());
            if let Some(observer) = function.observer() {
                observer.health_changed();
            }
        }
        Some(buffer)
    }

    /// Adds firmware's own account, if it gives one, to the sign by which the driver saw it fail.
    pub fn explain(&mut self, function: &dyn Function, sign: String) -> String {
        match self.update(function) {
            Some(buffer) => format!("{sign}; {}", buffer.summary()),
            None => sign,
        }
    }

    /// Turns a timeout into [`Error::Dead`] with its cause, if the buffer has one.
    pub fn explain_timeout(&mut self, function: &dyn Function, step: &str, error: Error) -> Error {
        if !matches!(error, Error::Timeout { .. }) || self.update(function).is_none() {
            return error;
        }
        Error::Dead {
            device: function.name().into(),
            reason: self.explain(function, format!("{step} timed out")),
        }
    }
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
