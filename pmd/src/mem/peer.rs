//! Peer-to-peer DMA: memory in the BAR of another PCI device.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use super::backing::{Backing, BarPages};
use super::pages::host_page;
use super::{Device, Dma, DmaRegion, Domain, Memory};
use crate::bus::Function;
use crate::error::{Feature, Result};

/// Any PCI device on vfio-pci, opened so that cards in its domain can reach its memory.
pub struct Peer {
    function: Arc<dyn Function>,
    domain: Domain,
}

impl Peer {
    /// Opens the device and turns on its BARs. The kernel may reset it first.
    ///
    /// # Errors
    ///
    /// [`Error::System`](crate::Error::System) if VFIO cannot open the device or reach its
    /// configuration space.
    pub fn open(device: Device) -> Result<Peer> {
        let (function, domain) = device.open()?;
        function.enable_bars().map(|()| Peer { function, domain })
    }

    /// The size of a BAR in bytes, or zero if there is no such BAR that can be mapped.
    pub fn bar_size(&self, bar: u8) -> u64 {
        self.function.bar_size(bar)
    }

    /// Maps a range of a BAR for the cards of the domain. The memory keeps the device open.
    ///
    /// # Safety
    ///
    /// The range behaves as memory, and not as registers, under accesses of any size and alignment.
    /// No other `Memory` overlaps it, and the device itself does not change bytes while a slice or
    /// a packet shows them.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`](crate::Error::Unsupported) if the range is not in a BAR that can be
    /// mapped, or [`Error::System`](crate::Error::System) if the IOMMU refuses it.
    pub unsafe fn memory(&self, bar: u8, range: Range<usize>) -> Result<Memory> {
        let (page, size) = (host_page(), self.bar_size(bar));
        let first = range.start - range.start % page;
        let pages = (range.start < range.end && range.end as u64 <= size)
            .then(|| range.end.next_multiple_of(page) - first)
            .and_then(|len| Some((self.function.mapped(bar, first as u64, len)?, len)))
            .map(|(start, len)| NonNull::slice_from_raw_parts(start, len));
        let pages = pages.ok_or_else(|| {
            self.function.unsupported(Feature::PeerMemory, format!(
                "{range:?} is not a range of BAR {bar}, which has {size} bytes that can be mapped; \
                 peer memory has to lie in a BAR, as VFIO cannot map buffers that a GPU driver exports"
            ))
        })?;
        let _mapping = self.function.clone();
        let mut dma = Dma::from_backing(&self.domain, Backing::Bar(BarPages { pages, _mapping }));
        dma.map(&[])?;
        let dma_region = DmaRegion::new(Arc::new(dma), range.start - first, range.len());
        Ok(Memory(dma_region))
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peer").field(&self.function.name()).finish()
    }
}
