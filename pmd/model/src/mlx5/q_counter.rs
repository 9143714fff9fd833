//! TODO

use super::caps::Caps;
use super::command::{Call, Outcome};
use super::layout::{query_q_counter_in, query_q_counter_out};
use super::registry::{Kind, Registry};
use super::table::ObjectTable;

/// A set of queue counters, which any number of RQs can share.
#[derive(Default)]
pub struct QCounter {
    /// Frames that were dropped because their RQ had no WQE.
    pub out_of_buffer: u32,
}

/// The queue counter sets of a function, by id.
pub type QCounterTable = ObjectTable<QCounter>;

impl QCounterTable {
    pub fn alloc(&mut self, call: &mut Call, caps: &Caps, registry: &mut Registry) -> Outcome {
        let id = registry.create(call, Kind::QCounter, &[], caps)?;
        self.insert(id, QCounter::default());
        Ok(())
    }

    pub fn query(&mut self, call: &mut Call) -> Outcome {
        let counter = self.named(
            Kind::QCounter,
            query_q_counter_in::counter_set_id.get(call.input),
        )?;
        query_q_counter_out::out_of_buffer.set(call.output, counter.out_of_buffer);
        if query_q_counter_in::clear.is_set(call.input) {
            counter.out_of_buffer = 0;
        }
        Ok(())
    }
}
