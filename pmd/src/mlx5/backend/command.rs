//! A command's bytes.

use crate::bus::Iova;
use crate::layout::{Layout, Value};
use crate::mlx5::layout::interface::Header;
use crate::mlx5::layout::opcode::Opcode;
use crate::mlx5::layout::port::{AccessRegisterIn, Register};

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

    /// A command that is all header.
    pub fn bare(opcode: Opcode) -> Command {
        Command::new(opcode, &Header::ZERO)
    }

    /// Reads or writes a register. The reply is as long as the command.
    pub fn register<R: Register>(direction: u16, register: &R) -> Command {
        let access = AccessRegisterIn { register_id: R::ID };
        Command::new(crate::mlx5::layout::opcode::ACCESS_REG, &access)
            .modifier(direction)
            .append(&register.to_bytes())
    }

    pub fn modifier(mut self, op_mod: u16) -> Command {
        let opcode = self.opcode.code;
        Header { opcode, op_mod }.encode(&mut self.bytes);
        self
    }

    pub fn append(mut self, bytes: &[u8]) -> Command {
        self.bytes.extend_from_slice(bytes);
        self
    }

    pub fn addresses(mut self, pages: impl IntoIterator<Item = Iova>) -> Command {
        let pages = pages.into_iter();
        self.bytes
            .extend(pages.flat_map(|page| page.0.to_be_bytes()));
        self
    }
}
