//! Hardware timestamps.

use std::fmt;

use crate::mem::Timestamp;

/// Which of a card's clocks stamps the frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClockFormat {
    /// Ticks since the card's reset.
    FreeRunning,
    /// Seconds and nanoseconds, which another function of the card may set and steer.
    RealTime,
}

impl fmt::Display for ClockFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            ClockFormat::FreeRunning => "free-running",
            ClockFormat::RealTime => "real-time",
        })
    }
}

/// When a frame left, from [`TxQueue::departure`](crate::TxQueue::departure).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Departure {
    /// How many packets the queue had taken before this one: the sum of the counts that its
    /// sending calls returned. A packet that was taken and dropped has a number, and no departure.
    pub packet: u64,
    /// When the card completed its WQE.
    pub time: Timestamp,
}
