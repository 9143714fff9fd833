//! The input of a firmware command.

use crate::layout::{Layout, Value};
use crate::mlx5::layout::interface::Header;
use crate::mlx5::layout::opcode::Opcode;

pub(crate) struct Command {
    pub opcode: Opcode,
    pub bytes: Vec<u8>,
}

impl Command {
    pub fn new(opcode: Opcode, input: &impl Layout) -> Command {
        let mut bytes = input.to_bytes();
        opcode.code.put(&mut bytes, Header::opcode);
        Command { opcode, bytes }
    }

    /// A command that has no input but its opcode.
    pub fn bare(opcode: Opcode) -> Command {
        Command::new(opcode, &Header::ZERO)
    }

    /// Sets `op_mod`.
    pub fn modifier(mut self, op_mod: u16) -> Command {
        let opcode = self.opcode.code;
        Header { opcode, op_mod }.encode(&mut self.bytes);
        self
    }

    /// Adds a list that follows the input structure.
    pub fn append(mut self, bytes: &[u8]) -> Command {
        self.bytes.extend_from_slice(bytes);
        self
    }
}
