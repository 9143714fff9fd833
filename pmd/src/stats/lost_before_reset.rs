//! Send statistics for a period in which frames were lost that had been posted before it.
//!
//! A lost frame moves from `tx_packets` to `tx_errors`. If the statistics were reset in between, it
//! is not in `tx_packets`, and must not be taken from the frames that come later.

use super::counters::{QueueCounts, QueueStats};
use super::queues::QueueTotals;

/// The packets and bytes to add to the period's, so that those losses take nothing from it.
#[derive(Default)]
pub(super) struct LostBeforeReset {
    by_queue: Vec<QueueCounts>,
    /// It is kept apart, because the losses at a stop belong to no queue.
    total: QueueCounts,
}

/// A queue loses its newest frames, so the losses beyond what a period has posted are from before it.
fn excess_losses(period: QueueCounts) -> QueueCounts {
    QueueCounts {
        packets: period.lost.saturating_sub(period.packets),
        bytes: period.lost_bytes.saturating_sub(period.bytes),
        ..QueueCounts::default()
    }
}

impl LostBeforeReset {
    /// Has to be called after each loss, before the queue posts further frames.
    pub fn update(&mut self, period: &QueueTotals) {
        let (queues, sum) = (period.per_queue(), period.sum());
        self.by_queue.resize(
            self.by_queue.len().max(queues.len()),
            QueueCounts::default(),
        );
        for (excess, &queue) in self.by_queue.iter_mut().zip(queues) {
            *excess = excess.max(excess_losses(queue));
        }
        let of_queues = self
            .by_queue
            .iter()
            .copied()
            .fold(QueueCounts::default(), QueueCounts::plus);
        // A queue that is dropped in this period may take over losses that an earlier stop counted.
        // Those are not among the port's losses of the period.
        let all_losses = excess_losses(QueueCounts::lost(sum.lost, sum.lost_bytes));
        self.total = self
            .total
            .max(excess_losses(sum))
            .max(of_queues.min(all_losses));
    }

    pub fn port_stats(&self, period: &QueueTotals) -> QueueStats {
        period.sum().plus(self.total).stats()
    }

    pub fn queue_stats(&self, period: &QueueTotals) -> impl Iterator<Item = QueueStats> {
        let excess = |number| self.by_queue.get(number).copied().unwrap_or_default();
        let queues = period.per_queue().iter().enumerate();
        queues.map(move |(number, queue)| queue.plus(excess(number)).stats())
    }
}
