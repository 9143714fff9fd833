//! What a command handler is given, and how it refuses.

use crate::iommu::dma::{Dma, DmaError};
use crate::layout::Layout;

pub const DISABLE_HCA: u16 = 0x105;
pub const QUERY_PAGES: u16 = 0x107;
pub const MANAGE_PAGES: u16 = 0x108;
pub const INIT_HCA: u16 = 0x102;

#[derive(Clone, Copy, Debug)]
pub enum Status {
    BadOpcode = 0x02,
    BadParameter = 0x03,
    BadSystemState = 0x04,
    BadResource = 0x05,
    ResourceBusy = 0x06,
    LimitExceeded = 0x08,
    BadResourceState = 0x09,
    BadIndex = 0x0a,
    BadInputLength = 0x50,
    BadOutputLength = 0x51,
}

/// Whose fault a refusal is.
pub enum Cause {
    Violation(String),
    NotModelled(String),
    /// A correct driver cannot always avoid it.
    Expected,
}

pub struct CommandError {
    pub status: Status,
    pub cause: Cause,
}

pub type CommandResult<T = ()> = Result<T, CommandError>;

pub fn violation(status: Status, text: String) -> CommandError {
    CommandError {
        status,
        cause: Cause::Violation(text),
    }
}

pub fn not_modelled(what: String) -> CommandError {
    CommandError {
        status: Status::BadParameter,
        cause: Cause::NotModelled(what),
    }
}

pub fn expected_error(status: Status) -> CommandError {
    CommandError {
        status,
        cause: Cause::Expected,
    }
}

impl From<DmaError> for CommandError {
    fn from(error: DmaError) -> CommandError {
        violation(Status::BadParameter, error.to_string())
    }
}

/// Refuses the command with a status, as a violation, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $status:ident, $($text:tt)+) => {
        if !$condition {
            let status = crate::mlx5::command::Status::$status;
            return Err(crate::mlx5::command::violation(status, format!($($text)+)));
        }
    };
}
pub(crate) use ensure;

/// One command. Both buffers are zero-padded so that every fixed field can be reached.
pub struct Command<'a> {
    pub op_mod: u32,
    pub input: &'a [u8],
    pub output: &'a mut [u8],
    /// The lengths that the driver gave.
    pub input_len: usize,
    pub output_len: usize,
    pub dma: Dma<'a>,
    /// The bit in the PCIe device control register.
    pub relaxed_ordering: bool,
}

impl<'a> Command<'a> {
    /// The `count` items of `size` bytes that follow the fixed part of the input at `start`.
    pub fn list(
        &self,
        start: usize,
        count: usize,
        size: usize,
    ) -> CommandResult<std::slice::ChunksExact<'a, u8>> {
        let end = start + count * size;
        ensure!(
            end <= self.input_len,
            BadInputLength,
            "{count} list entries need {end} input bytes, not {}",
            self.input_len
        );
        Ok(self.input[start..end].chunks_exact(size))
    }

    /// Room for `len` bytes of output from `start`.
    pub fn output_range(&mut self, start: usize, len: usize) -> CommandResult<&mut [u8]> {
        let end = start + len;
        ensure!(
            end <= self.output_len,
            BadOutputLength,
            "the reply needs {end} output bytes, not {}",
            self.output_len
        );
        Ok(&mut self.output[start..end])
    }
}

pub fn reject_reserved_bits(layout: &Layout, data: &[u8]) -> CommandResult {
    let undeclared = layout.undeclared_bits(data);
    let (offset, bits) = undeclared.unwrap_or_default();
    ensure!(
        undeclared.is_none(),
        BadParameter,
        "bits {bits:#010x} at {offset:#x} are reserved, or belong to a feature that is not modelled"
    );
    Ok(())
}
