//! Telling a failed card from a busy one.

use std::time::Duration;

use super::registers;
use crate::bus::Function;
use crate::mlx5::layout::interface::{INTERFACE_DISABLED, INTERFACE_RESET, InitSegment};

/// Linux gives up after three polls, two seconds apart.
const SILENCE_LIMIT: Duration = Duration::from_secs(6);

pub(super) const ABSENT: &str = "its registers read as all ones, so it has left the bus";

/// What the card itself reports as fatal.
pub(super) fn fatal_sign(function: &dyn Function) -> Option<String> {
    let read = |field| registers::read(function, field);
    if read(InitSegment::fw_version) == u32::MAX {
        return Some(ABSENT.into());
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
#[derive(Default)]
pub(super) struct Heartbeat {
    last_change: Option<(u32, Duration)>,
}

impl Heartbeat {
    pub fn check(&mut self, function: &dyn Function) -> Option<String> {
        let counter = registers::read(function, InitSegment::health_counter);
        self.has_stopped(counter, function.now())
            .then(|| format!("firmware's health counter stood still for {SILENCE_LIMIT:?}"))
    }

    fn has_stopped(&mut self, counter: u32, now: Duration) -> bool {
        match self.last_change {
            Some((seen, since)) if seen == counter => now - since >= SILENCE_LIMIT,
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
}
