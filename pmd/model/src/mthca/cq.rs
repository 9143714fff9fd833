//! Completion queues (CQs). Their contexts are checked, but no CQE is ever written.

use super::eq::EqTable;
use super::layout::queue;
use super::memory::Memory;
use super::ring::check_ring;
use super::tables::Tables;
use crate::icm::command::{Command, CommandResult, Status, ensure, violation};
use crate::icm::mpt_table::MptTable;
use crate::icm::mtt::Mtt;
use crate::icm::table::ObjectTable;
use crate::layout::array;

pub struct Cq {
    context: [u8; queue::SIZE],
}

/// The CQs that the card owns, by their index in the context table.
pub type CqTable = ObjectTable<Cq>;

impl CqTable {
    /// Executes SW2HW_CQ.
    pub fn create(
        &mut self,
        memory: &Memory,
        mtt: Mtt,
        command: &Command,
        tables: &Tables,
        keys: &MptTable,
        eqs: &mut EqTable,
    ) -> CommandResult {
        let index = tables.cq.index(command.in_mod);
        tables.cq.require_usable(memory, index)?;
        ensure!(
            !self.contains_key(&index),
            BadResourceState,
            "the card already owns CQ {index}"
        );
        let context: [u8; queue::SIZE] = array(&command.input(mtt.dma, queue::SIZE)?, 0);
        eqs.require(queue::cq_eq.get(&context))
            .map_err(|text| violation(Status::BadResource, text))?;
        check_ring(mtt, &context, queue::pd.get(&context), keys)?;
        self.insert(index, Cq { context });
        Ok(())
    }

    /// Executes HW2SW_CQ. `used_by_qp` says whether a QP still uses the CQ with an index.
    pub fn destroy(
        &mut self,
        mtt: Mtt,
        command: &Command,
        used_by_qp: impl FnOnce(u32) -> bool,
        tables: &Tables,
    ) -> CommandResult {
        let index = tables.cq.index(command.in_mod);
        ensure!(
            self.contains_key(&index),
            BadResourceState,
            "the card does not own CQ {index}"
        );
        ensure!(
            !used_by_qp(index),
            ResourceBusy,
            "a QP still uses CQ {index}"
        );
        command.output(mtt.dma, &self[&index].context)?;
        self.remove(&index);
        Ok(())
    }

    /// Whether any CQ reports its events to this EQ.
    pub fn uses_eq(&self, eqn: u32) -> bool {
        self.values().any(|cq| queue::cq_eq.get(&cq.context) == eqn)
    }
}
