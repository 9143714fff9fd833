//! Where rules send their frames. Rules with the same fate share its objects.

use std::sync::{Arc, Weak};

use super::Level;
use super::rss::Spreader;
use super::table::{Counter, Deed, Table, Target};
use super::targets::{Targets, Tir};
use crate::error::{Resource, Result};
use crate::ether::flow::Fate;
use crate::layout::Value;
use crate::mlx5::backend::Object;
use crate::mlx5::layout::steering::Criteria;

pub(super) enum Outlet {
    Queue(Tir),
    Spread {
        _entries: Spreader,
        table: Table,
    },
    /// All drop rules lead to one entry, so that one counter has their sum.
    Drop {
        _entry: Object,
        table: Table,
        counter: Option<Counter>,
    },
}

impl Outlet {
    fn create(targets: &Targets, fate: &Fate) -> Result<Outlet> {
        let backend = &targets.backend;
        Ok(match fate {
            &Fate::Queue(queue) => Outlet::Queue(targets.direct(&[queue])?),
            Fate::Spread(rss) => {
                let table = Table::create(backend, Level::Fate, Spreader::ENTRIES)?;
                let _entries = Spreader::create(targets, &table, 0, rss)?;
                Outlet::Spread { _entries, table }
            }
            Fate::Drop => {
                let table = Table::create(backend, Level::Fate, 1)?;
                let counter = (targets.limits.counters > 0)
                    .then(|| Counter::create(backend))
                    .transpose()?;
                let deed = Deed {
                    counter: counter.as_ref(),
                    ..Target::Drop.into()
                };
                let any = Criteria::ZERO;
                Outlet::Drop {
                    _entry: table.lone_entry(0, any, any, deed)?,
                    table,
                    counter,
                }
            }
        })
    }

    /// The address by which the driver's own entries lead here.
    pub fn address(&self) -> Result<u64> {
        match self {
            Outlet::Queue(tir) => Ok(tir.address),
            Outlet::Spread { table, .. } | Outlet::Drop { table, .. } => table.address(),
        }
    }

    pub fn target(&self) -> Target<'_> {
        match self {
            Outlet::Queue(tir) => Target::Tir(tir),
            Outlet::Spread { table, .. } | Outlet::Drop { table, .. } => Target::Table(table),
        }
    }
}

#[derive(Default)]
pub(super) struct Outlets {
    shared: Vec<(Fate, Weak<Outlet>)>,
    /// Stays from the first drop rule on, for the sake of its count.
    drop: Option<Arc<Outlet>>,
}

impl Outlets {
    fn find(&self, fate: &Fate) -> Option<Arc<Outlet>> {
        let mut equal = self.shared.iter().filter(|(known, _)| known == fate);
        equal.find_map(|(_, outlet)| outlet.upgrade())
    }

    pub fn check_room(&self, targets: &Targets, fate: &Fate) -> Result<()> {
        let is_spread = |fate: &Fate| matches!(fate, Fate::Spread(_));
        let live = self
            .shared
            .iter()
            .filter(|known| known.1.strong_count() > 0);
        let (spreads, limit) = (
            live.filter(|known| is_spread(&known.0)),
            targets.limits.spreads,
        );
        if is_spread(fate) && spreads.count() >= limit && self.find(fate).is_none() {
            let what = format!("a port's rules can have at most {limit} different RSS actions");
            return Err(targets.backend.exhausted(Resource::RssActions, what));
        }
        Ok(())
    }

    /// The outlet lasts as long as it is held.
    pub fn open(&mut self, targets: &Targets, fate: &Fate) -> Result<Arc<Outlet>> {
        if let Some(outlet) = self.find(fate) {
            return Ok(outlet);
        }
        let outlet = Arc::new(Outlet::create(targets, fate)?);
        self.shared.retain(|known| known.1.strong_count() > 0);
        self.shared.push((fate.clone(), Arc::downgrade(&outlet)));
        Ok(outlet)
    }

    /// Notes that frames can reach `outlet` from now on.
    pub fn in_use(&mut self, outlet: &Arc<Outlet>) {
        if let Outlet::Drop { .. } = **outlet {
            self.drop = Some(outlet.clone());
        }
    }

    pub fn drops(&self) -> Result<Option<u64>> {
        let Some(Outlet::Drop { counter, .. }) = self.drop.as_deref() else {
            return Ok(Some(0));
        };
        counter
            .as_ref()
            .map(|counter| Ok(counter.read()?.packets))
            .transpose()
    }
}
