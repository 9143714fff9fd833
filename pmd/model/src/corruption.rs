//! Fault injection that corrupts what a card reports to its driver.
//!
//! Each place where a card hands data to the driver passes it through the [`CorruptionHook`] first.
//! [`Model::lie`](crate::Model::lie) installs the hook.

use std::fmt;

/// The kind of data that a card is about to report, for [`Model::lie`](crate::Model::lie) to
/// corrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Statement {
    /// A read of PCI configuration space.
    Configuration {
        /// Where the read starts.
        offset: usize,
    },
    /// A register read. On ConnectX-3 and InfiniHost, that includes a command's status.
    Register {
        /// The BAR.
        bar: u8,
        /// Where the read starts.
        offset: u64,
    },
    /// A command's output: all of it on mlx5, and the output mailbox on ConnectX-3 and InfiniHost.
    Reply {
        /// The command's opcode.
        opcode: u16,
        /// The register id for mlx5's ACCESS_REG, and the opcode modifier for any other command.
        subject: u16,
    },
    /// An entry of mlx5's command queue, as firmware returns it to the driver.
    CommandEntry,
    /// An EQE, on mlx5 or ConnectX-3.
    Event,
    /// A CQE of any queue, including the title CQE of a compressed session.
    Completion,
    /// An array of mini CQEs in a compressed session.
    Lengths,
}

type CorruptFn = dyn FnMut(Statement, &mut [u8]) + Send;

/// The function that a test has installed to corrupt the card's reports, if there is one.
#[derive(Default)]
pub(crate) struct CorruptionHook(pub Option<Box<CorruptFn>>);

impl CorruptionHook {
    pub fn is_unset(&self) -> bool {
        self.0.is_none()
    }

    /// Lets the hook change `bytes` before the driver sees them.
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
