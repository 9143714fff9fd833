//! The commands that build flow tables.

use std::collections::BTreeMap;

use super::Mlx5;
use super::command::{Call, Outcome, Status, declined, ensure, not_modelled, violation};
use super::flow::{Entry, Group, Table};
use super::layout::{
    create_flow_group_in, create_flow_table_in, delete_fte_in, dest_format, destroy_flow_group_in,
    flow_context, flow_counter, flow_table, flow_table_context, flow_table_in, header_out,
    modify_flow_table_in, query_flow_counter_in, query_flow_table_out, set_fte_in,
};
use super::matching::read_key;
use super::objects::{Kind, Object};
use super::software::address::Target;
use super::statistics::Traffic;
use crate::layout::{Field, be32};

const NIC_RECEIVE: u32 = 0;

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

fn check_table_type(call: &Call) -> Outcome {
    match flow_table_in::table_type.get(call.input) {
        NIC_RECEIVE => Ok(()),
        other => Err(not_modelled(format!("table type {other}"))),
    }
}

impl Entry {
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
}

impl Mlx5 {
    /// The table that a command names.
    fn table(&mut self, call: &Call) -> Outcome<(u32, &mut Table)> {
        check_table_type(call)?;
        let id = flow_table_in::table_id.get(call.input);
        Ok((id, self.live.steering.tables.named(Kind::FlowTable, id)?))
    }

    /// The same, for a command that changes its rules.
    fn firmware_table(&mut self, call: &Call) -> Outcome<(u32, &mut Table)> {
        let (id, table) = self.table(call)?;
        ensure!(
            table.icm_root.is_none(),
            BadResourceState,
            "software owns flow table {id:#x}"
        );
        Ok((id, table))
    }

    /// Links the entries of a new table, if software owns it.
    fn adopt_icm_root(&mut self, context: &[u8]) -> Outcome<Option<u64>> {
        let root = flow_table_context::sw_owner_icm_root_0.get64(context);
        if !flow_table_context::sw_owner.is_set(context) {
            ensure!(root == 0, BadParameter, "an ICM root needs sw_owner");
            return Ok(None);
        }
        ensure!(
            self.steers_by_software(),
            BadParameter,
            "this card has no software steering"
        );
        ensure!(
            !flow_table_context::table_miss_action.is_set(context),
            BadParameter,
            "the entries of a software-owned table say where misses go"
        );
        let gvmi = self.gvmi();
        self.live.steering.gvmi = gvmi;
        let linked = self.live.steering.icm.add_root(root, gvmi);
        linked.map_err(|text| violation(Status::BadParameter, text))?;
        Ok(Some(root))
    }

    fn table_can(&self, capability: Field) -> bool {
        self.caps.receive_table(capability) != 0
    }

    fn check_jump(&mut self, from_level: u32, to: u32) -> Outcome<u32> {
        let level = self.live.steering.tables.named(Kind::FlowTable, to)?.level;
        ensure!(
            level > from_level,
            BadParameter,
            "a table at level {from_level} cannot lead to one at level {level}"
        );
        Ok(to)
    }

    fn read_miss(&mut self, context: &[u8], level: u32) -> Outcome<Option<u32>> {
        match flow_table_context::table_miss_action.get(context) {
            0 => Ok(None),
            // Linux names a next table without looking at `identified_miss_table_mode`, and 6.1
            // receives nothing unless misses go there.
            1 => self
                .check_jump(level, flow_table_context::table_miss_id.get(context))
                .map(Some),
            other => Err(not_modelled(format!("miss action {other}"))),
        }
    }

    pub(super) fn create_flow_table(&mut self, call: &mut Call) -> Outcome {
        check_table_type(call)?;
        ensure!(
            self.table_can(flow_table::ft_support),
            BadParameter,
            "this card has no receive flow tables"
        );
        let context = &call.input[create_flow_table_in::ctx..];
        let (level, log_size) = (
            flow_table_context::level.get(context),
            flow_table_context::log_size.get(context),
        );
        ensure!(
            level <= self.caps.receive_table(flow_table::max_ft_level),
            BadParameter,
            "level {level} is too high"
        );
        ensure!(
            log_size <= self.caps.receive_table(flow_table::log_max_ft_size).min(31),
            BadParameter,
            "2^{log_size} entries are too many"
        );
        let miss = self.read_miss(context, level)?;
        let icm_root = self.adopt_icm_root(context)?;
        let id = self.create(
            call,
            Kind::FlowTable,
            miss.map(|id| (Kind::FlowTable, id)).as_slice(),
        )?;
        let table = Table {
            level,
            size: 1 << log_size,
            miss,
            icm_root,
            groups: BTreeMap::new(),
            entries: BTreeMap::new(),
        };
        self.live.steering.tables.insert(id, table);
        self.report_icm_address(call, icm_root.map_or(Target::Table(id), Target::entry));
        Ok(())
    }

