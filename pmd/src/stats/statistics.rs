//! A port's bookkeeping: the card's counters and the queues', across stops, starts and resets.
//!
//! The card's counters are never cleared, since other functions may share them. A reset only notes
//! where they stand.

use std::sync::Arc;

use super::balance;
use super::hw_counters::{HwCounters, MonotonicCounters, Stat};
use super::queues::{QueueBook, QueueTotals};
use super::{Account, PauseFrames, PortStats, QueueCounters};
use crate::error::Result;

/// Every counter at one moment.
#[derive(Clone, Default)]
pub(super) struct Totals {
    pub card: HwCounters,
    pub rx: QueueTotals,
    pub tx: QueueTotals,
}

impl Totals {
    fn since(&self, before: &Totals) -> Totals {
        Totals {
            card: self.card.since(&before.card),
            rx: self.rx.since(&before.rx),
            tx: self.tx.since(&before.tx),
        }
    }
}

/// The frames that entered one direction's queues since the last start, and have not come out.
#[derive(Default)]
struct Backlog {
    /// A queue that is recovered or dropped knows only how many frames it may have lost. This many
    /// of them are known not to have been, since fewer were missing at some time.
    spared: u64,
    /// Those that are not lost.
    waiting: u64,
}

impl Backlog {
    fn update(&mut self, queues: &QueueTotals, missing: u64) {
        let maybe_lost = queues.current.maybe_lost;
        self.spared = self.spared.max(maybe_lost.saturating_sub(missing));
        self.waiting = match queues.alive {
            true => missing - (maybe_lost - self.spared),
            false => 0,
        };
    }
}

#[derive(Default)]
pub(crate) struct Statistics {
    rx: QueueBook,
    tx: QueueBook,
    card: MonotonicCounters,
    now: Totals,
    at_start: HwCounters,
    /// To be received and to be sent.
    backlogs: [Backlog; 2],
    at_stats_reset: Totals,
    at_xstats_reset: Totals,
    /// The frames that were waiting then, to be received and to be sent.
    carried: [u64; 2],
}

impl Statistics {
    /// Counts from where the card's counters stand.
    pub fn open(seen: HwCounters) -> Statistics {
        Statistics {
            card: MonotonicCounters::starting_at(seen),
            ..Statistics::default()
        }
    }

    /// Takes in the card's counters, and the queues'. All other calls go by the last update.
    pub fn update(&mut self, read: impl FnOnce() -> Result<HwCounters>) -> Result<()> {
        // A frame on its way must not be seen at a later stage without the earlier one.
        let rx = self.rx.read();
        let seen = read()?;
        (self.now.rx, self.now.tx) = (rx, self.tx.read());
        self.now.card = self.card.update(seen);
        let (now, run) = (&self.now, self.now.card.since(&self.at_start));
        self.backlogs[0].update(&now.rx, balance::unreceived(now, &run));
        self.backlogs[1].update(&now.tx, balance::unsent(now, &run));
        Ok(())
    }

    pub fn start(&mut self, rx: Vec<Arc<QueueCounters>>, tx: Vec<Arc<QueueCounters>>) {
        self.rx.start(rx);
        self.tx.start(tx);
        self.at_start = self.now.card;
        self.backlogs = Default::default();
    }

    /// How many send queues of the last start the application still has.
    pub fn open_tx_queues(&self) -> usize {
        self.tx.open()
    }

    /// Counts a send queue that was opened after the start.
    pub fn add_tx_queue(&mut self, counters: Arc<QueueCounters>) {
        self.tx.add(counters);
    }

    /// How many frames the open send queues have given to the card, and it has not sent.
    pub fn unsent(&self) -> u64 {
        self.backlogs[1].waiting
    }

    /// Counts those frames as lost.
    pub fn count_unsent_as_lost(&mut self) {
        if let frames @ 1.. = self.unsent() {
            let run = self.now.card.since(&self.at_start);
            let lost = &mut self.tx.lost_at_stops;
            lost.lost = lost.lost.wrapping_add(frames);
            lost.lost_bytes =
                (lost.lost_bytes).wrapping_add(balance::unsent_bytes(&self.now, &run));
        }
    }

