//! What a driver needs of a PCI function.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use super::Nic;
use crate::error::Result;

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
pub(crate) unsafe trait Function: Nic {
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
}

impl Deref for dyn Function {
    type Target = dyn Nic;

    fn deref(&self) -> &Self::Target {
        self
    }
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
}
