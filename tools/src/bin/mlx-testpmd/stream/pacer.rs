//! The send-rate limit.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How much unused time a sender may make up for, in nanoseconds.
const SLACK: u64 = 10_000_000;

/// So many a second. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Packets(u64),
    /// Of frames as the counters see them: without preamble, check sequence and gap.
    Bits(u64),
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Rate::Packets(rate) => write!(f, "{rate} packets/s"),
            Rate::Bits(rate) => write!(f, "{rate} bit/s"),
        }
    }
}

/// One limit, shared by the streams that it binds.
pub struct Pacer {
    rate: Rate,
    began: Instant,
    /// When the next packet may leave, in nanoseconds since `began`.
    due: AtomicU64,
}

impl Pacer {
    pub fn new(rate: Rate) -> Self {
        Self {
            rate,
            began: Instant::now(),
            due: AtomicU64::new(0),
        }
    }

    /// How many packets of these lengths may leave now. They are taken to have left.
    pub fn admit(&self, lengths: impl Iterator<Item = usize> + Clone) -> usize {
        self.admit_at(self.began.elapsed(), lengths)
    }

    fn admit_at(&self, now: Duration, lengths: impl Iterator<Item = usize> + Clone) -> usize {
        let now = now.as_nanos() as u64;
        let (per_packet, per_byte) = match self.rate {
            Rate::Packets(rate) => (1e9 / rate as f64, 0.0),
            Rate::Bits(rate) => (0.0, 8e9 / rate as f64),
        };
        let mut count = 0;
        let booked = self.due.fetch_update(Relaxed, Relaxed, |due| {
            let start = due.max(now.saturating_sub(SLACK));
            let (room, mut spent) = (now.checked_sub(start)? as f64, 0.0);
            let fits = |&len: &usize| {
                let fits = spent <= room;
                if fits {
                    spent += per_packet + per_byte * len as f64;
                }
                fits
            };
            count = lengths.clone().take_while(fits).count();
            Some(start + spent.round() as u64)
        });
        booked.map_or(0, |_| count)
    }
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use super::*;

    /// What leaves in one second, if a burst of 125-byte frames is offered every 10 µs.
    fn admitted(pacer: &Pacer, second: u64) -> usize {
        let at = |step: u64| Duration::from_micros(second * 1_000_000 + step * 10);
        let steps = (0..100_000).map(|step| pacer.admit_at(at(step), repeat_n(125, 32)));
        steps.sum()
    }

    #[test]
    fn a_second_admits_the_rate() {
        assert_eq!(admitted(&Pacer::new(Rate::Packets(4)), 0), 4);
        assert_eq!(admitted(&Pacer::new(Rate::Bits(1_000_000)), 0), 1000);
        let fast = admitted(&Pacer::new(Rate::Packets(3_000_000)), 0);
        assert!(fast.abs_diff(3_000_000) < 300, "{fast}");
    }

    #[test]
    fn a_long_silence_earns_only_the_slack() {
        assert_eq!(admitted(&Pacer::new(Rate::Packets(1000)), 60), 1010);
    }
}
