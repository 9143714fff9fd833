//! Matches replies to probes. For each probe it keeps when it was due to leave, and what became of
//! it.

use mlx_pmd::Timestamp;

use super::distribution::Distribution;
use super::timestamps::WireClock;

/// How many of the latest probes a reply can be matched to.
pub const WINDOW: u64 = 1 << 20;

#[derive(Clone, Copy)]
struct Entry {
    intended: u64,
    round_trip: Option<u64>,
    left: Option<Timestamp>,
    arrived: Option<Timestamp>,
}

/// The wire time and host time of those round trips that have both of the card's timestamps.
pub struct Split {
    pub wire: Distribution,
    pub host: Distribution,
}

pub struct ReplyStats {
    pub round_trips: Distribution,
    pub split: Split,
    /// Replies that took longer than the timeout. They are samples like any other.
    pub late: u64,
    pub duplicate: u64,
    /// Replies that came after one to a later probe.
    pub reordered: u64,
    /// Frames that are no reply to a probe in the window.
    pub foreign: u64,
}

pub struct ProbeTable<'a> {
    entries: Vec<Entry>,
    issued: u64,
    highest_answered: u64,
    timeout: u64,
    clock: Option<WireClock<'a>>,
    pub stats: ReplyStats,
}

impl Entry {
    fn new(intended: u64) -> Entry {
        Entry {
            intended,
            round_trip: None,
            left: None,
            arrived: None,
        }
    }
}

impl<'a> ProbeTable<'a> {
    pub fn new(count: u64, timeout: u64, clock: Option<WireClock<'a>>) -> ProbeTable<'a> {
        ProbeTable {
            // The entries are not zeroes, because zeroed pages would first be touched in the timed
            // loop.
            entries: vec![Entry::new(u64::MAX); count.min(WINDOW).next_power_of_two() as usize],
            issued: 0,
            highest_answered: 0,
            timeout,
            clock,
            stats: ReplyStats {
                round_trips: Distribution::new(),
                split: Split {
                    wire: Distribution::new(),
                    host: Distribution::new(),
                },
                late: 0,
                duplicate: 0,
                reordered: 0,
                foreign: 0,
            },
        }
    }

    /// The number of the next probe.
    pub fn issued(&self) -> u64 {
        self.issued
    }

    pub fn issue(&mut self, intended: u64) {
        let slot = self.issued as usize & (self.entries.len() - 1);
        self.entries[slot] = Entry::new(intended);
        self.issued += 1;
    }

    fn slot(&self, number: u64) -> Option<usize> {
        let known = number < self.issued && self.issued - number <= self.entries.len() as u64;
        known.then_some(number as usize & (self.entries.len() - 1))
    }

    /// Whether the latest probe is still unanswered and has not timed out.
    pub fn awaits_latest(&self, now: u64) -> bool {
        let latest = self
            .issued
            .checked_sub(1)
            .and_then(|number| self.slot(number));
        latest
            .map(|slot| &self.entries[slot])
            .is_some_and(|entry| entry.round_trip.is_none() && now <= entry.intended + self.timeout)
    }

    /// Accounts for a frame, and returns its round trip if it is the first reply to a probe.
    pub fn receive(
        &mut self,
        number: Option<u64>,
        now: u64,
        arrived: Option<Timestamp>,
    ) -> Option<u64> {
        let Some((number, slot)) = number.and_then(|number| Some((number, self.slot(number)?)))
        else {
            self.stats.foreign += 1;
            return None;
        };
        let (entry, stats) = (&mut self.entries[slot], &mut self.stats);
        if entry.round_trip.is_some() {
            stats.duplicate += 1;
            return None;
        }
        let round_trip = now.saturating_sub(entry.intended);
        (entry.round_trip, entry.arrived) = (Some(round_trip), arrived);
        stats.round_trips.record(round_trip);
        stats.late += u64::from(round_trip > self.timeout);
        stats.reordered += u64::from(number < self.highest_answered);
        self.highest_answered = self.highest_answered.max(number);
        self.split(slot);
        Some(round_trip)
    }

    /// Records a probe's transmit timestamp, which may be read before or after its reply.
    pub fn depart(&mut self, number: u64, time: Timestamp) {
        if let Some(slot) = self.slot(number) {
            self.entries[slot].left = Some(time);
            self.split(slot);
        }
    }

    fn split(&mut self, slot: usize) {
        let Entry {
            round_trip,
            left,
            arrived,
            ..
        } = self.entries[slot];
        if let (Some(clock), Some(round_trip), Some(left), Some(arrived)) =
            (&mut self.clock, round_trip, left, arrived)
        {
            // A card may complete a send after the frame has come back through a short plug.
            let wire = (clock.between(left, arrived).max(0) as u64).min(round_trip);
            self.stats.split.wire.record(wire);
            self.stats.split.host.record(round_trip - wire);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_reply_is_told_apart() {
        let mut table = ProbeTable::new(4, 100, None);
        (0..5).for_each(|number| table.issue(10 * number));
        let replies = [(2, 50), (1, 51), (2, 52), (0, 53), (5, 54), (3, 500)];
        let times = replies.map(|(number, now)| table.receive(Some(number), now, None));
        assert_eq!(times, [Some(30), Some(41), None, None, None, Some(470)]);
        assert_eq!(table.receive(None, 501, None), None);
        let ReplyStats {
            late,
            duplicate,
            reordered,
            foreign,
            ..
        } = table.stats;
        assert_eq!((late, duplicate, reordered, foreign), (1, 1, 1, 3));
        assert_eq!(table.stats.round_trips.samples(), 3);
        assert!(table.awaits_latest(140) && !table.awaits_latest(141));
    }
}
