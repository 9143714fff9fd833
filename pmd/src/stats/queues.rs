//! The counters of one direction's queues, over all starts of a port.

use std::sync::Arc;

use crate::stats::{QueueCounters, QueueCounts};

#[derive(Default)]
pub(super) struct QueueBook {
    /// Those of the last start.
    current: Vec<Arc<QueueCounters>>,
    /// Those of earlier starts that the application still has, each with its number.
    earlier: Vec<(usize, Arc<QueueCounters>)>,
    /// What queues that are gone have counted, by their number.
    closed: Vec<QueueCounts>,
    /// The sum of those of the last start whose numbers have been given out again.
    replaced: QueueCounts,
    /// What was still in the send queues at the port's stops. Only the card's counters tell of
    /// that, and they do not name the queue.
    pub lost_at_stops: QueueCounts,
}

impl QueueBook {
    pub fn start(&mut self, queues: Vec<Arc<QueueCounters>>) {
        let numbers = self.closed.len().max(queues.len());
        self.closed.resize(numbers, QueueCounts::default());
        self.replaced = QueueCounts::default();
        let replaced = std::mem::replace(&mut self.current, queues);
        self.earlier.extend(replaced.into_iter().enumerate());
        self.earlier.retain_mut(|(number, counters)| {
            let last = Arc::get_mut(counters).map(|counters| counters.read());
            self.closed[*number] = self.closed[*number].plus(last.unwrap_or_default());
            last.is_none()
        });
    }

    pub fn open(&self) -> usize {
        let open = self.current.iter().filter(|it| Arc::strong_count(it) > 1);
        open.count()
    }

    /// Gives a further queue the lowest number that no open one has.
    pub fn add(&mut self, queue: Arc<QueueCounters>) {
        for (counters, closed) in self.current.iter_mut().zip(&mut self.closed) {
            if let Some(last) = Arc::get_mut(counters).map(|counters| counters.read()) {
                (*closed, self.replaced) = (closed.plus(last), self.replaced.plus(last));
                *counters = queue;
                return;
            }
        }
        self.current.push(queue);
        if self.closed.len() < self.current.len() {
            self.closed.push(QueueCounts::default());
        }
    }

    pub fn read(&self) -> QueueTotals {
        let mut totals = QueueTotals {
            by_number: self.closed.clone(),
            count: self.current.len(),
            current: self.replaced,
            alive: self.open() > 0,
            lost_at_stops: self.lost_at_stops,
        };
        for (number, counters) in &self.earlier {
            totals.by_number[*number] = totals.by_number[*number].plus(counters.read());
        }
        for (total, counters) in totals.by_number.iter_mut().zip(&self.current) {
            let stats = counters.read();
            (*total, totals.current) = (total.plus(stats), totals.current.plus(stats));
        }
        totals
    }
}

#[derive(Clone, Default)]
pub(super) struct QueueTotals {
    by_number: Vec<QueueCounts>,
    /// How many queues the last start made, their sum, and whether the application still has one.
    count: usize,
    pub current: QueueCounts,
    pub alive: bool,
    lost_at_stops: QueueCounts,
}

impl QueueTotals {
    pub fn since(&self, before: &QueueTotals) -> QueueTotals {
        let mut rise = self.clone();
        for (now, before) in rise.by_number.iter_mut().zip(&before.by_number) {
            *now = now.minus(*before);
        }
        rise.lost_at_stops = self.lost_at_stops.minus(before.lost_at_stops);
        rise
    }

    pub fn sum(&self) -> QueueCounts {
        let all = self.by_number.iter().copied();
        all.fold(self.lost_at_stops, QueueCounts::plus)
    }

    /// The totals under the numbers that the last start gave out.
    pub fn each(&self) -> &[QueueCounts] {
        &self.by_number[..self.count]
    }
}
