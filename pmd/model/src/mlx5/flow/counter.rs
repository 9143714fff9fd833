//! TODO

use crate::mlx5::caps::Caps;
use crate::mlx5::command::{Call, Outcome, Status, declined};
use crate::mlx5::layout::{flow_counter, flow_table, header_out, query_flow_counter_in};
use crate::mlx5::registry::{Kind, Registry};
use crate::mlx5::table::ObjectTable;
use crate::mlx5::traffic_counter::Traffic;

/// The flow counters of a function, by id.
pub type FlowCounterTable = ObjectTable<Traffic>;

impl FlowCounterTable {
    pub fn alloc(&mut self, call: &mut Call, caps: &Caps, registry: &mut Registry) -> Outcome {
        if !caps.receive_table_has(flow_table::flow_counter) {
            return Err(declined(Status::BadOpcode));
        }
        let id = registry.create(call, Kind::FlowCounter, &[], caps)?;
        self.insert(id, Traffic::default());
        Ok(())
    }

    pub fn dealloc(&mut self, call: &mut Call, registry: &mut Registry) -> Outcome {
        let id = flow_counter::flow_counter_id.get(call.input);
        registry.destroy((Kind::FlowCounter, id))?;
        self.remove(id);
        Ok(())
    }

    /// In a query of several, numbers that are not allocated read as zero.
    pub fn query(&mut self, call: &mut Call, registry: &mut Registry) -> Outcome {
        let first = query_flow_counter_in::flow_counter_id.get(call.input);
        let count = query_flow_counter_in::num_of_counters.get(call.input) as usize;
        let clear = query_flow_counter_in::clear.is_set(call.input);
        if count == 0 {
            registry.require((Kind::FlowCounter, first))?;
        }
        let replies = call.room(header_out::SIZE, count.max(1) * Traffic::SIZE)?;
        for (offset, reply) in (0..).zip(replies.chunks_exact_mut(Traffic::SIZE)) {
            if let Some(counter) = self.get_mut(first.wrapping_add(offset)) {
                counter.write(reply);
                if clear {
                    *counter = Traffic::default();
                }
            }
        }
        Ok(())
    }
}
