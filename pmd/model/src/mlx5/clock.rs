//! The card's two clocks, which timestamp CQEs: a free-running counter, and the real-time clock
//! that the MTUTC register sets.

use std::time::Instant;

use super::caps::Caps;
use super::command::{CommandResult, Status, ensure, violation};
use super::layout::{general, mtutc};

const SECOND: u64 = 1_000_000_000;

/// Operations of MTUTC.
const SET_TIME: u32 = 1;
const ADJUST_TIME: u32 = 2;
const ADJUST_FREQUENCY: u32 = 3;
/// Log2 of the largest frequency correction, in parts per billion.
const LOG_MAX_CORRECTION: u32 = 26;

/// Which clock timestamps a queue's CQEs.
#[derive(Clone, Copy)]
pub enum TimestampFormat {
    FreeRunning,
    /// Seconds in the upper 32 bits, and nanoseconds in the lower.
    RealTime,
}

pub struct Clock {
    started: Instant,
    /// A point in time as nanoseconds since `started`, and the time of day at that point.
    anchor: (u64, u64),
    /// The frequency correction, in parts per billion.
    correction: i32,
    /// The time of this step's CQEs, in nanoseconds since `started`. It is fixed when first needed.
    step_elapsed: Option<u64>,
    /// When the frame being received reached the port, if its wire knows that.
    pub arrival: Option<Instant>,
}

impl Default for Clock {
    fn default() -> Clock {
        Clock {
            started: Instant::now(),
            anchor: (0, 0),
            correction: 0,
            step_elapsed: None,
            arrival: None,
        }
    }
}

impl Clock {
    fn now(&self) -> u64 {
        self.elapsed(Instant::now())
    }

    fn elapsed(&self, instant: Instant) -> u64 {
        instant.saturating_duration_since(self.started).as_nanos() as u64
    }

    pub fn begin_step(&mut self, at: Option<Instant>) {
        self.step_elapsed = at.map(|at| self.elapsed(at));
    }

    fn time_of_day(&self, elapsed: u64) -> u64 {
        let passed = elapsed.saturating_sub(self.anchor.0);
        let drift = i128::from(passed) * i128::from(self.correction) / i128::from(SECOND);
        (self.anchor.1 + passed).saturating_add_signed(drift as i64)
    }

    fn value_at(&self, format: TimestampFormat, elapsed: u64, caps: &Caps) -> u64 {
        match format {
            TimestampFormat::FreeRunning => {
                let khz = match caps.general(general::device_frequency_khz) {
                    0 => u128::from(caps.general(general::device_frequency_mhz)) * 1000,
                    khz => u128::from(khz),
                };
                (u128::from(elapsed) * khz / 1_000_000) as u64
            }
            TimestampFormat::RealTime => {
                let time = self.time_of_day(elapsed);
                ((time / SECOND) << 32) | (time % SECOND)
            }
        }
    }

    pub fn read(&self, format: TimestampFormat, caps: &Caps) -> u64 {
        self.value_at(format, self.now(), caps)
    }

    /// Returns the timestamp for a CQE. All CQEs of one step get the same one, except for frames
    /// whose wire knows when they arrived.
    #[inline]
    pub fn timestamp(&mut self, format: TimestampFormat, caps: &Caps) -> u64 {
        if let Some(arrival) = self.arrival {
            return self.value_at(format, self.elapsed(arrival), caps);
        }
        let elapsed = self.step_elapsed.unwrap_or_else(|| self.now());
        self.step_elapsed = Some(elapsed);
        self.value_at(format, elapsed, caps)
    }

    pub fn access_mtutc(&mut self, written: Option<&[u8]>, reply: &mut [u8]) -> CommandResult {
        mtutc::log_max_freq_adjustment.set(reply, LOG_MAX_CORRECTION);
        let Some(register) = written else {
            return Ok(());
        };
        let now = self.now();
        let mut time = self.time_of_day(now);
        match mtutc::operation.get(register) {
            SET_TIME => {
                let nanoseconds = u64::from(mtutc::utc_nsec.get(register));
                ensure!(
                    nanoseconds <= SECOND,
                    BadParameter,
                    "{nanoseconds} ns are more than a second"
                );
                time = u64::from(mtutc::utc_sec.get(register)) * SECOND + nanoseconds;
            }
            ADJUST_TIME => {
                let step = mtutc::time_adjustment.get(register) as i32;
                ensure!(
                    i16::try_from(step).is_ok(),
                    BadParameter,
                    "a step of {step} ns does not fit 16 bits"
                );
                time = time.saturating_add_signed(step.into());
            }
            ADJUST_FREQUENCY => {
                let correction = mtutc::freq_adjustment.get(register) as i32;
                ensure!(
                    correction.unsigned_abs() <= 1 << LOG_MAX_CORRECTION,
                    BadParameter,
                    "a correction of {correction} ppb is too large"
                );
                self.correction = correction;
            }
            other => {
                let text = format!("there is no clock operation {other}");
                return Err(violation(Status::BadParameter, text));
            }
        }
        self.anchor = (now, time);
        Ok(())
    }
}
