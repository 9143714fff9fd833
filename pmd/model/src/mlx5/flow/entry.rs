//! TODO

use std::collections::BTreeMap;

use super::group::FlowGroup;
use super::matching::{Key, read_key};
use crate::layout::be32;
use crate::mlx5::caps::Caps;
use crate::mlx5::command::{Call, Outcome, Status, ensure, not_modelled, violation};
use crate::mlx5::layout::{delete_fte_in, dest_format, flow_context, flow_table, set_fte_in};
use crate::mlx5::registry::{Kind, Object, Registry};

/// Bits of an entry's action.
const DROP: u32 = 2;
const FORWARD: u32 = 4;
const COUNT: u32 = 8;
/// Destination types.
const TO_TABLE: u32 = 1;
const TO_TIR: u32 = 2;
/// Bits of `modify_enable_mask`.
const MODIFY_ACTION: u32 = 1;
const MODIFY_FLOW_TAG: u32 = 2;
const MODIFY_DESTINATIONS: u32 = 4;
const MODIFY_COUNTERS: u32 = 8;

#[derive(Clone)]
pub struct FlowEntry {
    pub index: u32,
    /// Its number in the registry.
    pub id: u32,
    pub group: u32,
    pub mask: Key,
    pub value: Key,
    /// Whether the mask reaches beyond the outer headers.
    pub deep: bool,
    pub action: u32,
    pub flow_tag: u32,
    pub tirs: Vec<u32>,
    pub next_table: Option<u32>,
    pub counters: Vec<u32>,
}

impl FlowEntry {
    fn uses(&self) -> Vec<Object> {
        let tirs = self.tirs.iter().map(|&id| (Kind::Tir, id));
        let counters = self.counters.iter().map(|&id| (Kind::FlowCounter, id));
        let table = self.next_table.map(|id| (Kind::FlowTable, id));
        tirs.chain(counters)
            .chain(table)
            .chain([(Kind::FlowGroup, self.group)])
            .collect()
    }

    fn check_action(&self) -> Outcome {
        if self.action & !(DROP | FORWARD | COUNT) != 0 {
            return Err(not_modelled(format!("action {:#x}", self.action)));
        }
        ensure!(
            matches!(self.action & !COUNT, DROP | FORWARD),
            BadParameter,
            "an entry either drops or forwards"
        );
        let leads_on = !self.tirs.is_empty() || self.next_table.is_some();
        ensure!(
            (self.action & FORWARD != 0) == leads_on,
            BadParameter,
            "forwarding and destinations go together"
        );
        ensure!(
            (self.action & COUNT != 0) != self.counters.is_empty(),
            BadParameter,
            "counting and counters go together"
        );
        Ok(())
    }

    /// Parses the entry of SET_FLOW_TABLE_ENTRY. `check_jump` checks a destination table's level.
    pub fn parse(
        call: &Call,
        group: &FlowGroup,
        caps: &Caps,
        mut check_jump: impl FnMut(u32) -> Outcome<u32>,
    ) -> Outcome<FlowEntry> {
        let context = &call.input[set_fte_in::ctx..];
        let index = set_fte_in::flow_index.get(call.input);

        ensure!(
            group.indices.contains(&index),
            BadIndex,
            "index {index} is outside its group"
        );
        let mut entry = FlowEntry {
            index,
            id: 0,
            group: group.id,
            mask: group.mask,
            value: read_key(flow_context::match_value.bytes(context))?,
            deep: group.mask[1..].as_flattened().iter().any(|&word| word != 0),
            action: flow_context::action.get(context),
            flow_tag: flow_context::flow_tag.get(context),
            tirs: Vec::new(),
            next_table: None,
            counters: Vec::new(),
        };
        let masked = entry
            .value
            .as_flattened()
            .iter()
            .zip(entry.mask.as_flattened())
            .all(|(value, mask)| value & !mask == 0);
        ensure!(
            masked,
            BadParameter,
            "the value has bits outside its group's mask"
        );

        let destinations = flow_context::destination_list_size.get(context) as usize;
        let counters = flow_context::flow_counter_list_size.get(context) as usize;
        let limit = 1usize << caps.receive_table(flow_table::log_max_destination).min(24);
        ensure!(
            destinations <= limit,
            BadParameter,
            "{destinations} destinations are too many"
        );
        let mut list = call.list(set_fte_in::SIZE, destinations + counters, dest_format::SIZE)?;
        for destination in list.by_ref().take(destinations) {
            let id = dest_format::destination_id.get(destination);
            match dest_format::destination_type.get(destination) {
                TO_TIR => entry.tirs.push(id),
                TO_TABLE => {
                    ensure!(
                        destinations == 1,
                        BadParameter,
                        "a table must be the only destination"
                    );
                    // Linux's steering anchors ask for it whatever `ignore_flow_level` says.
                    let any_level = set_fte_in::ignore_flow_level.is_set(call.input)
                        && caps.steers_by_software();
                    if !any_level {
                        check_jump(id)?;
                    }
                    entry.next_table = Some(id);
                }
                other => return Err(not_modelled(format!("destination type {other}"))),
            }
        }
        entry.counters = list.map(|counter| be32(counter, 0)).collect();
        Ok(entry)
    }
}

/// The entries of one flow table, by index. A lower index has priority.
#[derive(Default)]
pub struct FlowEntries(BTreeMap<u32, FlowEntry>);

impl FlowEntries {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the entries in order of priority.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &FlowEntry> {
        self.0.values()
    }

    pub fn set(
        &mut self,
        call: &Call,
        mut entry: FlowEntry,
        caps: &Caps,
        registry: &mut Registry,
    ) -> Outcome {
        let index = entry.index;
        let modifiable = caps.receive_table_has(flow_table::flow_modify_en);
        let Some(mut old) = self.0.get(&index).cloned() else {
            ensure!(
                call.op_mod == 0,
                BadIndex,
                "there is no entry {index} to modify"
            );
            entry.check_action()?;
            entry.id = registry.allocate(Kind::FlowEntry, &entry.uses(), u64::MAX)?;
            self.0.insert(index, entry);
            return Ok(());
        };
        ensure!(call.op_mod == 1, BadIndex, "entry {index} is taken");
        ensure!(modifiable, BadParameter, "this card cannot modify an entry");
        let selected = set_fte_in::modify_enable_mask.get(call.input);
        if selected & MODIFY_ACTION != 0 {
            old.action = entry.action;
        }
        if selected & MODIFY_FLOW_TAG != 0 {
            old.flow_tag = entry.flow_tag;
        }
        if selected & MODIFY_DESTINATIONS != 0 {
            (old.tirs, old.next_table) = (entry.tirs, entry.next_table);
        }
        if selected & MODIFY_COUNTERS != 0 {
            old.counters = entry.counters;
        }
        old.check_action()?;
        registry.relink((Kind::FlowEntry, old.id), &old.uses())?;
        self.0.insert(index, old);
        Ok(())
    }

    pub fn delete(&mut self, call: &Call, registry: &mut Registry) -> Outcome {
        let index = delete_fte_in::flow_index.get(call.input);
        let entry = self
            .0
            .remove(&index)
            .ok_or_else(|| violation(Status::BadIndex, format!("there is no entry {index}")))?;
        registry.destroy((Kind::FlowEntry, entry.id))
    }
}
