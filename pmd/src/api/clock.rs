//! Reads a card's clock, and converts its timestamps to nanoseconds.

use std::fmt;
use std::sync::Arc;

use super::family::Family;
use crate::error::{Feature, Result};
use crate::ether::ClockFormat;
use crate::fork::ProcessLocal;
use crate::mem::Timestamp;
use crate::mlx5;

/// Linux uses only this many bits of the free-running clock, so it may wrap there.
const TICK_BITS: u32 = 41;

/// One of a card's clocks, which gives meaning to its [`Timestamp`]s. It keeps the card open.
#[derive(Clone)]
pub struct Clock {
    format: ClockFormat,
    card: ProcessLocal<Arc<mlx5::Card>>,
}

impl Clock {
    pub(super) fn new(family: &Family, format: ClockFormat) -> Result<Clock> {
        match family {
            Family::Mlx5(card) if card.has_clock(format) => Ok(Clock {
                format,
                card: ProcessLocal::new(card.clone()),
            }),
            _ => Err(family.nic().unsupported(
                Feature::Timestamps,
                format!("frames cannot be stamped by a {format} clock on this card"),
            )),
        }
    }

    /// Which clock it is.
    pub fn format(&self) -> ClockFormat {
        self.format
    }

    /// Reads the clock, by three or four reads over PCIe.
    pub fn now(&self) -> Timestamp {
        Timestamp(self.card.read_clock(self.format))
    }

    /// The time since the clock was at zero.
    pub fn nanoseconds(&self, Timestamp(time): Timestamp) -> u64 {
        match self.format {
            ClockFormat::FreeRunning => self.ticks_to_ns(time.into()) as u64,
            ClockFormat::RealTime => (time >> 32) * 1_000_000_000 + u64::from(time as u32),
        }
    }

    /// The nanoseconds from one timestamp to another. On the free-running clock this is right across
    /// a wrap, for up to 2^40 ticks either way: 18 minutes at 1 GHz.
    pub fn between(&self, earlier: Timestamp, later: Timestamp) -> i64 {
        match self.format {
            ClockFormat::FreeRunning => {
                let ticks = later.0.wrapping_sub(earlier.0) << (64 - TICK_BITS);
                self.ticks_to_ns((ticks as i64 >> (64 - TICK_BITS)).into()) as i64
            }
            ClockFormat::RealTime => {
                self.nanoseconds(later) as i64 - self.nanoseconds(earlier) as i64
            }
        }
    }

    fn ticks_to_ns(&self, ticks: i128) -> i128 {
        ticks * 1_000_000 / i128::from(self.card.clock_khz())
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Clock").field(&self.format).finish()
    }
}
