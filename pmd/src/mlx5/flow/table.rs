//! Flow tables, groups and entries. The matching entry with the lowest index wins, and a frame
//! that matches none is dropped.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::Level;
use super::targets::Tir;
use crate::error::{Error, Result};
use crate::ether::RuleStats;
use crate::layout::{Layout, Value};
use crate::mlx5::backend::{Backend, Command};
use crate::mlx5::backend::{Dependencies, Object};
use crate::mlx5::layout::opcode;
use crate::mlx5::layout::steering::*;
use crate::sync::lock;

/// Empty groups that firmware refused to destroy, with the indices that they still take up.
type Stuck = Arc<Mutex<Vec<(Range<u32>, Object)>>>;

#[derive(Clone)]
pub(super) struct Table {
    stuck: Stuck,
    object: Arc<Object>,
    backend: Arc<dyn Backend>,
}

/// A run of a table's entries that compare the same bits.
pub(super) struct Group(Arc<Claim>);

/// A group, for as long as it or one of its entries is held.
struct Claim {
    /// Taken only at the end.
    object: Option<Object>,
    id: u32,
    indices: Range<u32>,
    table: Table,
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(mut object) = self.object.take()
            && !object.awaits_reset()
            && let Err(error) = object.destroy()
        {
            if !matches!(error, Error::Dead { .. }) {
                log_warn!("a flow group stays until its place is needed: {error}");
            }
            lock(&self.table.stuck).push((self.indices.clone(), object));
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Table(&'a Table),
    Tir(&'a Tir),
    Drop,
}

/// What an entry does with a frame.
#[derive(Clone, Copy)]
pub(super) struct Deed<'a> {
    pub target: Target<'a>,
    /// Reported in the completion, even if other tables follow.
    pub flow_tag: u32,
    pub counter: Option<&'a Counter>,
}

impl<'a> From<Target<'a>> for Deed<'a> {
    fn from(target: Target<'a>) -> Deed<'a> {
        Deed {
            target,
            flow_tag: 0,
            counter: None,
        }
    }
}

pub(super) struct Counter {
    object: Arc<Object>,
    backend: Arc<dyn Backend>,
}

impl Table {
    /// Entries can forward only to tables of a higher `level`.
    pub fn create(backend: &Arc<dyn Backend>, level: Level, entries: u32) -> Result<Table> {
        let context = TableContext {
            level: level as u8,
            log_size: entries.next_power_of_two().ilog2() as u8,
            ..TableContext::ZERO
        };
        Table::with(backend, context, Dependencies::default())
    }

    /// The way into entries that the driver has written, from the one at `icm_root` on. It has the
    /// last level, so that every table of firmware's may forward to it.
    pub fn of_software(
        backend: &Arc<dyn Backend>,
        icm_root: u64,
        dependencies: Dependencies,
    ) -> Result<Table> {
        let context = TableContext {
            sw_owner: true,
            level: backend.caps().flow_table.max_ft_level.saturating_sub(1),
            icm_root,
            ..TableContext::ZERO
        };
        Table::with(backend, context, dependencies)
    }

    fn with(
        backend: &Arc<dyn Backend>,
        context: TableContext,
        dependencies: Dependencies,
    ) -> Result<Table> {
        let create = Command::new(opcode::CREATE_FLOW_TABLE, &CreateTableIn { context });
        let object = Object::create_with(backend, &create, dependencies, |table_id| {
            let table = TableRef {
                table_id,
                ..TableRef::ZERO
            };
            Command::new(opcode::DESTROY_FLOW_TABLE, &table)
        })?;
        Ok(Table {
            stuck: Stuck::default(),
            object: Arc::new(object),
            backend: backend.clone(),
        })
    }

    fn reference(&self) -> TableRef {
        TableRef {
            table_id: self.object.number,
            ..TableRef::ZERO
        }
    }

    /// The address by which the driver's own entries lead here.
    pub fn address(&self) -> Result<u64> {
        let query = Command::new(opcode::QUERY_FLOW_TABLE, &self.reference());
        Ok(self
            .backend
            .query::<QueryTableOut>(&query)?
            .context
            .icm_root)
    }

    /// Sends every received frame here first.
    pub fn make_root(&self) -> Result<()> {
        let command = Command::new(opcode::SET_FLOW_TABLE_ROOT, &self.reference());
        self.backend.run(&command)
    }

    fn vacate(&self, indices: &Range<u32>) -> Result<()> {
        let in_the_way =
            |taken: &Range<u32>| taken.start < indices.end && indices.start < taken.end;
        let mut stuck = lock(&self.stuck);
        while let Some(at) = stuck.iter().position(|(taken, _)| in_the_way(taken)) {
            stuck[at].1.destroy()?;
            stuck.swap_remove(at);
        }
        Ok(())
    }

    pub fn group(&self, indices: Range<u32>, mask: impl Into<Criteria>) -> Result<Group> {
        self.vacate(&indices)?;
        let mask = mask.into();
        let input = CreateGroupIn {
            table_id: self.object.number,
            start_flow_index: indices.start,
            end_flow_index: indices.end - 1,
            match_criteria_enable: mask.sections(),
            mask,
        };
        let create = Command::new(opcode::CREATE_FLOW_GROUP, &input);
        let dependencies = Dependencies::objects([&self.object]);
        let object = Object::create_with(&self.backend, &create, dependencies, |group_id| {
            let group = TableRef {
                group_id,
                ..self.reference()
            };
            Command::new(opcode::DESTROY_FLOW_GROUP, &group)
        })?;
        Ok(Group(Arc::new(Claim {
            id: object.number,
            object: Some(object),
            indices,
            table: self.clone(),
        })))
    }

    /// An entry in a group of its own, which goes with it.
    pub fn lone_entry<'a, C: Into<Criteria>>(
        &self,
        index: u32,
        mask: C,
        value: C,
        deed: impl Into<Deed<'a>>,
    ) -> Result<Object> {
        self.group(index..index + 1, mask)?.entry(0, value, deed)
    }
}

impl Group {
    /// Fills the group's `nth` entry, until the result is dropped.
    pub fn entry<'a>(
        &self,
        nth: u32,
        value: impl Into<Criteria>,
        deed: impl Into<Deed<'a>>,
    ) -> Result<Object> {
        let Claim { id, table, .. } = &*self.0;
        let (flow_index, deed) = (self.0.indices.start + nth, deed.into());
        let destination = match deed.target {
            Target::Table(table) => Some((TO_TABLE, &table.object)),
            Target::Tir(tir) => Some((TO_TIR, &tir.object)),
            Target::Drop => None,
        };
        let input = SetEntryIn {
            table_id: table.object.number,
            flow_index,
            group_id: *id,
            flow_tag: deed.flow_tag,
            action: destination.map_or(ACTION_DROP, |_| ACTION_FORWARD)
                | deed.counter.map_or(0, |_| ACTION_COUNT),
            destinations: destination.is_some().into(),
            counters: deed.counter.is_some().into(),
            value: value.into(),
        };
        let mut create = Command::new(opcode::SET_FLOW_TABLE_ENTRY, &input);
        let mut dependencies = Dependencies::objects([&self.0]);
        if let Some((destination_type, object)) = destination {
            let listed = Destination {
                destination_type,
                destination_id: object.number,
            };
            (create, dependencies) = (
                create.append(&listed.to_bytes()),
                dependencies.with_object(object.clone()),
            );
        }
        if let Some(Counter { object, .. }) = deed.counter {
            let listed = ListedCounter {
                flow_counter_id: object.number,
            };
            (create, dependencies) = (
                create.append(&listed.to_bytes()),
                dependencies.with_object(object.clone()),
            );
        }
        Object::create_with(&table.backend, &create, dependencies, |_| {
            let entry = TableRef {
                flow_index,
                ..table.reference()
            };
            Command::new(opcode::DELETE_FLOW_TABLE_ENTRY, &entry)
        })
    }
}

impl Counter {
    pub fn create(backend: &Arc<dyn Backend>) -> Result<Counter> {
        // Its number has 32 bits, not the usual 24.
        let created = backend.query::<CounterRef>(&Command::bare(opcode::ALLOC_FLOW_COUNTER));
        let created = created.map(|counter| {
            let free = Command::new(opcode::DEALLOC_FLOW_COUNTER, &counter);
            (counter.flow_counter_id, free)
        });
        Ok(Counter {
            object: Arc::new(Object::new(backend, created, Dependencies::default())?),
            backend: backend.clone(),
        })
    }

    pub fn read(&self) -> Result<RuleStats> {
        let input = QueryCounterIn {
            flow_counter_id: self.object.number,
        };
        let query = Command::new(opcode::QUERY_FLOW_COUNTER, &input);
        let reply = self
            .backend
            .execute(&query, FLOW_COUNT_OFFSET + FlowCount::SIZE)?;
        let FlowCount { packets, octets } = FlowCount::decode(&reply[FLOW_COUNT_OFFSET..]);
        Ok(RuleStats {
            packets,
            bytes: octets,
        })
    }
}
