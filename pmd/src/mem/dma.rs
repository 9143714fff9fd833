//! Memory mapped for DMA.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::backing::Backing;
use super::pages::{Pages, host_page};
use super::{Domain, check_headroom};
use crate::bus::Iova;
use crate::error::{During, Error, Result};

/// The largest page that any card's translations can have.
pub(crate) const LARGEST_PAGE: usize = 1 << 31;

/// A piece of memory that is contiguous for cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub iova: Iova,
    pub len: usize,
}

/// Whole pages that are contiguous for the processor, and that cards can reach.
///
/// Dropping it unmaps it and only then frees it.
pub(crate) struct Dma {
    backing: Option<Backing>,
    /// In the processor's order. Empty while nothing is mapped.
    extents: Vec<Extent>,
    /// The start of the card addresses that are set aside for it.
    reserved: Option<Iova>,
    domain: Domain,
}

impl Dma {
    /// Zeroed memory that is contiguous for cards too. It is aligned to its size, up to the 256 KiB
    /// that firmware takes in one piece.
    pub fn new(domain: &Domain, len: usize) -> Result<Dma> {
        let mut dma = Dma::allocate(domain, len, len.min(256 << 10).next_power_of_two())?;
        dma.map(&[]).map(|()| dma)
    }

    /// Zeroed memory that is not mapped yet.
    pub(super) fn allocate(domain: &Domain, len: usize, align: usize) -> Result<Dma> {
        let node = domain.numa_node.or(domain.space()?.numa_node);
        // A pool's list of its buffers takes up to a fortieth as much again.
        let pages = check_headroom(len + align + len / 32)
            .and_then(|()| Pages::new(len, align, domain.hugepages, node))
            .during(format_args!("allocate {len} bytes of DMA memory"))?;
        Ok(Dma::holding(domain, Backing::Pages(pages)))
    }

    pub(super) fn holding(domain: &Domain, backing: Backing) -> Dma {
        Dma {
            backing: Some(backing),
            extents: Vec::new(),
            reserved: None,
            domain: domain.clone(),
        }
    }

    /// Maps the memory in pieces of these sizes, repeated, of which no two are adjacent for cards
    /// as they are for the processor. With no sizes it is one piece.
    pub(super) fn map(&mut self, pieces: &[usize]) -> Result<()> {
        let (start, len) = (self.start(), self.len());
        let mut space = self.domain.space()?;
        let ranges = space.iommus.ranges()?.ok_or_else(|| {
            Error::invalid("attach a device to the domain before allocating from it")
        })?;
        // Where the two addresses agree in their low bits, few and large pages describe the memory.
        let address = start.addr().get();
        let base = (self.least_alignment().ilog2()..=LARGEST_PAGE.ilog2())
            .rev()
            .find_map(|bits| (space.iovas).allocate(&ranges, len as u64, 1 << bits, address as u64))
            .ok_or_else(|| std::io::Error::other("the IOMMU has no free range that large"))
            .during(format_args!("map {len} bytes for DMA"))?;
        self.reserved = Some(base);

        let (mut sizes, mut done) = (pieces.iter().cycle(), 0);
        while done < len {
            let size = sizes.next().map_or(len, |&size| size.min(len - done));
            let iova = base + (len - done - size);
            self.extents.push(Extent { iova, len: size });
            // SAFETY: `done` is inside the memory. It is freed only once `unmap` has succeeded
            // for every extent, whatever the outcome here, and `Dma` hands out no reference to it.
            unsafe {
                let piece = NonNull::slice_from_raw_parts(start.add(done), size);
                space.iommus.map(iova, piece)?;
            }
            done += size;
        }
        Ok(())
    }

    fn least_alignment(&self) -> usize {
        match self.backing() {
            Backing::Pages(pages) => pages.granule,
            Backing::Heap(_) | Backing::Bar(_) => host_page(),
        }
    }

    /// Unmaps the memory and returns it, or leaks it if a card may still reach it or the mapping
    /// is another process's.
    pub(super) fn release(&mut self) -> Option<Backing> {
        let backing = self.backing.take()?;
        let Ok(mut space) = self.domain.space() else {
            std::mem::forget(backing);
            return None;
        };
        if let Err(error) =
            (self.extents.iter()).try_for_each(|piece| space.iommus.unmap(piece.iova))
        {
            log_error!(
                "leaking {} bytes that may be mapped: {error}",
                backing.memory().len()
            );
            std::mem::forget(backing);
            return None;
        }
        self.reserved.inspect(|&base| space.iovas.free(base));
        Some(backing)
    }

    pub(super) fn backing(&self) -> &Backing {
        self.backing.as_ref().expect("taken only at the end")
    }

    /// The address of the first byte for cards.
    pub fn iova(&self) -> Iova {
        self.extents[0].iova
    }

    pub fn extents(&self) -> &[Extent] {
        &self.extents
    }

    pub fn start(&self) -> NonNull<u8> {
        self.backing().memory().cast()
    }

    /// At least what was asked for.
    pub fn len(&self) -> usize {
        self.backing().memory().len()
    }

    pub fn is_huge(&self) -> bool {
        matches!(self.backing(), Backing::Pages(pages) if pages.huge)
    }

    pub fn domain(&self) -> &Domain {
        &self.domain
    }
}

impl Drop for Dma {
    fn drop(&mut self) {
        self.release();
    }
}
