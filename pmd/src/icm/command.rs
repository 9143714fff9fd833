//! A firmware command of ConnectX-3 or InfiniHost.
//!
//! Its input is either a 64-bit immediate value or a mailbox of up to 4 KiB.

use crate::layout::{Layout, Opcode};

#[derive(Clone)]
pub(crate) struct Command {
    pub(super) opcode: Opcode,
    pub(super) modifier: u32,
    pub(super) op_mod: u8,
    pub(super) immediate: u64,
    pub mailbox: Option<Vec<u8>>,
}

impl Command {
    pub fn new(opcode: Opcode) -> Command {
        Command {
            opcode,
            modifier: 0,
            op_mod: 0,
            immediate: 0,
            mailbox: None,
        }
    }

    /// Sets the input modifier, which is usually the number of an object.
    pub fn modifier(self, modifier: u32) -> Command {
        Command { modifier, ..self }
    }

    pub fn op_mod(self, op_mod: u8) -> Command {
        Command { op_mod, ..self }
    }

    pub fn immediate(self, immediate: u64) -> Command {
        Command { immediate, ..self }
    }

    /// Sets the contents of the input mailbox.
    pub fn bytes(self, bytes: Vec<u8>) -> Command {
        let mailbox = Some(bytes);
        Command { mailbox, ..self }
    }

    /// Encodes a structure at the start of the mailbox. Bits that it does not declare stay as they
    /// are.
    pub fn with<L: Layout>(mut self, input: &L) -> Command {
        let bytes = self.mailbox.get_or_insert_default();
        bytes.resize(bytes.len().max(L::SIZE), 0);
        input.encode(bytes);
        self
    }
}
