//! Flow rules as entries of the main table, where the lowest index wins.
//!
//! The table is cut into slots, and each can hold a flow group: rules of one priority and one mask.
//! Groups lie in the order of their priorities. Within a priority a rule lies in a later group
//! than every older rule that could match the same frame, so the oldest wins. [`Matchers`] finds
//! those rules, and [`Slots`] a slot for a new group.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fate::{Outlet, Outlets};
use super::matchers::{GROUP_SIZE, Matchers, Placement};
use super::order::{Slots, Vacancy};
use super::table::{Counter, Deed, Group, Table};
use super::targets::Targets;
use super::{RuleList, Rules, criteria, flow_tag};
use crate::error::{During, Feature, Resource, Result};
use crate::ether::flow::{Checked, Match};
use crate::ether::{Rule, RuleId, RuleStats};
use crate::mem::check_headroom;
use crate::mlx5::backend::Object;
use crate::mlx5::layout::steering::Criteria;

/// What a rule's flow table entry (FTE) is written from, again whenever its group moves.
struct Fte {
    id: RuleId,
    matches: Arc<Match>,
    flow_tag: u32,
    counter: Option<Counter>,
    destination: Arc<Outlet>,
}

struct FlowGroup {
    /// By flow index.
    ftes: BTreeMap<u32, (Object, Arc<Fte>)>,
    group: Group,
    slot: u32,
    priority: u32,
    mask: Criteria,
}

impl FlowGroup {
    fn create(table: &Table, slot: u32, priority: u32, mask: Criteria) -> Result<FlowGroup> {
        Ok(FlowGroup {
            ftes: BTreeMap::new(),
            group: table.group(slot * GROUP_SIZE..(slot + 1) * GROUP_SIZE, mask)?,
            slot,
            priority,
            mask,
        })
    }

    /// Writes an FTE at the group's first free flow index, and returns that.
    fn add(&mut self, fte: &Arc<Fte>) -> Result<u32> {
        let first = self.slot * GROUP_SIZE;
        let packed = self.ftes.keys().zip(first..);
        let nth = packed.take_while(|&(&taken, index)| taken == index).count() as u32;
        let action = Deed {
            target: fte.destination.target(),
            flow_tag: fte.flow_tag,
            counter: fte.counter.as_ref(),
        };
        let object = (self.group).entry(nth, criteria::value(&fte.matches), action)?;
        self.ftes.insert(first + nth, (object, fte.clone()));
        Ok(first + nth)
    }

    /// The commands that create the group and its FTEs elsewhere, and destroy them here.
    fn cost_of_moving(&self) -> u32 {
        2 * (1 + self.ftes.len() as u32)
    }
}

/// Each rule as it was given, and the flow index of its FTE.
type Records = BTreeMap<RuleId, (Rule, u32)>;

impl RuleList for Records {
    fn to_vec(&self) -> Vec<(RuleId, Rule)> {
        let rules = self.iter().map(|(&id, (rule, _))| (id, rule.clone()));
        rules.collect()
    }
}

pub(super) struct FirmwareRules {
    /// By slot.
    groups: BTreeMap<u32, FlowGroup>,
    slots: Slots,
    matchers: Matchers,
    rules: Records,
    /// The FTEs that a group which has moved left in its old slot. They steer as the group does.
    stale: Vec<Object>,
    outlets: Outlets,
    counters: usize,
    table: Table,
    targets: Arc<Targets>,
}

impl FirmwareRules {
    /// Rules get the first `entries` of `table`.
    pub(super) fn new(targets: &Arc<Targets>, table: &Table, entries: u32) -> FirmwareRules {
        FirmwareRules {
            groups: BTreeMap::new(),
            slots: Slots::new(entries / GROUP_SIZE),
            matchers: Matchers::default(),
            rules: Records::new(),
            stale: Vec::new(),
            outlets: Outlets::default(),
            counters: 0,
            table: table.clone(),
            targets: targets.clone(),
        }
    }

    /// Every check that a rule must pass, and the place that it would get.
    fn plan(&mut self, rule: &Rule) -> Result<(Checked, Criteria, Placement)> {
        let (targets, backend) = (&self.targets, &self.targets.backend);
        let mut checked = rule.check(targets.queues)?;
        checked.fate = targets.fill_fate(checked.fate)?;
        let mask = criteria::mask(&checked.matches);
        if let Some(lack) = criteria::lack(&mask, &backend.caps().flow_table) {
            return Err(backend.unsupported(Feature::FlowMatch, lack));
        }
        if checked.count {
            self.check_counters()?;
        }
        self.outlets.check_room(targets, &checked.fate)?;
        check_headroom(0).during("keep more rules")?;
        let place = self.matchers.place(checked.priority, &checked.matches);
        if matches!(place, Placement::NewGroup { .. }) && self.slots.is_full() {
            return Err(backend.exhausted(
                Resource::Rules,
                format!(
                    "the flow table is full: it holds {} groups, each of up to {GROUP_SIZE} \
                 rules with the same priority and masks",
                    self.slots.capacity()
                ),
            ));
        }
        backend.check_alive()?;
        Ok((checked, mask, place))
    }

