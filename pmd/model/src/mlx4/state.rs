//! The state of a ConnectX-3 function that exists whether or not the HCA is open.

use std::sync::Arc;
use std::time::Instant;

use super::caps::{self, CLEAR_INTERRUPT, CLOCK, CLOCK_MHZ, PORTS};
use super::hca::Hca;
use super::locks::Locks;
use crate::card_report::CardReport;
use crate::device::Host;
use crate::icm::registers::CommandRegisters;
use crate::icm::space::Icm;

pub struct Mlx4 {
    pub macs: [[u8; 6]; PORTS],
    /// Whether the ports report that they support only InfiniBand.
    pub infiniband: bool,
    /// The card whose capabilities the queries give.
    pub like: Option<Arc<CardReport>>,
    pub registers: CommandRegisters,
    pub locks: Locks,
    /// When the clock was at zero.
    pub started: Instant,
    pub icm: Icm,
    pub hca: Option<Box<Hca>>,
    /// The names of the objects that still existed at CLOSE_HCA.
    pub leaked_at_close: Vec<String>,
}

impl Mlx4 {
    pub fn new(macs: [[u8; 6]; PORTS], infiniband: bool) -> Mlx4 {
        Mlx4 {
            macs,
            infiniband,
            like: None,
            registers: CommandRegisters::new(true),
            locks: Locks::default(),
            started: Instant::now(),
            icm: Icm::new(caps::FIRMWARE_PAGES.into(), caps::MAX_ICM),
            hca: None,
            leaked_at_close: Vec::new(),
        }
    }

    /// Handles a read of BAR 0. Returns false if it is not one of a word of the clock.
    pub(super) fn read_clock(&self, offset: u64, data: &mut [u8]) -> bool {
        let is_clock = CLOCK.contains(&offset) && offset.is_multiple_of(4) && data.len() == 4;
        if is_clock {
            let cycles = self.started.elapsed().as_nanos() * u128::from(CLOCK_MHZ) / 1000;
            let at = (offset - CLOCK.start) as usize;
            data.copy_from_slice(&(cycles as u64).to_be_bytes()[at..at + 4]);
        }
        is_clock
    }

    /// Handles a write to BAR 0.
    pub(super) fn write_register(
        &mut self,
        host: &mut Host,
        offset: u64,
        data: &[u8],
    ) -> Result<(), String> {
        if self.registers.write(host, offset, data) {
            self.locks.own_reset = host.reset;
        } else if let (Some(taken), [0, 0, 0, 0]) = (self.locks.at(offset, data.len()), data) {
            *taken = false;
        } else if !CLEAR_INTERRUPT.contains(&offset) {
            return Err(format!("{offset:#x} of BAR 0 does not take {data:02x?}"));
        }
        Ok(())
    }
}
