//! The destinations that carry out the terminating actions of rules: queue, RSS and drop.
//!
//! Rules with equal actions share one destination, whether firmware or the driver writes them.

use std::sync::{Arc, Weak};

use super::counter::FlowCounter;
use super::destination::Destination;
use super::fte::{FlowContext, Fte};
use super::rx_resources::RxResources;
use super::table::{FlowTable, Level};
use super::ttc::Ttc;
use crate::error::{Resource, Result};
use crate::ether::Action;

/// The flow tag for a rule's mark. It is one higher, because a CQE reports zero for no tag.
pub(super) fn flow_tag(mark: Option<u32>) -> u32 {
    mark.map_or(0, |mark| mark + 1)
}

/// Checks an action against the card, and expands its RSS table so that equivalent actions are equal.
pub(super) fn normalize(rx: &RxResources, action: &Action) -> Result<Action> {
    match action {
        Action::Rss(rss) => rx.expand_rss(rss).map(Action::Rss),
        other => Ok(other.clone()),
    }
}

/// A destination, with the FTEs in it if it is a table. The FTEs are dropped first.
pub(super) struct SharedDestination {
    _ttc: Option<Ttc>,
    drop_fte: Option<Fte>,
    pub destination: Destination,
    drop_counter: Option<FlowCounter>,
}

impl SharedDestination {
    fn create(rx: &RxResources, action: &Action) -> Result<SharedDestination> {
        let (mut ttc, mut drop_fte, mut drop_counter) = (None, None, None);
        let destination = match action {
            &Action::Queue(queue) => Destination::Tir(rx.create_direct_tir(&[queue])?),
            Action::Rss(rss) => {
                let table = FlowTable::create(&rx.backend, Level::Action, Ttc::MAX_FTES)?;
                ttc = Some(Ttc::create(rx, &table, 0, rss)?);
                Destination::Table(table)
            }
            // All drop rules forward to one FTE that drops, so that one counter has their sum.
            Action::Drop => {
                let table = FlowTable::create(&rx.backend, Level::Action, 1)?;
                if rx.limits.counters > 0 {
                    drop_counter = Some(FlowCounter::create(&rx.backend)?);
                }
                let context = FlowContext {
                    counter: drop_counter.as_ref(),
                    ..FlowContext::default()
                };
                drop_fte = Some(Fte::create_match_all(&table, 0, context)?);
                Destination::Table(table)
            }
            Action::Mark(_) | Action::Count => unreachable!("these are not terminating actions"),
        };
        Ok(SharedDestination {
            _ttc: ttc,
            drop_fte,
            destination,
            drop_counter,
        })
    }
}

/// The destinations of a port's rules, by their [`normalize`]d action.
#[derive(Default)]
pub(super) struct DestinationCache {
    by_action: Vec<(Action, Weak<SharedDestination>)>,
    /// This is kept from the first drop rule until the port stops, so that its count is not lost.
    drop: Option<Arc<SharedDestination>>,
}

impl DestinationCache {
    fn get(&self, action: &Action) -> Option<Arc<SharedDestination>> {
        let mut equal = self.by_action.iter().filter(|(known, _)| known == action);
        equal.find_map(|(_, destination)| destination.upgrade())
    }

    /// Fails if `action` would need a flow table more than the port may have.
    pub fn check_room(&self, rx: &RxResources, action: &Action) -> Result<()> {
        let is_rss = |action: &Action| matches!(action, Action::Rss(_));
        let rss_actions = (self.by_action.iter())
            .filter(|(action, destination)| is_rss(action) && destination.strong_count() > 0);
        let limit = rx.limits.rss_actions;
        if is_rss(action) && rss_actions.count() >= limit && self.get(action).is_none() {
            let what = format!("a port's rules can have at most {limit} different RSS actions");
            return Err(rx.backend.exhausted(Resource::RssActions, what));
        }
        Ok(())
    }

    /// The destination's objects stay on the card for as long as the result is held.
    pub fn get_or_create(
        &mut self,
        rx: &RxResources,
        action: &Action,
    ) -> Result<Arc<SharedDestination>> {
        if let Some(destination) = self.get(action) {
            return Ok(destination);
        }
        let destination = Arc::new(SharedDestination::create(rx, action)?);
        self.by_action.retain(|(_, it)| it.strong_count() > 0);
        self.by_action
            .push((action.clone(), Arc::downgrade(&destination)));
        Ok(destination)
    }

    /// Has the next rule of each action that leads to a queue get a new destination.
    pub fn forget_tirs(&mut self) {
        self.by_action.retain(|(action, _)| *action == Action::Drop);
    }

    /// Records that a rule has been created, so that frames can reach `destination` from now on.
    pub fn mark_used(&mut self, destination: &Arc<SharedDestination>) {
        if destination.drop_fte.is_some() {
            self.drop = Some(destination.clone());
        }
    }

    /// The frames that drop rules have taken. `None` if there was such a rule but no counter.
    pub fn dropped_frames(&self) -> Result<Option<u64>> {
        match self.drop.as_ref().map(|drop| &drop.drop_counter) {
            None => Ok(Some(0)),
            Some(None) => Ok(None),
            Some(Some(counter)) => Ok(Some(counter.query()?.packets)),
        }
    }
}