    pub(super) fn query_flow_table(&mut self, call: &mut Call) -> Outcome {
        let gvmi = self.steers_by_software().then(|| self.gvmi());
        let (id, table) = self.table(call)?;
        let context = &mut call.output[query_flow_table_out::ctx..];
        flow_table_context::sw_owner.set(context, table.icm_root.is_some().into());
        flow_table_context::table_miss_action.set(context, table.miss.is_some().into());
        flow_table_context::table_miss_id.set(context, table.miss.unwrap_or(0));
        flow_table_context::level.set(context, table.level);
        flow_table_context::log_size.set(context, table.size.ilog2());
        let root = table.icm_root.map_or(Target::Table(id), Target::entry);
        let address = gvmi.map_or(0, |gvmi| root.address(gvmi));
        flow_table_context::sw_owner_icm_root_0.set64(context, address);
        Ok(())
    }

    pub(super) fn modify_flow_table(&mut self, call: &mut Call) -> Outcome {
        let (id, &mut Table { level, .. }) = self.firmware_table(call)?;
        if !self.table_can(flow_table::flow_table_modify) {
            return Err(declined(Status::BadOpcode));
        }
        let selected = modify_flow_table_in::modify_field_select.get(call.input);
        if selected != 1 {
            return Err(not_modelled(format!("fields {selected:#x}")));
        }
        let miss = self.read_miss(&call.input[modify_flow_table_in::ctx..], level)?;
        self.live.registry.relink(
            (Kind::FlowTable, id),
            miss.map(|id| (Kind::FlowTable, id)).as_slice(),
        )?;
        self.table(call)?.1.miss = miss;
        Ok(())
    }

    pub(super) fn destroy_flow_table(&mut self, call: &mut Call) -> Outcome {
        let (id, &mut Table { icm_root, .. }) = self.table(call)?;
        self.live.registry.destroy((Kind::FlowTable, id))?;
        if let Some(root) = icm_root {
            let (gvmi, under_way) = (self.gvmi(), self.live.qps.find(|qp| qp.is_writing()));
            let icm = &mut self.live.steering.icm;
            icm.remove_root(root, gvmi, under_way.is_some());
        }
        self.live.steering.tables.remove(id);
        self.live.steering.root.take_if(|&mut root| root == id);
        Ok(())
    }

    pub(super) fn set_flow_table_root(&mut self, call: &mut Call) -> Outcome {
        if call.op_mod == 1 {
            check_table_type(call)?;
            self.live.steering.root = None;
            return Ok(());
        }
        let (id, &mut Table { level, .. }) = self.table(call)?;
        ensure!(
            level == 0 || self.table_can(flow_table::modify_root),
            BadParameter,
            "this card's root is at level 0"
        );
        self.live.steering.root = Some(id);
        Ok(())
    }

    pub(super) fn create_flow_group(&mut self, call: &mut Call) -> Outcome {
        let mask = self.read_mask(
            create_flow_group_in::match_criteria.bytes(call.input),
            create_flow_group_in::match_criteria_enable.get(call.input),
        )?;
        let first = create_flow_group_in::start_flow_index.get(call.input);
        let last = create_flow_group_in::end_flow_index.get(call.input);
        let (table_id, table) = self.firmware_table(call)?;
        ensure!(
            first <= last && last < table.size,
            BadIndex,
            "{first}..={last} is not inside a table of {}",
            table.size
        );
        let taken = table
            .groups
            .values()
            .any(|group| first <= *group.indices.end() && *group.indices.start() <= last);
        ensure!(!taken, BadIndex, "{first}..={last} overlaps another group");
        let id = self.create(call, Kind::FlowGroup, &[(Kind::FlowTable, table_id)])?;
        let indices = first..=last;
        let group = Group { id, indices, mask };
        self.table(call)?.1.groups.insert(id, group);
        Ok(())
    }

