//! Flow tables, groups and entries. The matching entry with the lowest index wins, and a frame
//! that matches none is dropped.

use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
use crate::layout::{Layout, Value};
use crate::mlx5::firmware::{Command, Firmware};
use crate::mlx5::layout::opcode;
use crate::mlx5::layout::steering::*;
use crate::mlx5::object::{Needs, Object};

#[derive(Clone)]
pub(super) struct Table {
    object: Arc<Object>,
    firmware: Arc<Firmware>,
}

/// A run of a table's entries that compare the same bits.
pub(super) struct Group {
    object: Arc<Object>,
    table: Table,
    indices: Range<u32>,
}

#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Table(&'a Table),
    Tir(&'a Arc<Object>),
}

impl Table {
    /// Entries can forward only to tables of a higher `level`.
    pub fn create(firmware: &Arc<Firmware>, level: u8, entries: u32) -> Result<Table> {
        let log_size = entries.next_power_of_two().ilog2() as u8;
        let create = Command::new(
            opcode::CREATE_FLOW_TABLE,
            &CreateTableIn { level, log_size },
        );
        let object = Object::create_with(firmware, &create, Needs::default(), |table_id| {
            let table = TableRef {
                table_id,
                ..TableRef::ZERO
            };
            Command::new(opcode::DESTROY_FLOW_TABLE, &table)
        })?;
        Ok(Table {
            object: Arc::new(object),
            firmware: firmware.clone(),
        })
    }

    fn reference(&self) -> TableRef {
        TableRef {
            table_id: self.object.number,
            ..TableRef::ZERO
        }
    }

    /// Sends every received frame here first.
    pub fn make_root(&self) -> Result<()> {
        let command = Command::new(opcode::SET_FLOW_TABLE_ROOT, &self.reference());
        self.firmware.run(&command)
    }

    pub fn group(&self, indices: Range<u32>, mask: Headers) -> Result<Group> {
        let input = CreateGroupIn {
            table_id: self.object.number,
            start_flow_index: indices.start,
            end_flow_index: indices.end - 1,
            match_criteria_enable: if mask == Headers::ZERO {
                0
            } else {
                MATCH_OUTER
            },
            mask,
        };
        let create = Command::new(opcode::CREATE_FLOW_GROUP, &input);
        let needs = Needs::objects([&self.object]);
        let object = Object::create_with(&self.firmware, &create, needs, |group_id| {
            let group = TableRef {
                group_id,
                ..self.reference()
            };
            Command::new(opcode::DESTROY_FLOW_GROUP, &group)
        })?;
        Ok(Group {
            object: Arc::new(object),
            table: self.clone(),
            indices,
        })
    }
}

impl Group {
    /// Fills the group's `nth` entry, until the result is dropped.
    pub fn entry(&self, nth: u32, value: Headers, target: Target) -> Result<Object> {
        let flow_index = self.indices.start + nth;
        let (destination_type, destination) = match target {
            Target::Table(table) => (TO_TABLE, &table.object),
            Target::Tir(tir) => (TO_TIR, tir),
        };
        let input = SetEntryIn {
            table_id: self.table.object.number,
            flow_index,
            group_id: self.object.number,
            action: ACTION_FORWARD,
            destinations: 1,
            value,
        };
        let list = Destination {
            destination_type,
            destination_id: destination.number,
        };
        let create = Command::new(opcode::SET_FLOW_TABLE_ENTRY, &input).append(&list.to_bytes());
        let needs = Needs::objects([&self.object, destination]);
        Object::create_with(&self.table.firmware, &create, needs, |_| {
            let entry = TableRef {
                flow_index,
                ..self.table.reference()
            };
            Command::new(opcode::DELETE_FLOW_TABLE_ENTRY, &entry)
        })
    }
}
