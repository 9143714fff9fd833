//! The timing of a cable or a loopback plug. Frames pass a rate limit, then a delay, then one
//! stall.

use std::time::{Duration, Instant};

/// The bytes that each frame adds on the line: the FCS, the preamble and the gap between frames.
const FRAME_OVERHEAD: u128 = 4 + 8 + 12;
/// The longest that a frame waits for a rate-limited line. One that would wait longer is lost.
pub const BUFFER_TIME: Duration = Duration::from_millis(1);

/// The timing of one direction of a wire. The default is instant and without loss.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shape {
    /// How long each frame travels.
    pub delay: Duration,
    /// One pause, during which frames queue up and none is lost.
    pub stall: Option<Stall>,
    /// The line rate in bits per second, with check sequence, preamble and gap. Zero loses all.
    pub rate: Option<u64>,
}

/// A pause of the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    /// How many frames pass first. The stall starts when the next one would arrive.
    pub after: u64,
    /// How long nothing arrives.
    pub length: Duration,
}

/// Applies a [`Shape`] to one frame after another.
#[derive(Debug)]
pub(super) struct Shaper {
    shape: Shape,
    passed: u64,
    /// When the line will have sent all that it holds, and the fraction of a nanosecond after
    /// that, in units of one over the rate.
    line_free: Option<(Instant, u128)>,
    last_arrival: Option<Instant>,
}

impl Shaper {
    /// Returns `None` if the shape changes nothing.
    pub fn new(shape: Shape) -> Option<Shaper> {
        (shape != Shape::default()).then_some(Shaper {
            shape,
            passed: 0,
            line_free: None,
            last_arrival: None,
        })
    }

    /// Returns when a frame of `len` bytes that leaves `now` arrives, or `None` if it is lost.
    pub fn arrival(&mut self, now: Instant, len: usize) -> Option<Instant> {
        let mut arrival = self.serialise(now, len)? + self.shape.delay;
        if let Some(stall) = self.shape.stall.filter(|stall| stall.after == self.passed) {
            arrival += stall.length;
        }
        self.passed += 1;
        self.last_arrival = self.last_arrival.max(Some(arrival));
        self.last_arrival
    }

    fn serialise(&mut self, now: Instant, len: usize) -> Option<Instant> {
        let Some(rate) = self.shape.rate.map(u128::from) else {
            return Some(now);
        };
        let busy = self.line_free.filter(|&(free, _)| free >= now);
        let (start, fraction) = busy.unwrap_or((now, 0));
        if start - now > BUFFER_TIME {
            return None;
        }
        let work = (len as u128 + FRAME_OVERHEAD) * 8 * 1_000_000_000 + fraction;
        let end = start + Duration::from_nanos(work.checked_div(rate)? as u64);
        self.line_free = Some((end, work % rate));
        Some(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICROSECOND: Duration = Duration::from_micros(1);

    #[test]
    fn a_stall_holds_up_one_frame_in_full_and_those_behind_it_in_part() {
        let stall = Stall {
            after: 2,
            length: 25 * MICROSECOND,
        };
        let shape = Shape {
            delay: 5 * MICROSECOND,
            stall: Some(stall),
            rate: None,
        };
        let (mut shaper, start) = (Shaper::new(shape).unwrap(), Instant::now());
        let times = [0, 10, 20, 30, 40, 50].map(|sent| {
            let sent = start + sent * MICROSECOND;
            (shaper.arrival(sent, 60).unwrap() - sent).as_micros()
        });
        assert_eq!(times, [5, 5, 30, 20, 10, 5]);
    }

    /// How many of a million shortest frames get through, when they are evenly spaced.
    fn passing(rate: u64, per_second: u64) -> usize {
        let shape = Shape {
            rate: Some(rate),
            ..Shape::default()
        };
        let (mut shaper, start) = (Shaper::new(shape).unwrap(), Instant::now());
        let sent = (0..1_000_000).map(|n| Duration::from_nanos(n * 1_000_000_000 / per_second));
        sent.filter_map(|at| shaper.arrival(start + at, 60)).count()
    }

    #[test]
    fn ten_gigabits_carry_14_88_million_shortest_frames() {
        assert_eq!(passing(10_000_000_000, 14_880_952), 1_000_000);
        // Half of them, and the millisecond that the buffer holds at the end.
        assert_eq!(passing(10_000_000_000, 2 * 14_880_952), 500_000 + 14_881);
        assert_eq!(passing(0, 1000), 0);
    }
}
