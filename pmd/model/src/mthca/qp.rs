//! Queue pairs (QPs). Their contexts and state transitions are checked, but they move no packet.

use super::cq::CqTable;
use super::layout::qp;
use super::memory::Memory;
use super::opcodes::{INIT2INIT_QP, INIT2RTR_QP, RST2INIT_QP, RTR2RTS_QP, RTS2RTS_QP, TO_ERROR_QP};
use super::tables::Tables;
use crate::icm::command::{Command, CommandResult, Status, ensure, not_modelled, violation};
use crate::icm::mpt_table::{Access, MptTable};
use crate::icm::mtt::Mtt;
use crate::icm::table::ObjectTable;

/// The opcode modifier bits of the transition to the reset state.
const NO_OUTPUT: u8 = 1;
const FROM_ANY_STATE: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Init,
    Rtr,
    Rts,
    Error,
}

/// A QP that is not in the reset state.
pub struct Qp {
    state: State,
    /// The indices of its CQs. There are none if it went from reset straight to the error state.
    cqs: Vec<u32>,
    /// The input mailbox of the transition that took it out of the reset state.
    context: Vec<u8>,
}

/// The QPs that are not in the reset state, by their index in the context table.
pub type QpTable = ObjectTable<Qp>;

fn qp_index(command: &Command, tables: &Tables) -> CommandResult<u32> {
    match command.in_mod >> 24 {
        0 => Ok(tables.qp.index(command.in_mod)),
        _ => Err(not_modelled("end-to-end contexts")),
    }
}

impl QpTable {
    /// Executes a transition to any state but reset.
    pub fn modify(
        &mut self,
        memory: &Memory,
        mtt: Mtt,
        command: &Command,
        tables: &Tables,
        keys: &MptTable,
        cqs: &CqTable,
    ) -> CommandResult {
        let index = qp_index(command, tables)?;
        let now = self.get(&index).map(|qp| qp.state);
        let (from, state) = match command.opcode {
            RST2INIT_QP => (None, State::Init),
            INIT2INIT_QP => (Some(State::Init), State::Init),
            INIT2RTR_QP => (Some(State::Init), State::Rtr),
            RTR2RTS_QP => (Some(State::Rtr), State::Rts),
            RTS2RTS_QP => (Some(State::Rts), State::Rts),
            _ => (now, State::Error),
        };
        ensure!(now == from, BadQpState, "QP {index} is in state {now:?}");
        tables.qp.require_usable(memory, index)?;
        tables.extended_qp.require_usable(memory, index)?;
        let (mut cq_indices, mut context) = (Vec::new(), vec![0; qp::SIZE]);
        if command.opcode != TO_ERROR_QP {
            context = command.input(mtt.dma, qp::SIZE)?;
            cq_indices
                .extend([qp::send_cq, qp::receive_cq].map(|cq| tables.cq.index(cq.get(&context))));
            for cq in &cq_indices {
                ensure!(
                    cqs.contains_key(cq),
                    BadResource,
                    "the card does not own CQ {cq}"
                );
            }
            let access = Access::LocalRead {
                pd: qp::pd.get(&context),
            };
            keys.translate(mtt, access, qp::key.get(&context), 0..1, |_, _| ())
                .map_err(|text| violation(Status::BadParameter, text))?;
        }
        self.entry(index)
            .or_insert(Qp {
                state,
                cqs: cq_indices,
                context,
            })
            .state = state;
        Ok(())
    }

    /// Executes the transition to the reset state.
    pub fn reset(&mut self, mtt: Mtt, command: &Command, tables: &Tables) -> CommandResult {
        let index = qp_index(command, tables)?;
        let now = self.get(&index).map(|qp| qp.state);
        ensure!(
            command.op_mod & FROM_ANY_STATE != 0 || now == Some(State::Error),
            BadQpState,
            "QP {index} is in state {now:?}"
        );
        if command.op_mod & NO_OUTPUT == 0 {
            let context = self.get(&index).map(|qp| qp.context.as_slice());
            command.output(mtt.dma, context.unwrap_or(&[0; qp::SIZE]))?;
        }
        self.remove(&index);
        Ok(())
    }

    /// Whether any QP completes on the CQ with this index.
    pub fn uses_cq(&self, index: u32) -> bool {
        self.values().any(|qp| qp.cqs.contains(&index))
    }
}

/// The first QPN of each kind of special QP pair, or 0 if that kind is not configured.
#[derive(Default)]
pub struct SpecialQps([u32; 4]);

impl SpecialQps {
    /// Executes CONF_SPECIAL_QP.
    pub fn configure(&mut self, command: &Command, tables: &Tables) -> CommandResult {
        let (first, table) = (command.in_mod, tables.qp);
        ensure!(
            first == 0
                || first.is_multiple_of(2) && (table.reserved()..table.count).contains(&first),
            BadParameter,
            "QP {first} cannot start a special pair"
        );
        let kind = usize::from(command.op_mod);
        ensure!(
            kind < self.0.len(),
            BadOpcode,
            "there is no special QP of kind {kind}"
        );
        self.0[kind] = 0;
        ensure!(
            first == 0 || !self.0.contains(&first),
            BadParameter,
            "QP {first} already starts another special pair"
        );
        self.0[kind] = first;
        Ok(())
    }
}
