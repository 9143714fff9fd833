//! A card that does not tell the truth.

use std::fmt;

/// Something that a card tells its driver, for [`Model::lie`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Statement {
    /// A read of PCI configuration space.
    Configuration {
        /// Where the read starts.
        offset: usize,
    },
    /// A read of a register. On the older cards that includes a command's status.
    Register {
        /// The BAR.
        bar: u8,
        /// Where the read starts.
        offset: u64,
    },
    /// A command's output: on mlx5 all of it, and on the older cards its mailbox.
    Reply {
        /// The command.
        opcode: u16,
        /// For mlx5's ACCESS_REG the register, and otherwise the opcode's modifier.
        subject: u16,
    },
    /// An entry of mlx5's command queue, as firmware hands it back.
    CommandEntry,
    /// An entry of an event queue, on mlx5 or ConnectX-3.
    Event,
    /// A completion of any queue, or the title of a compressed session.
    Completion,
    /// An array of lengths in a compressed session.
    Lengths,
}

type CorruptFn = dyn FnMut(Statement, &mut [u8]) + Send;

#[derive(Default)]
pub(crate) struct CorruptionHook(pub Option<Box<CorruptFn>>);

impl CorruptionHook {
    pub fn is_unset(&self) -> bool {
        self.0.is_none()
    }

    /// Turns the truth into what the driver will see.
    #[inline]
    pub fn apply(&mut self, statement: Statement, bytes: &mut [u8]) {
        if let Some(corrupt) = &mut self.0 {
            corrupt(statement, bytes);
        }
    }
}

impl fmt::Debug for CorruptionHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if self.is_unset() { "unset" } else { "set" })
    }
}
