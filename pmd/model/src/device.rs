//! The seam between the parts that every card shares and a card family.

use std::any::Any;
use std::ops::Range;

use crate::card_memory::CardMemory;
use crate::fault::Faults;
use crate::iommu::dma::Dma;
use crate::key_info::{BusSegments, KeyInfo};
use crate::pci::Identity;
use crate::port::Port;
use crate::queue_info::QueueInfo;
use crate::report::{Counters, Report};

/// What a card can reach during one register access or one step.
pub struct Host<'a> {
    pub dma: Dma<'a>,
    /// Whether the function may start DMA. If not, `dma` reaches nothing.
    pub bus_master: bool,
    /// The bit in the PCIe device control register.
    pub relaxed_ordering: bool,
    pub report: &'a mut Report,
    pub faults: &'a mut Faults,
    /// One bit for each MSI-X vector to raise once the model is unlocked.
    pub interrupts: u64,
    /// Set to reset the whole function, configuration space included, once this access ends.
    pub reset: bool,
}

/// The card's other function, during a step. Its host memory is out of reach.
pub struct Sibling<'a> {
    pub device: &'a mut dyn Device,
    pub port: &'a mut Port,
    pub counters: &'a mut Counters,
    /// Whether it can do DMA.
    pub can_dma: bool,
}

/// A card family: everything behind the BARs.
pub trait Device: Any + Send {
    fn identity(&self) -> Identity;

    /// Reads inside a BAR. `data` arrives zeroed.
    fn read(&mut self, host: &mut Host, bar: u8, offset: u64, data: &mut [u8]);

    /// Writes inside a BAR. Polled doorbell words arrive here too.
    fn write(&mut self, host: &mut Host, bar: u8, offset: u64, data: &[u8]);

    /// Whether a send doorbell can lie at this offset.
    fn is_doorbell(&self, bar: u8, offset: u64) -> bool;

    /// One bounded round of work. Returns whether anything happened.
    fn step(&mut self, host: &mut Host, port: &mut Port) -> bool;

    /// The same with every port, for a card that has more than one.
    fn step_ports(&mut self, host: &mut Host, ports: &mut [Port]) -> bool {
        self.step(host, &mut ports[0])
    }

    /// The same for a function that shares its card with another.
    fn step_with_sibling(&mut self, host: &mut Host, port: &mut Port, _sibling: Sibling) -> bool {
        self.step(host, port)
    }

    /// Follows the cable, before either function of a card steps. Returns whether the link changed.
    fn update_link(&mut self, _host: &mut Host) -> bool {
        false
    }

    /// Returns to the state after power-on.
    fn reset(&mut self);

    /// Names something that may still reach these addresses by DMA.
    fn dma_user(&self, range: &Range<u64>) -> Option<String>;

    /// The same for addresses of the card's Data-Direct function.
    fn direct_dma_user(&self, _range: &Range<u64>) -> Option<String> {
        None
    }

    /// Names what a driver that has finished should have released.
    fn leftovers(&self) -> Vec<String>;

    fn firmware_pages(&self) -> u64;

    fn icm_bytes(&self) -> u64 {
        0
    }

    /// The memory behind a BAR that has no registers. It must outlive a reset.
    fn memory(&self, _bar: u8) -> Option<&CardMemory> {
        None
    }

    fn set_late_reads(&mut self, _late: bool) {}

    fn watch_steering(&mut self, _frames: Vec<Vec<u8>>) {}

    /// `data` arrives zeroed.
    fn read_steering_memory(&self, _address: u64, _data: &mut [u8]) {}

    fn keys(&self) -> Vec<KeyInfo>;

    fn queues(&self, _dma: Dma) -> Vec<QueueInfo> {
        Vec::new()
    }

    /// Where a peer's access leads, or why the key forbids it.
    fn translate_remote(
        &self,
        dma: Dma,
        key: u32,
        bytes: Range<u64>,
        write: bool,
    ) -> Result<BusSegments, String>;
}
