//! Memory that is mapped for DMA. Rings, pools, firmware pages and regions are all built on it.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::backing::Backing;
use super::pages::{Pages, host_page};
use super::{Domain, Hugepages, check_memory_limit};
use crate::bus::Iova;
use crate::error::{During, Error, Result};

/// The largest page that any card's translations can have.
pub(crate) const LARGEST_PAGE: usize = 1 << 31;

/// A piece of memory with consecutive IOVAs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub iova: Iova,
    pub len: usize,
}

/// Whole pages with consecutive virtual addresses, mapped in a domain's IOMMU.
///
/// Dropping it unmaps the memory first, and frees it only if that succeeded.
pub(crate) struct Dma {
    backing: Option<Backing>,
    /// Ordered by virtual address. It is empty while nothing is mapped.
    extents: Vec<Extent>,
    /// The start of the IOVA range that is allocated for it.
    iova_base: Option<Iova>,
    domain: Domain,
}

impl Dma {
    /// Allocates and maps zeroed memory with consecutive IOVAs. It is aligned to its size, up to
    /// 256 KiB, which is the largest piece that ConnectX-3's firmware is given.
    pub fn new(domain: &Domain, len: usize) -> Result<Dma> {
        let mut dma = Dma::allocate(domain, len, len.min(256 << 10).next_power_of_two())?;
        dma.map(&[]).map(|()| dma)
    }

    /// The same for memory that a card reaches with every packet. If the domain allows hugepages
    /// and none is free, it asks for transparent ones. It is aligned to a page.
    pub(super) fn for_packet_path(domain: &Domain, len: usize) -> Result<Dma> {
        let mut dma = Dma::allocate(domain, len, host_page())?;
        // Mapping pins the pages, so the advice has to come first.
        if let (Backing::Pages(pages), Hugepages::IfAvailable) = (dma.backing(), domain.hugepages) {
            pages.prefer_transparent_hugepages();
        }
        dma.map(&[]).map(|()| dma)
    }

    /// Zeroed memory that is not mapped yet.
    pub(super) fn allocate(domain: &Domain, len: usize, align: usize) -> Result<Dma> {
        let node = domain.allocation_node()?;
        // The last term leaves room for a pool's free list, which takes up to a fortieth of the
        // pool's size.
        let pages = check_memory_limit(len + align + len / 32)
            .and_then(|()| Pages::new(len, align, domain.hugepages, node))
            .during(format_args!("allocate {len} bytes of DMA memory"))?;
        Ok(Dma::from_backing(domain, Backing::Pages(pages)))
    }

    pub(super) fn from_backing(domain: &Domain, backing: Backing) -> Dma {
        Dma {
            backing: Some(backing),
            extents: Vec::new(),
            iova_base: None,
            domain: domain.clone(),
        }
    }

    /// Maps the memory. With no `pieces` it gets one IOVA range. Otherwise it is cut into pieces of
    /// these sizes, repeated, which get IOVAs in reverse order so that no two neighbours are
    /// contiguous.
    pub(super) fn map(&mut self, pieces: &[usize]) -> Result<()> {
        let (start, len) = (self.start(), self.len());
        let mut address_space = self.domain.address_space()?;
        let ranges = address_space.iommus.ranges()?.ok_or_else(|| {
            Error::invalid("attach a device to the domain before allocating from it")
        })?;
        // The more low bits the IOVA shares with the virtual address, the larger the pages that an
        // mkey can use. So the largest alignment is tried first.
        let address = start.addr().get();
        let base = (self.min_alignment().ilog2()..=LARGEST_PAGE.ilog2())
            .rev()
            .find_map(|bits| {
                (address_space.iovas).allocate(&ranges, len as u64, 1 << bits, address as u64)
            })
            .ok_or_else(|| std::io::Error::other("the IOMMU has no free range that large"))
            .during(format_args!("map {len} bytes for DMA"))?;
        self.iova_base = Some(base);

        let (mut sizes, mut done) = (pieces.iter().cycle(), 0);
        while done < len {
            let size = sizes.next().map_or(len, |&size| size.min(len - done));
            let iova = base + (len - done - size);
            self.extents.push(Extent { iova, len: size });
            // SAFETY: `done` is inside the memory. It is freed only once `unmap` has succeeded
            // for every extent, whatever the outcome here, and `Dma` hands out no reference to it.
            unsafe {
                let piece = NonNull::slice_from_raw_parts(start.add(done), size);
                address_space.iommus.map(iova, piece)?;
            }
            done += size;
        }
        Ok(())
    }

    fn min_alignment(&self) -> usize {
        match self.backing() {
            Backing::Pages(pages) => pages.granule,
            Backing::Heap(_) | Backing::Bar(_) => host_page(),
        }
    }

    /// Unmaps the memory and returns its owner. It leaks the memory instead if unmapping fails, or
    /// if the mapping belongs to the parent of a forked child.
    pub(super) fn unmap_and_take(&mut self) -> Option<Backing> {
        let backing = self.backing.take()?;
        let Ok(mut address_space) = self.domain.address_space() else {
            std::mem::forget(backing);
            return None;
        };
        if let Err(error) =
            (self.extents.iter()).try_for_each(|piece| address_space.iommus.unmap(piece.iova))
        {
            log_error!(
                "leaking {} bytes that may be mapped: {error}",
                backing.memory().len()
            );
            std::mem::forget(backing);
            return None;
        }
        self.iova_base
            .inspect(|&base| address_space.iovas.free(base));
        Some(backing)
    }

    pub(super) fn backing(&self) -> &Backing {
        self.backing.as_ref().expect("taken only at the end")
    }

    /// The IOVA of the first byte.
    pub fn iova(&self) -> Iova {
        self.extents[0].iova
    }

    pub fn extents(&self) -> &[Extent] {
        &self.extents
    }

    pub fn start(&self) -> NonNull<u8> {
        self.backing().memory().cast()
    }

    /// The length in whole pages, which may be more than was asked for.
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
        self.unmap_and_take();
    }
}
