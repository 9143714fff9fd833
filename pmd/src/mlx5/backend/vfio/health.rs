//! Telling a failed card from a busy one.

use std::time::Duration;

use super::registers;
use crate::bus::Function;
use crate::mlx5::layout::interface::{INTERFACE_DISABLED, INTERFACE_RESET, InitSegment};
use crate::mlx5::layout::opcode::{DISABLE_HCA, ENABLE_HCA, Opcode};

/// Linux reports firmware as ill after three polls, two seconds apart unless firmware asks for more.
const MISSES: u32 = 3;
pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub(super) const ABSENT: &str = "its registers read as all ones, so it has left the bus";

fn absence(function: &dyn Function) -> Option<String> {
    (registers::read(function, InitSegment::fw_version) == u32::MAX).then(|| ABSENT.into())
}

/// What ends the wait for a command. While the function is being enabled or disabled, healthy
/// firmware may call its interface disabled, so Linux does not look then either.
pub(super) fn fatal_sign_during(function: &dyn Function, command: Opcode) -> Option<String> {
    match command {
        ENABLE_HCA | DISABLE_HCA => absence(function),
        _ => fatal_sign(function),
    }
}

/// What an enabled function itself reports as fatal.
pub(super) fn fatal_sign(function: &dyn Function) -> Option<String> {
    let read = |field| registers::read(function, field);
    if let absent @ Some(_) = absence(function) {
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

/// Watches the counter that living firmware keeps moving.
pub(super) struct Heartbeat {
    last_change: Option<(u32, Duration)>,
    pub interval: Duration,
}

impl Default for Heartbeat {
    fn default() -> Heartbeat {
        Heartbeat {
            last_change: None,
            interval: POLL_INTERVAL,
        }
    }
}

impl Heartbeat {
    /// Firmware has answered a command, so it lives whatever its counter did meanwhile.
    pub fn answered(&mut self) {
        self.last_change = None;
    }

    fn limit(&self) -> Duration {
        MISSES * self.interval
    }

    pub fn check(&mut self, function: &dyn Function) -> Option<String> {
        let counter = registers::read(function, InitSegment::health_counter);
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
    fn only_a_long_silence_is_death() {
        let mut heartbeat = Heartbeat::default();
        let mut stopped = |counter, at| heartbeat.has_stopped(counter, Duration::from_secs(at));
        assert!(!stopped(7, 100));
        assert!(!stopped(7, 105));
        assert!(!stopped(8, 200));
        assert!(!stopped(8, 205));
        assert!(stopped(8, 206));
    }

    #[test]
    fn an_answer_ends_a_silence_and_firmware_may_ask_for_a_longer_one() {
        let (mut heartbeat, at) = (Heartbeat::default(), Duration::from_secs);
        assert!(!heartbeat.has_stopped(7, at(100)));
        heartbeat.answered();
        assert!(!heartbeat.has_stopped(7, at(110)));
        heartbeat.interval = at(10);
        assert!(!heartbeat.has_stopped(7, at(139)));
        assert!(heartbeat.has_stopped(7, at(140)));
    }
}
