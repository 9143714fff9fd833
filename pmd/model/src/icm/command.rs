//! A firmware command of ConnectX-3 or InfiniHost: its parameters, its mailboxes and its errors.

use std::fmt;

use super::PAGE;
use crate::iommu::dma::{Dma, DmaError};
use crate::layout::Layout;

/// The status with which a command fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    InternalError = 0x01,
    BadOpcode = 0x02,
    BadParameter = 0x03,
    BadSystemState = 0x04,
    BadResource = 0x05,
    ResourceBusy = 0x06,
    LimitExceeded = 0x08,
    BadResourceState = 0x09,
    BadIndex = 0x0a,
    BadQpState = 0x10,
    NoAttachedMemory = 0x22,
}

/// Why a command failed.
#[derive(Debug)]
pub enum CommandError {
    /// A failure that a correct driver can also meet, so it is not a violation.
    Refused(Status),
    Violation(Status, String),
    NotModelled(String),
}

/// The result of a command. `T` is its immediate output parameter, if it has one.
pub type CommandResult<T = ()> = Result<T, CommandError>;

pub fn violation(status: Status, text: impl fmt::Display) -> CommandError {
    CommandError::Violation(status, text.to_string())
}

pub fn not_modelled(text: impl fmt::Display) -> CommandError {
    CommandError::NotModelled(text.to_string())
}

impl From<DmaError> for CommandError {
    fn from(error: DmaError) -> CommandError {
        violation(Status::InternalError, error)
    }
}

/// Fails the command with a status, as a violation, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $status:ident, $($text:tt)+) => {
        if !$condition {
            let status = crate::icm::command::Status::$status;
            return Err(crate::icm::command::violation(status, format_args!($($text)+)));
        }
    };
}
pub(crate) use ensure;

/// A command, as the host command register (HCR) held it when the driver set the go bit.
#[derive(Clone, Copy, Debug)]
pub struct Command {
    pub opcode: u16,
    pub op_mod: u8,
    pub in_param: u64,
    pub in_mod: u32,
    pub out_param: u64,
    pub token: u16,
    /// Whether firmware reports its completion with an event instead of in the HCR.
    pub event: bool,
}

impl Command {
    /// Reads the first `len` bytes of the input mailbox.
    pub fn input(&self, dma: Dma, len: usize) -> CommandResult<Vec<u8>> {
        check_mailbox(self.in_param, len)?;
        let mut data = vec![0; len];
        dma.read(self.in_param, &mut data)?;
        Ok(data)
    }

    /// Writes `data` to the start of the output mailbox.
    pub fn output(&self, dma: Dma, data: &[u8]) -> CommandResult {
        check_mailbox(self.out_param, data.len())?;
        Ok(dma.write(self.out_param, data)?)
    }
}

/// Checks that a mailbox is one aligned page, which is what Linux uses on both families.
fn check_mailbox(address: u64, len: usize) -> CommandResult {
    ensure!(
        address.is_multiple_of(PAGE),
        BadParameter,
        "mailbox {address:#x} is not aligned to 4 KiB"
    );
    ensure!(
        len as u64 <= PAGE,
        BadParameter,
        "{len} bytes do not fit a mailbox"
    );
    Ok(())
}

/// Declares a constant for each opcode, and `opcode_name`, which names them in messages.
macro_rules! opcodes {
    ($($name:ident = $code:literal,)*) => {
        $(pub const $name: u16 = $code;)*

        pub fn opcode_name(opcode: u16) -> Option<&'static str> {
            match opcode {
                $($name => Some(stringify!($name)),)*
                _ => None,
            }
        }
    };
}
pub(crate) use opcodes;

/// Fails a command whose input has bits outside the fields that the model knows.
pub fn reject_reserved_bits(layout: &Layout, data: &[u8]) -> CommandResult {
    match layout.undeclared_bits(data) {
        None => Ok(()),
        Some((word, bits)) => Err(violation(
            Status::BadParameter,
            format_args!("bits {bits:#x} at {word:#x} are reserved or not modelled"),
        )),
    }
}
