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
    rank: Rank,
    mask: Criteria,
}

/// What blocks are ordered by, and keep when they move.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    priority: u32,
    first_rule: RuleId,
}

impl Block {
    fn create(table: &Table, slot: u32, rank: Rank, mask: Criteria) -> Result<Block> {
        Ok(Block {
            entries: BTreeMap::new(),
            group: table.group(slot * GROUP_SIZE..(slot + 1) * GROUP_SIZE, mask)?,
            slot,
            rank,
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
    /// Each rule's block.
    homes: BTreeMap<RuleId, Rank>,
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
            homes: BTreeMap::new(),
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
        let end = blocks.partition_point(|block| block.rank.priority <= rule.priority);
        let equals = (0..end)
            .rev()
            .take_while(|&at| blocks[at].rank.priority == rule.priority);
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
        let mut copy = Block::create(&self.table, slot, block.rank, block.mask)?;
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

    /// A rule's block, and its place there.
    fn find(&self, id: RuleId) -> Result<(usize, u32)> {
        let found = self.homes.get(&id).and_then(|rank| {
            let at = self.blocks.partition_point(|block| block.rank < *rank);
            let mut entries = self.blocks[at].entries.iter();
            Some((at, *entries.find(|(_, (_, rule))| rule.id == id)?.0))
        });
        found.ok_or_else(RuleId::unknown)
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
        let at = match place {
            Place::Join(at) => self.blocks[at].add(&rule).map(|()| at)?,
            Place::Open(at, Vacancy { slot, moves }) => {
                for (block, slot) in moves {
                    self.relocate(block, slot)?;
                }
                let rank = Rank {
                    priority: rule.checked.priority,
                    first_rule: rule.id,
                };
                let mut block = Block::create(&self.table, slot, rank, mask)?;
                block.add(&rule)?;
                self.blocks.insert(at, block);
                at
            }
        };
        self.homes.insert(rule.id, self.blocks[at].rank);
        self.outlets.in_use(&rule.outlet);
        self.counters += usize::from(rule.counter.is_some());
        Ok(rule.id)
    }

    fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    fn newest(&self) -> Option<RuleId> {
        self.homes.keys().next_back().copied()
    }

    fn list(&self) -> Vec<(RuleId, Rule)> {
        let all = self.blocks.iter().flat_map(Block::rules);
        let mut rules: Vec<_> = all.map(|one| (one.id, one.rule.clone())).collect();
        rules.sort_unstable_by_key(|&(id, _)| id);
        rules
    }

    fn query(&self, id: RuleId) -> Result<RuleStats> {
        let (at, nth) = self.find(id)?;
        match &self.blocks[at].entries[&nth].1.counter {
            Some(counter) => counter.read(),
            None => Err(RuleId::uncounted()),
        }
    }

    fn destroy(&mut self, id: RuleId) -> Result<()> {
        self.sweep()?;
        let (at, nth) = self.find(id)?;
        let entries = &mut self.blocks[at].entries;
        let (entry, rule) = entries.get_mut(&nth).expect("it was found there");
        entry.destroy()?;
        self.counters -= usize::from(rule.counter.is_some());
        entries.remove(&nth);
        if entries.is_empty() {
            self.blocks.remove(at);
        }
        self.homes.remove(&id);
        Ok(())
    }

    fn drops(&self) -> Result<Option<u64>> {
        self.outlets.drops()
    }
}
