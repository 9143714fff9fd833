//! Flow rules as entries of the main table, where the lowest index wins.
//!
//! The table is cut into slots, and each can hold a group: rules of one priority and one mask.
//! Groups lie in the order of their priorities. Within a priority a rule lies in a later group
//! than every older rule that could match the same frame, so the oldest wins.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fate::{Outlet, Outlets};
use super::order::{Vacancy, vacancy};
use super::table::{Counter, Deed, Group, Table};
use super::targets::Targets;
use super::{Rules, criteria, flow_tag};
use crate::error::{During, Result};
use crate::ether::flow::Checked;
use crate::ether::{Rule, RuleId, RuleStats};
use crate::mem::check_room;
use crate::mlx5::layout::steering::Criteria;
use crate::mlx5::object::Object;

const GROUP_SIZE: u32 = 64;

/// What an entry is written from, again whenever its group moves.
struct Installed {
    id: RuleId,
    rule: Rule,
    checked: Checked,
    counter: Option<Counter>,
    outlet: Arc<Outlet>,
}

struct Block {
    /// By their places in the group.
    entries: BTreeMap<u32, (Object, Arc<Installed>)>,
    group: Group,
    slot: u32,
    priority: u32,
    mask: Criteria,
}

impl Block {
    fn create(table: &Table, slot: u32, priority: u32, mask: Criteria) -> Result<Block> {
        Ok(Block {
            entries: BTreeMap::new(),
            group: table.group(slot * GROUP_SIZE..(slot + 1) * GROUP_SIZE, mask)?,
            slot,
            priority,
            mask,
        })
    }

    fn rules(&self) -> impl Iterator<Item = &Arc<Installed>> {
        self.entries.values().map(|(_, rule)| rule)
    }

    fn has_room(&self) -> bool {
        self.entries.len() < GROUP_SIZE as usize
    }

    fn add(&mut self, rule: &Arc<Installed>) -> Result<()> {
        let packed = self.entries.keys().zip(0..);
        let nth = packed.take_while(|&(&taken, nth)| taken == nth).count() as u32;
        let deed = Deed {
            target: rule.outlet.target(),
            flow_tag: flow_tag(rule.checked.mark),
            counter: rule.counter.as_ref(),
        };
        let value = criteria::value(&rule.checked.matches);
        let entry = self.group.entry(nth, value, deed)?;
        self.entries.insert(nth, (entry, rule.clone()));
        Ok(())
    }
}

enum Place {
    /// In the block with this index.
    Join(usize),
    /// In a new block, which gets this index.
    Open(usize, Vacancy),
}

pub(super) struct FirmwareRules {
    /// By rising slot.
    blocks: Vec<Block>,
    /// What a block that has moved left in its old slot. It steers as the block does.
    stale: Vec<Object>,
    outlets: Outlets,
    counters: usize,
    slots: u32,
    table: Table,
    targets: Arc<Targets>,
}

impl FirmwareRules {
    /// Rules get the first `entries` of `table`.
    pub(super) fn new(targets: &Arc<Targets>, table: &Table, entries: u32) -> FirmwareRules {
        FirmwareRules {
            blocks: Vec::new(),
            stale: Vec::new(),
            outlets: Outlets::default(),
            counters: 0,
            slots: entries / GROUP_SIZE,
            table: table.clone(),
            targets: targets.clone(),
        }
    }

    /// Every check that a rule must pass, and the place that it would get.
    fn plan(&self, rule: &Rule) -> Result<(Checked, Criteria, Place)> {
        let (targets, firmware) = (&self.targets, &self.targets.firmware);
        let mut checked = rule.check(targets.queues.len())?;
        checked.fate = targets.fill_fate(checked.fate)?;
        let mask = criteria::mask(&checked.matches);
        if let Some(lack) = criteria::lack(&mask, &firmware.facts.flow_table) {
            return Err(firmware.function.unsupported(lack));
        }
        if checked.count {
            self.check_counters()?;
        }
        self.outlets.check_room(targets, &checked.fate)?;
        let place = self.place(&checked, &mask)?;
        check_room(0).during("keep more rules")?;
        firmware.check_alive()?;
        Ok((checked, mask, place))
    }

