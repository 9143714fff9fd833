//! CQs and QPs. Their contexts and states are checked, but no packet ever moves.

use super::hca::Hca;
use super::layout::{qp, queue};
use super::memory::Memory;
use super::opcodes::{INIT2INIT_QP, INIT2RTR_QP, RST2INIT_QP, RTR2RTS_QP, RTS2RTS_QP, TO_ERROR_QP};
use crate::icm::command::{Command, Outcome, Status, ensure, not_modelled, violation};
use crate::icm::keys::Access;
use crate::icm::mtt::Mtt;
use crate::layout::array;

/// Modifiers of the transition to reset.
const NO_OUTPUT: u8 = 1;
const FROM_ANY_STATE: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Init,
    ReadyToReceive,
    ReadyToSend,
    Error,
}

/// A QP that is not in the reset state.
pub struct Qp {
    state: State,
    /// The indices of its CQs; none if it went from reset straight to error.
    cqs: Vec<u32>,
    /// The mailbox with which it left the reset state.
    context: Vec<u8>,
}

impl Hca {
    pub fn create_cq(&mut self, memory: &Memory, mtt: Mtt, command: &Command) -> Outcome {
        let index = self.tables.cq.index(command.in_mod);
        self.tables.cq.admit(memory, index)?;
        ensure!(
            !self.cqs.contains_key(&index),
            BadResourceState,
            "the card already owns CQ {index}"
        );
        let context: [u8; queue::SIZE] = array(&command.input(mtt.dma, queue::SIZE)?, 0);
        self.eq(queue::cq_eq.get(&context))
            .map_err(|text| violation(Status::BadResource, text))?;
        self.check_ring(mtt, &context, queue::pd.get(&context))?;
        self.cqs.insert(index, context);
        Ok(())
    }

    pub fn destroy_cq(&mut self, mtt: Mtt, command: &Command) -> Outcome {
        let index = self.tables.cq.index(command.in_mod);
        ensure!(
            self.cqs.contains_key(&index),
            BadResourceState,
            "the card does not own CQ {index}"
        );
        ensure!(
            !self.qps.values().any(|qp| qp.cqs.contains(&index)),
            ResourceBusy,
            "a QP still uses CQ {index}"
        );
        command.output(mtt.dma, &self.cqs[&index])?;
        self.cqs.remove(&index);
        Ok(())
    }

    fn qp_index(&self, command: &Command) -> Outcome<u32> {
        match command.in_mod >> 24 {
            0 => Ok(self.tables.qp.index(command.in_mod)),
            _ => Err(not_modelled("end-to-end contexts")),
        }
    }

    pub fn move_qp(&mut self, memory: &Memory, mtt: Mtt, command: &Command) -> Outcome {
        let index = self.qp_index(command)?;
        let now = self.qps.get(&index).map(|qp| qp.state);
        let (from, state) = match command.opcode {
            RST2INIT_QP => (None, State::Init),
            INIT2INIT_QP => (Some(State::Init), State::Init),
            INIT2RTR_QP => (Some(State::Init), State::ReadyToReceive),
            RTR2RTS_QP => (Some(State::ReadyToReceive), State::ReadyToSend),
            RTS2RTS_QP => (Some(State::ReadyToSend), State::ReadyToSend),
            _ => (now, State::Error),
        };
        ensure!(now == from, BadQpState, "QP {index} is in state {now:?}");
        self.tables.qp.admit(memory, index)?;
        self.tables.extended_qp.admit(memory, index)?;
        let (mut cqs, mut context) = (Vec::new(), vec![0; qp::SIZE]);
        if command.opcode != TO_ERROR_QP {
            context = command.input(mtt.dma, qp::SIZE)?;
            cqs.extend(
                [qp::send_cq, qp::receive_cq].map(|cq| self.tables.cq.index(cq.get(&context))),
            );
            for cq in &cqs {
                ensure!(
                    self.cqs.contains_key(cq),
                    BadResource,
                    "the card does not own CQ {cq}"
                );
            }
            let access = Access::LocalRead {
                pd: qp::pd.get(&context),
            };
            self.keys
                .translate(mtt, access, qp::key.get(&context), 0..1, |_, _| ())
                .map_err(|text| violation(Status::BadParameter, text))?;
        }
        self.qps
            .entry(index)
            .or_insert(Qp {
                state,
                cqs,
                context,
            })
            .state = state;
        Ok(())
    }

    pub fn reset_qp(&mut self, mtt: Mtt, command: &Command) -> Outcome {
        let index = self.qp_index(command)?;
        let now = self.qps.get(&index).map(|qp| qp.state);
        ensure!(
            command.op_mod & FROM_ANY_STATE != 0 || now == Some(State::Error),
            BadQpState,
            "QP {index} is in state {now:?}"
        );
        if command.op_mod & NO_OUTPUT == 0 {
            let context = self.qps.get(&index).map(|qp| qp.context.as_slice());
            command.output(mtt.dma, context.unwrap_or(&[0; qp::SIZE]))?;
        }
        self.qps.remove(&index);
        Ok(())
    }

    pub fn configure_special_qps(&mut self, command: &Command) -> Outcome {
        let (first, table) = (command.in_mod, self.tables.qp);
        ensure!(
            first == 0
                || first.is_multiple_of(2) && (table.reserved()..table.count).contains(&first),
            BadParameter,
            "QP {first} cannot start a special pair"
        );
        let kind = usize::from(command.op_mod);
        ensure!(
            kind < self.special_qps.len(),
            BadOpcode,
            "there is no special QP of kind {kind}"
        );
        self.special_qps[kind] = 0;
        ensure!(
            first == 0 || !self.special_qps.contains(&first),
            BadParameter,
            "QP {first} already starts another special pair"
        );
        self.special_qps[kind] = first;
        Ok(())
    }
}
