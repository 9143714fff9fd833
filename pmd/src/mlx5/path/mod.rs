//! The packet path. Nothing here allocates, logs or trusts the card, once a queue exists.

mod cq;
mod kernels;
mod receive;
mod send;
mod send_setup;

use std::sync::Arc;

pub(crate) use receive::Receiver;
pub(crate) use send::Sender;
pub(super) use send_setup::SendSetup;

use super::Card;
use super::firmware::{Command, Firmware};
use super::key::Key;
use super::layout::opcode::Opcode;
use super::layout::queues::ModifyQueueIn;
use crate::error::Result;
use crate::mem::Pool;

/// What every queue of a port is built from.
#[derive(Clone)]
pub(super) struct Setup {
    /// Covers `pool`.
    pub key: Key,
    pub pool: Pool,
    pub longest_frame: usize,
    pub card: Arc<Card>,
}

/// Buffers are posted, and send completions asked for, about once per this many packets.
fn batch_for(ring: usize) -> usize {
    (ring / 4).min(32)
}

fn change_state(firmware: &Firmware, opcode: Opcode, number: u32, from: u8, to: u8) -> Result<()> {
    firmware.run(&Command::new(opcode, &ModifyQueueIn { from, number, to }))
}
