//! TODO

use std::collections::BTreeMap;

use super::matching::Key;
use crate::mlx5::caps::Caps;
use crate::mlx5::command::{Call, Outcome, Status, ensure, violation};
use crate::mlx5::layout::{create_flow_group_in, destroy_flow_group_in};
use crate::mlx5::registry::{Kind, Registry};

#[derive(Clone)]
pub struct FlowGroup {
    pub id: u32,
    pub indices: std::ops::RangeInclusive<u32>,
    pub mask: Key,
}

/// The groups of one flow table, by id.
#[derive(Default)]
pub struct FlowGroups(BTreeMap<u32, FlowGroup>);

impl FlowGroups {
    /// CREATE_FLOW_GROUP, in the table of this id and size. `mask` holds the match criteria.
    pub fn create(
        &mut self,
        call: &mut Call,
        mask: Key,
        (table_id, table_size): (u32, u32),
        caps: &Caps,
        registry: &mut Registry,
    ) -> Outcome {
        let first = create_flow_group_in::start_flow_index.get(call.input);
        let last = create_flow_group_in::end_flow_index.get(call.input);
        ensure!(
            first <= last && last < table_size,
            BadIndex,
            "{first}..={last} is not inside a table of {table_size}"
        );
        let overlaps =
            |group: &FlowGroup| first <= *group.indices.end() && *group.indices.start() <= last;
        ensure!(
            !self.0.values().any(overlaps),
            BadIndex,
            "{first}..={last} overlaps another group"
        );
        let id = registry.create(call, Kind::FlowGroup, &[(Kind::FlowTable, table_id)], caps)?;
        let indices = first..=last;
        self.0.insert(id, FlowGroup { id, indices, mask });
        Ok(())
    }

    /// Returns the group that a command names, or fails the command.
    pub fn require(&self, id: u32) -> Outcome<&FlowGroup> {
        let missing = || {
            violation(
                Status::BadResource,
                format!("the table has no group {id:#x}"),
            )
        };
        self.0.get(&id).ok_or_else(missing)
    }

    /// DESTROY_FLOW_GROUP.
    pub fn destroy(&mut self, call: &Call, registry: &mut Registry) -> Outcome {
        let id = self
            .require(destroy_flow_group_in::group_id.get(call.input))?
            .id;
        registry.destroy((Kind::FlowGroup, id))?;
        self.0.remove(&id);
        Ok(())
    }
}
