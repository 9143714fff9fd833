//! Measures the time on the wire from hardware timestamps, by the clock of one card or the clocks
//! of two.
//!
//! Two PCI functions have two clocks, which start apart and may drift. The main thread compares
//! them all through a run, and tells the timed loop.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use mlx_pmd::{Card, Clock, ClockFormat, Timestamp};

use crate::traffic::SECOND;

const TRIES: usize = 8;
/// The time between the first two comparisons, which gives the first estimate of the drift.
const FIRST_INTERVAL: Duration = Duration::from_millis(100);
/// A comparison that was disturbed is used only if the last good one is older than this.
const MAX_AGE: i64 = 10 * SECOND as i64;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Timestamps {
    Auto,
    FreeRunning,
    RealTime,
    Off,
}

/// A reading of the receiver's clock between two of the sender's.
#[derive(Clone, Copy)]
struct Comparison {
    sender: Timestamp,
    receiver: Timestamp,
    /// Half the time between the sender's readings.
    margin: i64,
    /// The sender's nanoseconds in one of the receiver's.
    clock_ratio: f64,
}

pub struct Clocks {
    sender: Clock,
    /// The receiving card's clock, if that is another card.
    receiver: Option<Clock>,
}

impl Clocks {
    /// The clocks of one or two cards, or why there are none. It fails if the user named a kind
    /// that cannot be had.
    pub fn choose(cards: &[&Card], wanted: Timestamps) -> Result<Result<Clocks, &'static str>> {
        let format = match wanted {
            Timestamps::Off => return Ok(Err("--timestamps is off")),
            Timestamps::FreeRunning => ClockFormat::FreeRunning,
            Timestamps::RealTime => ClockFormat::RealTime,
            Timestamps::Auto
                if cards
                    .iter()
                    .all(|card| card.capabilities().free_running_clock) =>
            {
                ClockFormat::FreeRunning
            }
            Timestamps::Auto if cards.iter().all(|card| card.capabilities().real_time_clock) => {
                ClockFormat::RealTime
            }
            Timestamps::Auto => return Ok(Err("the driver has no timestamps on this card")),
        };
        Ok(Ok(Clocks {
            sender: cards[0].clock(format)?,
            receiver: cards.get(1).map(|card| card.clock(format)).transpose()?,
        }))
    }

    pub fn format(&self) -> ClockFormat {
        self.sender.format()
    }

    fn compare(&self, receiver: &Clock) -> Comparison {
        let tries = (0..TRIES).map(|_| {
            let (before, receiver, after) = (self.sender.now(), receiver.now(), self.sender.now());
            Comparison {
                sender: before,
                receiver,
                margin: self.sender.between(before, after) / 2,
                clock_ratio: 1.0,
            }
        });
        tries
            .min_by_key(|comparison| comparison.margin)
            .expect("there were tries")
    }

    /// Starts a run. Returns the timed loop's converter, and with two clocks the [`ClockSync`] that
    /// the main thread has to tick.
    pub fn start(&self) -> (WireClock<'_>, Option<ClockSync<'_>>) {
        let sender = &self.sender;
        let Some(receiver) = &self.receiver else {
            return (
                WireClock {
                    sender,
                    second: None,
                },
                None,
            );
        };
        let ((update_sender, updates), latest) = (sync_channel(4), self.compare(receiver));
        let mut clock_sync = ClockSync {
            clocks: self,
            receiver,
            latest,
            elapsed: (0, 0),
            margin: latest.margin,
            update_sender,
        };
        thread::sleep(FIRST_INTERVAL);
        clock_sync.tick();
        let second = Some((receiver, latest, updates));
        (WireClock { sender, second }, Some(clock_sync))
    }
}

/// Tracks the offset and drift between two cards' clocks, and sends them to the timed loop.
pub struct ClockSync<'a> {
    clocks: &'a Clocks,
    receiver: &'a Clock,
    latest: Comparison,
    /// The time since the first comparison, by the sender's clock and by the receiver's.
    elapsed: (i64, i64),
    /// The widest margin of a comparison that was used.
    pub margin: i64,
    update_sender: SyncSender<Comparison>,
}

impl ClockSync<'_> {
    pub fn tick(&mut self) {
        let (last, next) = (self.latest, self.clocks.compare(self.receiver));
        let elapsed =
            self.clocks.sender.between(last.sender, next.sender) + next.margin - last.margin;
        if next.margin > 2 * last.margin && elapsed < MAX_AGE {
            return;
        }
        self.elapsed.0 += elapsed;
        self.elapsed.1 += self.receiver.between(last.receiver, next.receiver);
        // Over too short a time, reading noise would be taken for drift.
        let clock_ratio = match self.elapsed.1 > FIRST_INTERVAL.as_nanos() as i64 / 2 {
            true => self.elapsed.0 as f64 / self.elapsed.1 as f64,
            false => 1.0,
        };
        self.latest = Comparison {
            clock_ratio,
            ..next
        };
        self.margin = self.margin.max(next.margin);
        // The channel fills up while the timed loop gets no replies, and then this update is not
        // needed.
        let _ = self.update_sender.try_send(self.latest);
    }
}

/// Turns a transmit and a receive timestamp into nanoseconds on the wire.
pub struct WireClock<'a> {
    sender: &'a Clock,
    second: Option<(&'a Clock, Comparison, Receiver<Comparison>)>,
}

impl WireClock<'_> {
    pub fn between(&mut self, left: Timestamp, arrived: Timestamp) -> i64 {
        let Some((receiver, comparison, updates)) = &mut self.second else {
            return self.sender.between(left, arrived);
        };
        *comparison = updates.try_iter().last().unwrap_or(*comparison);
        let after = receiver.between(comparison.receiver, arrived) as f64 * comparison.clock_ratio;
        self.sender.between(left, comparison.sender) + comparison.margin + after as i64
    }
}