    fn check_counters(&self) -> Result<()> {
        let function = self.targets.backend.nic();
        // One is for the sum of all drop rules.
        match self.targets.limits.counters.checked_sub(1) {
            None => Err(function.unsupported(
                Feature::RuleCounters,
                "this card cannot count a rule's frames",
            )),
            Some(limit) if self.counters >= limit => Err(function.exhausted(
                Resource::RuleCounters,
                format!("at most {limit} rules can count on this card"),
            )),
            Some(_) => Ok(()),
        }
    }

    /// Copies a group and then removes the original, so that its rules hold throughout.
    fn relocate(&mut self, from: u32, to: u32) -> Result<()> {
        let original = &self.groups[&from];
        let priority = original.priority;
        let mut copy = FlowGroup::create(&self.table, to, priority, original.mask)?;
        for (_, fte) in original.ftes.values() {
            copy.add(fte)?;
        }
        for (&index, (_, fte)) in &copy.ftes {
            self.matchers.insert(priority, index, &fte.matches);
            (self.rules.entry(fte.id)).and_modify(|record| record.1 = index);
        }
        self.groups.insert(to, copy);
        self.slots.relocate(from, to);
        let original = self.groups.remove(&from).expect("it was just copied").ftes;
        for (index, (object, fte)) in original {
            self.matchers.remove(priority, index, &fte.matches);
            self.stale.push(object);
        }
        self.sweep()
    }

    /// Moves groups until a slot is free at the right place, and returns that slot.
    fn free_slot(&mut self, priority: u32, after: Option<u32>) -> Result<u32> {
        let cost = |slot| self.groups[&slot].cost_of_moving();
        let Vacancy { slot, moves } = self.slots.vacancy(priority, after, cost);
        for (from, to) in moves {
            self.relocate(from, to)?;
        }
        Ok(slot)
    }

    /// Must succeed before any other change, which stale entries would not follow.
    fn sweep(&mut self) -> Result<()> {
        self.stale.iter_mut().try_for_each(Object::destroy)?;
        self.stale.clear();
        Ok(())
    }

    fn flow_index(&self, id: RuleId) -> Result<u32> {
        let record = self.rules.get(&id).ok_or_else(RuleId::unknown)?;
        Ok(record.1)
    }

    fn group_mut(&mut self, slot: u32) -> &mut FlowGroup {
        (self.groups.get_mut(&slot)).expect("a slot with an FTE has a group")
    }
}

impl Rules for FirmwareRules {
    fn validate(&mut self, rule: &Rule) -> Result<()> {
        self.plan(rule).map(drop)
    }

    fn create(&mut self, rule: &Rule) -> Result<RuleId> {
        let (checked, mask, place) = self.plan(rule)?;
        self.sweep()?;
        let counter = checked
            .count
            .then(|| Counter::create(&self.targets.backend));
        let fte = Arc::new(Fte {
            id: RuleId::next(),
            flow_tag: flow_tag(checked.mark),
            counter: counter.transpose()?,
            destination: self.outlets.open(&self.targets, &checked.fate)?,
            matches: Arc::new(checked.matches),
        });
        let priority = checked.priority;
        let index = match place {
            Placement::Join(slot) => self.group_mut(slot).add(&fte)?,
            Placement::NewGroup { after } => {
                let slot = self.free_slot(priority, after)?;
                let mut group = FlowGroup::create(&self.table, slot, priority, mask)?;
                let index = group.add(&fte)?;
                self.groups.insert(slot, group);
                self.slots.insert(slot, priority);
                index
            }
        };
        self.matchers.insert(priority, index, &fte.matches);
        self.rules.insert(fte.id, (rule.clone(), index));
        self.outlets.in_use(&fte.destination);
        self.counters += usize::from(fte.counter.is_some());
        Ok(fte.id)
    }

    fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    fn newest(&self) -> Option<RuleId> {
        self.rules.keys().next_back().copied()
    }

    fn list(&self) -> Vec<(RuleId, Rule)> {
        self.rules.to_vec()
    }

    fn into_list(self: Box<Self>) -> Box<dyn RuleList> {
        Box::new(self.rules)
    }

    fn query(&self, id: RuleId) -> Result<RuleStats> {
        let index = self.flow_index(id)?;
        match &self.groups[&(index / GROUP_SIZE)].ftes[&index].1.counter {
            Some(counter) => counter.read(),
            None => Err(RuleId::uncounted()),
        }
    }

    fn destroy(&mut self, id: RuleId) -> Result<()> {
        self.sweep()?;
        let index = self.flow_index(id)?;
        let slot = index / GROUP_SIZE;
        let group = self.group_mut(slot);
        let (object, fte) = group.ftes.get_mut(&index).expect("every rule has an FTE");
        object.destroy()?;
        let (fte, priority) = (fte.clone(), group.priority);
        group.ftes.remove(&index);
        if group.ftes.is_empty() {
            self.groups.remove(&slot);
            self.slots.remove(slot);
        }
        self.matchers.remove(priority, index, &fte.matches);
        self.rules.remove(&id);
        self.counters -= usize::from(fte.counter.is_some());
        Ok(())
    }

    fn drops(&self) -> Result<Option<u64>> {
        self.outlets.drops()
    }
}
