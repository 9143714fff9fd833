//! Queue counter sets, which count the frames that RQs drop for lack of a WQE.

use super::caps::Caps;
use super::command::{Command, CommandResult};
use super::layout::{query_q_counter_in, query_q_counter_out};
use super::registry::{ObjectType, Registry};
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
    /// Executes ALLOC_Q_COUNTER.
    pub fn alloc(
        &mut self,
        cmd: &mut Command,
        caps: &Caps,
        registry: &mut Registry,
    ) -> CommandResult {
        let id = registry.create(cmd, ObjectType::QCounter, &[], caps)?;
        self.insert(id, QCounter::default());
        Ok(())
    }

    /// Executes QUERY_Q_COUNTER.
    pub fn query(&mut self, cmd: &mut Command) -> CommandResult {
        let counter = self.require_mut(
            ObjectType::QCounter,
            query_q_counter_in::counter_set_id.get(cmd.input),
        )?;
        query_q_counter_out::out_of_buffer.set(cmd.output, counter.out_of_buffer);
        if query_q_counter_in::clear.is_set(cmd.input) {
            counter.out_of_buffer = 0;
        }
        Ok(())
    }
}
