//! What a driver needs of a PCI function.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result};

const PCI_COMMAND: usize = 0x04;
const PCI_COMMAND_MEMORY: u16 = 1 << 1;
const PCI_COMMAND_MASTER: u16 = 1 << 2;

/// Vendor and device id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub vendor: u16,
    pub device: u16,
}

impl Identity {
    pub const MELLANOX: u16 = 0x15b3;
}

/// A function that has joined a DMA domain and has not been touched yet.
pub(crate) struct Attached {
    pub name: String,
    pub identity: Identity,
    pub modelled: bool,
    pub numa_node: Option<u32>,
    pub open: Box<dyn FnOnce() -> Result<Arc<dyn Function>> + Send>,
}

/// An open PCI function.
///
/// # Safety
///
/// A range that [`mapped`](Function::mapped) returns takes volatile stores for as long as the
/// function lives.
pub(crate) unsafe trait Function: Send + Sync {
    fn name(&self) -> &str;

    fn config_read(&self, offset: usize, data: &mut [u8]) -> Result<()>;

    fn config_write(&self, offset: usize, data: &[u8]) -> Result<()>;

    /// Reads a big-endian register. Outside the BAR it reads all ones, as an absent card does.
    fn read(&self, bar: u8, offset: u64) -> u32;

    /// Writes a big-endian register, after all earlier stores to memory.
    fn write(&self, bar: u8, offset: u64, value: u32);

    /// Zero where the function has no such BAR, or it cannot be mapped.
    fn bar_size(&self, bar: u8) -> u64;

    /// The address of `len` bytes of a BAR, if they lie inside it.
    fn mapped(&self, bar: u8, offset: u64, len: usize) -> Option<NonNull<u8>>;

    /// Resets the function. `false` means that the platform has no way to.
    fn reset(&self) -> Result<bool>;

    /// Time since some fixed moment, on the clock that [`pause`](Function::pause) follows.
    fn now(&self) -> Duration;

    /// Lets the card work for about `time`.
    fn pause(&self, time: Duration);
}

impl dyn Function {
    pub fn command(&self) -> Result<u16> {
        self.config_word(PCI_COMMAND)
    }

    /// Writes the command register with the BARs on. VFIO answers any access to a BAR with SIGBUS
    /// once it has seen them turned off, which is how a card that reset itself reads back.
    pub fn set_command(&self, command: u16) -> Result<()> {
        self.config_write(PCI_COMMAND, &(command | PCI_COMMAND_MEMORY).to_le_bytes())
    }

    /// Differs between all functions that are alive.
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Turns on the BARs alone.
    pub fn enable_bars(&self) -> Result<()> {
        self.set_command(self.command()?)
    }

    /// Turns on the BARs and bus mastering.
    pub fn enable(&self) -> Result<()> {
        self.set_command(self.command()? | PCI_COMMAND_MASTER)
    }

    /// Turns off bus mastering, and tells whether the function confirmed it.
    pub fn stop_dma(&self) -> bool {
        let stop = || {
            self.set_command(self.command()? & !PCI_COMMAND_MASTER)?;
            // The reply to this read cannot overtake writes that the card has already posted.
            self.command()
        };
        stop().is_ok_and(|command| command & PCI_COMMAND_MASTER == 0)
    }

    /// Polls until `ready` has a value, or fails naming `step` once `limit` has passed.
    pub fn wait<T>(
        &self,
        step: &'static str,
        limit: Duration,
        mut ready: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let start = self.now();
        loop {
            // Read before the poll, so that a descheduled thread gets one last look.
            let waited = self.now() - start;
            if let Some(value) = ready()? {
                return Ok(value);
            }
            if waited >= limit {
                return Err(Error::Timeout {
                    device: self.name().into(),
                    step,
                    after: limit,
                });
            }
            self.pause((waited / 8).clamp(Duration::from_micros(1), Duration::from_millis(20)));
        }
    }

    pub fn unsupported(&self, what: impl Into<String>) -> Error {
        Error::Unsupported {
            device: self.name().into(),
            what: what.into(),
        }
    }

    pub fn exhausted(&self, what: impl Into<String>) -> Error {
        Error::Exhausted {
            device: self.name().into(),
            what: what.into(),
        }
    }

    pub fn protocol_error(&self, what: impl Into<String>) -> Error {
        Error::Protocol {
            device: self.name().into(),
            what: what.into(),
        }
    }
}