    pub fn reset_stats(&mut self) {
        self.at_stats_reset = self.now.clone();
    }

    pub fn reset_xstats(&mut self) {
        self.reset_stats();
        self.at_xstats_reset = self.now.clone();
        self.carried = self.waiting();
    }

    fn waiting(&self) -> [u64; 2] {
        self.backlogs.each_ref().map(|backlog| backlog.waiting)
    }

    pub fn stats(&self) -> PortStats {
        let Totals { card, rx, tx } = self.now.since(&self.at_stats_reset);
        let (rx, tx) = (rx.sum().stats(), tx.sum().stats());
        let refused = card.sum(&[Stat::Damaged, Stat::TooLong, Stat::RxVportErrors]);
        PortStats {
            rx_packets: rx.packets,
            rx_bytes: rx.bytes,
            rx_missed: card.get(Stat::OutOfBuffer).unwrap_or(0),
            rx_errors: rx.errors + refused.unwrap_or(0),
            rx_no_buffer: rx.no_buffer,
            tx_packets: tx.packets,
            tx_bytes: tx.bytes,
            tx_errors: tx.errors,
        }
    }

    pub fn xstats(&self) -> Vec<(String, u64)> {
        let stats = self.stats();
        let basic = [
            ("rx_good_packets", stats.rx_packets),
            ("tx_good_packets", stats.tx_packets),
            ("rx_good_bytes", stats.rx_bytes),
            ("tx_good_bytes", stats.tx_bytes),
            ("rx_missed_errors", stats.rx_missed),
            ("rx_errors", stats.rx_errors),
            ("tx_errors", stats.tx_errors),
            ("rx_mbuf_allocation_errors", stats.rx_no_buffer),
        ];
        let mut all = Vec::from(basic.map(|(name, value)| (name.into(), value)));
        let Totals { rx, tx, .. } = self.now.since(&self.at_stats_reset);
        for (number, queue) in rx.each().iter().enumerate() {
            all.push((format!("rx_q{number}_packets"), queue.packets));
            all.push((format!("rx_q{number}_bytes"), queue.bytes));
            all.push((format!("rx_q{number}_errors"), queue.errors));
        }
        for (number, queue) in tx.each().iter().map(|it| it.stats()).enumerate() {
            all.push((format!("tx_q{number}_packets"), queue.packets));
            all.push((format!("tx_q{number}_bytes"), queue.bytes));
        }
        let Totals { card, rx, .. } = self.now.since(&self.at_xstats_reset);
        all.push(("rx_wqe_errors".into(), rx.sum().errors));
        all.extend(card.named().map(|(name, value)| (name.into(), value)));
        all
    }

    pub fn pause_frames(&self) -> Option<PauseFrames> {
        let card = self.now.card.since(&self.at_xstats_reset.card);
        Some(PauseFrames {
            received: card.get(Stat::PausesReceived)?,
            sent: card.get(Stat::PausesSent)?,
        })
    }

    pub fn account(&self) -> Account {
        let (period, waiting) = (self.now.since(&self.at_xstats_reset), self.waiting());
        Account {
            receive: balance::receive(&period, self.carried[0], waiting[0]),
            send: balance::send(&period, self.carried[1], waiting[1]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_someone_else_clears_goes_on_rising() {
        let reading = |value| {
            let mut hw_counters = HwCounters::default();
            hw_counters.extend([(Stat::PausesReceived, value), (Stat::PausesSent, 9)]);
            hw_counters
        };
        let mut statistics = Statistics::open(reading(1000));
        for (value, expected) in [(1000, 0), (1005, 5), (2, 7), (3, 8)] {
            statistics.update(|| Ok(reading(value))).unwrap();
            let frames = statistics.pause_frames().unwrap();
            assert_eq!((frames.received, frames.sent), (expected, 0));
        }
    }
}