    fn group(&mut self, call: &Call, id: u32) -> Outcome<&Group> {
        let group = self.table(call)?.1.groups.get(&id);
        group.ok_or_else(|| {
            violation(
                Status::BadResource,
                format!("the table has no group {id:#x}"),
            )
        })
    }

    pub(super) fn destroy_flow_group(&mut self, call: &mut Call) -> Outcome {
        let id = self
            .group(call, destroy_flow_group_in::group_id.get(call.input))?
            .id;
        self.live.registry.destroy((Kind::FlowGroup, id))?;
        self.table(call)?.1.groups.remove(&id);
        Ok(())
    }

    fn read_entry(&mut self, call: &Call) -> Outcome<Entry> {
        let context = &call.input[set_fte_in::ctx..];
        let index = set_fte_in::flow_index.get(call.input);
        let level = self.table(call)?.1.level;
        let group = self.group(call, flow_context::group_id.get(context))?;
        ensure!(
            group.indices.contains(&index),
            BadIndex,
            "index {index} is outside its group"
        );
        let mut entry = Entry {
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
        let limit = 1usize
            << self
                .caps
                .receive_table(flow_table::log_max_destination)
                .min(24);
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
                        && self.steers_by_software();
                    if !any_level {
                        self.check_jump(level, id)?;
                    }
                    entry.next_table = Some(id);
                }
                other => return Err(not_modelled(format!("destination type {other}"))),
            }
        }
        entry.counters = list.map(|counter| be32(counter, 0)).collect();
        Ok(entry)
    }

    pub(super) fn set_flow_table_entry(&mut self, call: &mut Call) -> Outcome {
        let mut entry = self.read_entry(call)?;
        let index = entry.index;
        let modifiable = self.table_can(flow_table::flow_modify_en);
        let Some(mut old) = self.table(call)?.1.entries.get(&index).cloned() else {
            ensure!(
                call.op_mod == 0,
                BadIndex,
                "there is no entry {index} to modify"
            );
            entry.check_action()?;
            entry.id = self
                .live
                .registry
                .create(Kind::FlowEntry, &entry.uses(), u64::MAX)?;
            self.table(call)?.1.entries.insert(index, entry);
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
        self.live
            .registry
            .relink((Kind::FlowEntry, old.id), &old.uses())?;
        self.table(call)?.1.entries.insert(index, old);
        Ok(())
    }

    pub(super) fn delete_flow_table_entry(&mut self, call: &mut Call) -> Outcome {
        let index = delete_fte_in::flow_index.get(call.input);
        let entry = (self.table(call)?.1.entries.remove(&index))
            .ok_or_else(|| violation(Status::BadIndex, format!("there is no entry {index}")))?;
        self.live.registry.destroy((Kind::FlowEntry, entry.id))
    }

    pub(super) fn alloc_flow_counter(&mut self, call: &mut Call) -> Outcome {
        if !self.table_can(flow_table::flow_counter) {
            return Err(declined(Status::BadOpcode));
        }
        let id = self.create(call, Kind::FlowCounter, &[])?;
        self.live.steering.counters.insert(id, Traffic::default());
        Ok(())
    }

    pub(super) fn dealloc_flow_counter(&mut self, call: &mut Call) -> Outcome {
        let id = flow_counter::flow_counter_id.get(call.input);
        self.live.registry.destroy((Kind::FlowCounter, id))?;
        self.live.steering.counters.remove(id);
        Ok(())
    }

    /// In a query of several, numbers that are not allocated read as zero.
    pub(super) fn query_flow_counter(&mut self, call: &mut Call) -> Outcome {
        let first = query_flow_counter_in::flow_counter_id.get(call.input);
        let count = query_flow_counter_in::num_of_counters.get(call.input) as usize;
        let clear = query_flow_counter_in::clear.is_set(call.input);
        if count == 0 {
            self.live.registry.require((Kind::FlowCounter, first))?;
        }
        let replies = call.room(header_out::SIZE, count.max(1) * Traffic::SIZE)?;
        for (offset, reply) in (0..).zip(replies.chunks_exact_mut(Traffic::SIZE)) {
            if let Some(counter) = self
                .live
                .steering
                .counters
                .get_mut(first.wrapping_add(offset))
            {
                counter.write(reply);
                if clear {
                    *counter = Traffic::default();
                }
            }
        }
        Ok(())
    }
}
