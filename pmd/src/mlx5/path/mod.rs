//! The packet path. Nothing here allocates, logs or trusts the card, once a queue exists.

mod cq;
mod departures;
mod findings;
mod offload;
mod receive;
mod request;
mod send;
mod send_setup;
mod unsent;

pub(super) use cq::{CompletionQueue, decode_error};
pub(super) use receive::ReceiveQueue;
pub(crate) use receive::Receiver;
pub(crate) use send::Sender;
pub(super) use send_setup::SendSetup;

use std::sync::Arc;

use super::backend::{Backend, Command};
use super::layout::opcode::Opcode;
use super::layout::queues::ModifyQueueIn;
use crate::error::Result;

fn change_state(
    backend: &Arc<dyn Backend>,
    opcode: Opcode,
    number: u32,
    from: u8,
    to: u8,
) -> Result<()> {
    backend.run(&Command::new(opcode, &ModifyQueueIn { from, number, to }))
}
