//! The card's two clocks: a free-running counter, and on newer cards a real-time clock.

use super::hca::Hca;
use super::layout::queues::*;
use crate::ether::ClockFormat;

/// The `ts_format` for a queue's context. `capability` is the card's `rq_ts_format` or
/// `sq_ts_format`.
pub(super) fn timestamp_format(clock: Option<ClockFormat>, capability: u8) -> u8 {
    match clock {
        None => default_timestamp_format(capability),
        Some(ClockFormat::FreeRunning) => STAMP_FREE_RUNNING,
        Some(ClockFormat::RealTime) => STAMP_REAL_TIME,
    }
}

impl Hca {
    /// The frequency of the free-running clock. Old firmware gives only MHz.
    pub fn clock_khz(&self) -> u64 {
        let general = &self.backend.caps().general;
        match general.device_frequency_khz {
            0 => u64::from(general.device_frequency_mhz) * 1000,
            khz => khz.into(),
        }
    }

    /// Whether both RQs and SQs can take their timestamps from this clock.
    pub fn has_clock(&self, format: ClockFormat) -> bool {
        let general = &self.backend.caps().general;
        let only = match format {
            ClockFormat::FreeRunning if self.clock_khz() == 0 => return false,
            ClockFormat::FreeRunning => OFFERS_FREE_RUNNING,
            ClockFormat::RealTime => OFFERS_REAL_TIME,
        };
        let ts_formats = [general.rq_ts_format, general.sq_ts_format];
        ts_formats
            .iter()
            .all(|ts_format| [only, OFFERS_BOTH].contains(ts_format))
    }

    pub fn read_clock(&self, format: ClockFormat) -> u64 {
        self.backend.read_clock(format)
    }
}
