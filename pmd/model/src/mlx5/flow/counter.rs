//! Flow counters, which count the frames that match a flow table entry or an STE.

use crate::mlx5::caps::Caps;
use crate::mlx5::command::{Command, CommandResult, Status, expected_error};
use crate::mlx5::layout::{flow_counter, flow_table, header_out, query_flow_counter_in};
use crate::mlx5::registry::{ObjectType, Registry};
use crate::mlx5::table::ObjectTable;
use crate::mlx5::traffic_counter::TrafficCounter;

/// The flow counters of a function, by id.
pub type FlowCounterTable = ObjectTable<TrafficCounter>;

impl FlowCounterTable {
    /// Executes ALLOC_FLOW_COUNTER.
    pub fn alloc(
        &mut self,
        cmd: &mut Command,
        caps: &Caps,
        registry: &mut Registry,
    ) -> CommandResult {
        if !caps.receive_table_has(flow_table::flow_counter) {
            return Err(expected_error(Status::BadOpcode));
        }
        let id = registry.create(cmd, ObjectType::FlowCounter, &[], caps)?;
        self.insert(id, TrafficCounter::default());
        Ok(())
    }

    /// Executes DEALLOC_FLOW_COUNTER.
    pub fn dealloc(&mut self, cmd: &mut Command, registry: &mut Registry) -> CommandResult {
        let id = flow_counter::flow_counter_id.get(cmd.input);
        registry.destroy((ObjectType::FlowCounter, id))?;
        self.remove(id);
        Ok(())
    }

    /// Executes QUERY_FLOW_COUNTER. In a bulk query, ids that are not allocated read as zero.
    pub fn query(&mut self, cmd: &mut Command, registry: &Registry) -> CommandResult {
        let first = query_flow_counter_in::flow_counter_id.get(cmd.input);
        let count = query_flow_counter_in::num_of_counters.get(cmd.input) as usize;
        let clear = query_flow_counter_in::clear.is_set(cmd.input);
        if count == 0 {
            registry.require((ObjectType::FlowCounter, first))?;
        }
        let replies = cmd.output_range(header_out::SIZE, count.max(1) * TrafficCounter::SIZE)?;
        for (offset, reply) in (0..).zip(replies.chunks_exact_mut(TrafficCounter::SIZE)) {
            if let Some(counter) = self.get_mut(first.wrapping_add(offset)) {
                counter.write(reply);
                if clear {
                    *counter = TrafficCounter::default();
                }
            }
        }
        Ok(())
    }
}