    fn check_counters(&self) -> Result<()> {
        let function = &self.targets.firmware.function;
        // One is for the sum of all drop rules.
        match self.targets.limits.counters.checked_sub(1) {
            None => Err(function.unsupported("this card cannot count a rule's frames")),
            Some(limit) if self.counters >= limit => {
                Err(function.exhausted(format!("at most {limit} rules can count on this card")))
            }
            Some(_) => Ok(()),
        }
    }

    fn place(&self, rule: &Checked, mask: &Criteria) -> Result<Place> {
        let blocks = &self.blocks;
        let end = blocks.partition_point(|block| block.priority <= rule.priority);
        let equals = (0..end)
            .rev()
            .take_while(|&at| blocks[at].priority == rule.priority);
        let overlaps = |older: &Arc<Installed>| older.checked.matches.overlaps(&rule.matches);
        let mut allowed = equals.take_while(|&at| !blocks[at].rules().any(overlaps));
        if let Some(at) = allowed.find(|&at| blocks[at].mask == *mask && blocks[at].has_room()) {
            return Ok(Place::Join(at));
        }
        let (taken, slots): (Vec<_>, _) = (blocks.iter().map(|b| b.slot).collect(), self.slots);
        match vacancy(&taken, slots, end, rule.priority) {
            Some(vacancy) => Ok(Place::Open(end, vacancy)),
            None => Err(self.targets.firmware.function.exhausted(format!(
                "the flow table is full: it holds {slots} groups, each of up to {GROUP_SIZE} \
                 rules with the same priority and masks"
            ))),
        }
    }

    /// Copies a block and then removes the original, so that its rules hold throughout.
    fn relocate(&mut self, at: usize, slot: u32) -> Result<()> {
        let block = &mut self.blocks[at];
        let mut copy = Block::create(&self.table, slot, block.priority, block.mask)?;
        block.rules().try_for_each(|rule| copy.add(rule))?;
        let original = std::mem::replace(block, copy).entries.into_values();
        self.stale.extend(original.map(|(entry, _)| entry));
        self.sweep()
    }

    /// Must succeed before any other change, which stale entries would not follow.
    fn sweep(&mut self) -> Result<()> {
        self.stale.iter_mut().try_for_each(Object::destroy)?;
        self.stale.clear();
        Ok(())
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Installed>> {
        self.blocks.iter().flat_map(Block::rules)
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
            .then(|| Counter::create(&self.targets.firmware));
        let rule = Arc::new(Installed {
            id: RuleId::next(),
            rule: rule.clone(),
            counter: counter.transpose()?,
            outlet: self.outlets.open(&self.targets, &checked.fate)?,
            checked,
        });
        match place {
            Place::Join(at) => self.blocks[at].add(&rule)?,
            Place::Open(at, Vacancy { slot, moves }) => {
                for (block, slot) in moves {
                    self.relocate(block, slot)?;
                }
                let mut block = Block::create(&self.table, slot, rule.checked.priority, mask)?;
                block.add(&rule)?;
                self.blocks.insert(at, block);
            }
        }
        self.outlets.in_use(&rule.outlet);
        self.counters += usize::from(rule.counter.is_some());
        Ok(rule.id)
    }

    fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    fn ids(&self) -> Vec<RuleId> {
        self.all().map(|rule| rule.id).collect()
    }

    fn list(&self) -> Vec<(RuleId, Rule)> {
        let mut rules: Vec<_> = self.all().map(|one| (one.id, one.rule.clone())).collect();
        rules.sort_unstable_by_key(|&(id, _)| id);
        rules
    }

    fn query(&self, id: RuleId) -> Result<RuleStats> {
        let rule = self.all().find(|rule| rule.id == id);
        match &rule.ok_or_else(RuleId::unknown)?.counter {
            Some(counter) => counter.read(),
            None => Err(RuleId::uncounted()),
        }
    }

    fn destroy(&mut self, id: RuleId) -> Result<()> {
        self.sweep()?;
        for (at, block) in self.blocks.iter_mut().enumerate().rev() {
            let mut entries = block.entries.iter_mut();
            let Some((&nth, (entry, rule))) = entries.find(|(_, (_, rule))| rule.id == id) else {
                continue;
            };
            entry.destroy()?;
            self.counters -= usize::from(rule.counter.is_some());
            block.entries.remove(&nth);
            if block.entries.is_empty() {
                self.blocks.remove(at);
            }
            return Ok(());
        }
        Err(RuleId::unknown())
    }

    fn drops(&self) -> Result<Option<u64>> {
        self.outlets.drops()
    }
}
