//! Lets diagnostics follow the firmware commands of one function.

use crate::layout::Opcode;

/// A firmware command of any family. The fields that a family lacks are zero.
#[derive(Clone, Copy)]
pub(crate) struct ObservedCommand<'a> {
    pub opcode: Opcode,
    pub op_mod: u16,
    /// The input modifier of ConnectX-3 and InfiniHost.
    pub modifier: u32,
    /// The input mailbox, or else the immediate input.
    pub input: &'a [u8],
}

/// Firmware's answer to a command.
#[derive(Clone, Copy)]
pub(crate) struct ObservedReply<'a> {
    pub status: u8,
    pub syndrome: u32,
    /// The output mailbox, or else the immediate output.
    pub output: &'a [u8],
}

/// The start and end offsets of runs of bytes.
pub(crate) type ByteRanges = &'static [(usize, usize)];

/// The bytes of a command that are known to hold no address and no serial number.
#[derive(Clone, Copy)]
pub(crate) struct Allowed {
    pub input: ByteRanges,
    pub output: ByteRanges,
}

impl Allowed {
    pub const NONE: ByteRanges = &[];
    pub const ALL: ByteRanges = &[(0, usize::MAX)];

    /// Copies the bytes in `ranges`, and gives zeroes for the others.
    pub fn copy(ranges: ByteRanges, bytes: &[u8]) -> Vec<u8> {
        let mut copy = vec![0; bytes.len()];
        for &(start, end) in ranges {
            let range = start.min(bytes.len())..end.min(bytes.len());
            copy[range.clone()].copy_from_slice(&bytes[range]);
        }
        copy
    }
}

/// The part of a card's capabilities that a command asks for.
pub(crate) struct CapabilityQuery {
    pub name: String,
    /// Tells apart the queries that have one opcode.
    pub selector: u32,
    /// Where the capabilities start in the output.
    pub offset: usize,
}

pub(crate) trait Observer {
    /// A command is about to be given to firmware. Another may be posted before it completes.
    fn posted(&self, command: &ObservedCommand);

    fn completed(&self, command: &ObservedCommand, reply: &ObservedReply);

    /// The health buffer has new contents, which the next reset will clear.
    fn health_changed(&self);
}
