//! The state of a ConnectX-3 function that exists whether or not the HCA is open.

use std::sync::Arc;

use super::caps::{self, CLEAR_INTERRUPT, PORTS};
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
            icm: Icm::new(caps::FIRMWARE_PAGES.into(), caps::MAX_ICM),
            hca: None,
            leaked_at_close: Vec::new(),
        }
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
