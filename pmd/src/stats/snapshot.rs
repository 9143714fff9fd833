//! All of a port's counters at one moment.

use super::hw_counters::HwCounters;
use super::queues::QueueTotals;

#[derive(Clone, Default)]
pub(super) struct Snapshot {
    pub card: HwCounters,
    pub rx: QueueTotals,
    pub tx: QueueTotals,
}

impl Snapshot {
    /// How far each counter has risen since `before`.
    pub fn since(&self, before: &Snapshot) -> Snapshot {
        Snapshot {
            card: self.card.since(&before.card),
            rx: self.rx.since(&before.rx),
            tx: self.tx.since(&before.tx),
        }
    }
}
