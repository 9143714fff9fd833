//! The memory that holds an InfiniHost's tables: DDR on the card for Tavor, and ICM for Arbel.

use std::ops::Range;

use super::caps::{self, DDR_SIZE, DDR_START, Mode};
use crate::card_memory::CardMemory;
use crate::icm::command::{CommandResult, ensure};
use crate::icm::mtt::TableMemory;
use crate::icm::space::Icm;
use crate::iommu::dma::Dma;

pub enum Memory {
    /// Tavor's own memory, which SYS_EN enables.
    Ddr { ddr: CardMemory, enabled: bool },
    /// Arbel's ICM, which the driver backs with host pages.
    Icm(Icm),
}

impl Memory {
    /// Makes the table memory of a card after power-on.
    ///
    /// # Panics
    ///
    /// If the process cannot allocate a Tavor's memory.
    pub fn new(mode: Mode) -> Memory {
        match mode {
            Mode::Tavor => Memory::Ddr {
                ddr: CardMemory::new(DDR_SIZE).expect("no memory for the card"),
                enabled: false,
            },
            Mode::Arbel => Memory::Icm(Icm::new(caps::FIRMWARE_PAGES, caps::MAX_ICM)),
        }
    }

    pub fn reset(&mut self) {
        match self {
            Memory::Ddr { enabled, .. } => *enabled = false,
            Memory::Icm(_) => *self = Memory::new(Mode::Arbel),
        }
    }

    pub fn icm(&self) -> Option<&Icm> {
        match self {
            Memory::Ddr { .. } => None,
            Memory::Icm(icm) => Some(icm),
        }
    }

    /// Fails a command unless firmware runs.
    pub fn require_firmware(&self) -> CommandResult {
        let (running, start) = match self {
            Memory::Ddr { enabled, .. } => (*enabled, "SYS_EN"),
            Memory::Icm(icm) => (icm.is_running(), "RUN_FW"),
        };
        ensure!(running, BadSystemState, "{start} must come first");
        Ok(())
    }

    /// Fails a command unless there is memory behind `range`.
    pub fn require(&self, range: &Range<u64>, what: &str) -> CommandResult {
        self.icm().map_or(Ok(()), |icm| icm.require(range, what))
    }
}

impl TableMemory for Memory {
    fn read(&self, dma: Dma, address: u64, data: &mut [u8]) -> Result<(), String> {
        match self {
            Memory::Ddr { ddr, .. } => ddr
                .read(address - DDR_START, data)
                .map_err(|e| e.to_string()),
            Memory::Icm(icm) => icm.read(dma, address, data),
        }
    }

    fn write(&self, dma: Dma, address: u64, data: &[u8]) -> Result<(), String> {
        match self {
            Memory::Ddr { ddr, .. } => ddr
                .write(address - DDR_START, data)
                .map_err(|e| e.to_string()),
            Memory::Icm(icm) => icm.write(dma, address, data),
        }
    }
}
