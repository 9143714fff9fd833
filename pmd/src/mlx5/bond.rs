//! Two cards that a LAG joins into one port, and their combined counters.

use std::sync::Arc;

use super::Card;
use super::counters::Counters;
use super::lag::{self, Failover, Lag};
use crate::error::{Error, Result};
use crate::stats::{HwCounters, MonotonicCounters};
use crate::sync::lock;

/// Fails with the reason if the two functions cannot be bonded in this order.
pub(crate) fn check_pair(cards: [&Arc<Card>; 2]) -> Result<()> {
    lag::check_prerequisites(cards.map(|card| &*card.hca))
}

/// The fields are dropped in this order.
pub(super) struct Bond {
    _lag: Lag,
    pub failover: Arc<Failover>,
    second_counters: Counters,
    counters: [MonotonicCounters; 2],
    pub cards: [Arc<Card>; 2],
}

impl Bond {
    /// The functions must have passed [`check_pair`], and the port of neither may be in use.
    pub fn create(cards: [&Arc<Card>; 2]) -> Result<Bond> {
        let failover = Arc::new(Failover::new(cards.map(|card| card.backend.clone()))?);
        let lag = Lag::create(&cards[0].backend, failover.context())?;
        for card in cards {
            *lock(&card.failover) = Some(failover.clone());
        }
        // A link may have changed since it was read, and another thread may have consumed the
        // event.
        failover.follow_links();
        Ok(Bond {
            _lag: lag,
            failover,
            second_counters: Counters::default(),
            counters: Default::default(),
            cards: cards.map(Arc::clone),
        })
    }

    /// Adds the second function's counters to `first`. If that function has died, its last values
    /// are used.
    pub fn add_second_port_counters(&mut self, first: HwCounters) -> Result<HwCounters> {
        let mut second = HwCounters::default();
        let [of_first, of_second] = &mut self.counters;
        let (backend, sources) = (&self.cards[1].backend, self.cards[1].counter_sources);
        let second = match self.second_counters.read(backend, sources, &mut second) {
            Ok(()) => of_second.update(second),
            Err(Error::Dead { .. } | Error::Timeout { .. }) => of_second.total(),
            Err(error) => return Err(error),
        };
        Ok(of_first.update(first).plus(&second))
    }
}

impl Drop for Bond {
    fn drop(&mut self) {
        // The lock waits for a poll on another thread, so no MODIFY_LAG can follow DESTROY_LAG.
        for card in &self.cards {
            *lock(&card.failover) = None;
        }
    }
}
