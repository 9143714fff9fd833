//! Two cards that a LAG joins.

use std::sync::Arc;

use super::Card;
use super::backend::Command;
use super::backend::{Dependencies, Object};
use super::counters::Counters;
use super::lag::Failover;
use super::layout::lag::CreateLagIn;
use super::layout::opcode;
use crate::error::{Error, Result};
use crate::stats::{HwCounters, MonotonicCounters};
use crate::sync::lock;

/// The fields are in the order in which they have to be dropped.
pub(super) struct Bond {
    /// It holds the aggregation itself.
    _merged_receive: Object,
    pub failover: Arc<Failover>,
    second_counters: Counters,
    counters: [MonotonicCounters; 2],
    pub cards: [Arc<Card>; 2],
}

impl Bond {
    /// The functions have passed [`check_pair`], and nobody else has the port of either.
    pub fn create(cards: [&Arc<Card>; 2]) -> Result<Bond> {
        let failover = Arc::new(Failover::new(cards.map(|card| card.backend.clone()))?);
        let create = |command: &Command, destroy, dependencies| {
            let destroy = |_| Command::bare(destroy);
            Object::create_with(&cards[0].backend, command, dependencies, destroy)
        };
        let ctx = failover.context();
        let aggregate = Command::new(opcode::CREATE_LAG, &CreateLagIn { ctx });
        let aggregation = create(&aggregate, opcode::DESTROY_LAG, Dependencies::default())?;
        // Linux adds a table that hands the second wire's frames back to the second function.
        // Without one they stay with the first.
        let merge = Command::bare(opcode::CREATE_VPORT_LAG);
        let dependencies = Dependencies::default().with_object(aggregation);
        let merged_receive = create(&merge, opcode::DESTROY_VPORT_LAG, dependencies)?;
        for card in cards {
            *lock(&card.failover) = Some(failover.clone());
        }
        // An application may have taken the news of a change since the links were read.
        failover.follow_links();
        Ok(Bond {
            _merged_receive: merged_receive,
            failover,
            second_counters: Counters::default(),
            counters: Default::default(),
            cards: cards.map(Arc::clone),
        })
    }

    /// The counters of both functions together, given those of the first. Those of a second
    /// function that has died stay as they were last read.
    pub fn add_second_port_counters(&mut self, first: HwCounters) -> Result<HwCounters> {
        let mut second = HwCounters::default();
        let [of_first, of_second] = &mut self.counters;
        let second = match self.second_counters.read(&self.cards[1], &mut second) {
            Ok(()) => of_second.update(second),
            Err(Error::Dead { .. } | Error::Timeout { .. }) => of_second.total(),
            Err(error) => return Err(error),
        };
        Ok(of_first.update(first).plus(&second))
    }
}

impl Drop for Bond {
    fn drop(&mut self) {
        // This waits for a poll on another thread, so no remap follows DESTROY_LAG.
        for card in &self.cards {
            *lock(&card.failover) = None;
        }
    }
}
