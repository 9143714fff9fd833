//! Memory mapped for DMA.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::Domain;
use super::pages::Pages;
use crate::bus::Iova;
use crate::error::{During, Error, Result};

/// Zeroed memory that is contiguous, and equally aligned, for the processor and for cards.
///
/// Dropping it unmaps it and only then frees it.
pub(crate) struct Dma {
    pages: Option<Pages>,
    iova: Iova,
    domain: Domain,
}

impl Dma {
    pub fn new(domain: &Domain, len: usize) -> Result<Dma> {
        let mut space = domain.space();
        let ranges = space.iommus.ranges()?.ok_or_else(|| {
            Error::Invalid("attach a device to the domain before allocating from it".into())
        })?;
        let pages = Pages::new(len, domain.hugepages, domain.numa_node.or(space.numa_node))
            .during(format_args!("allocate {len} bytes of DMA memory"))?;
        let memory = pages.memory();
        let iova = space
            .iovas
            .allocate(&ranges, memory.len() as u64, pages.align as u64)
            .ok_or_else(|| std::io::Error::other("the IOMMU has no free range that large"))
            .during(format_args!("map {len} bytes for DMA"))?;
        // SAFETY: `Dma` takes the pages whatever the outcome, and frees them only once `unmap`
        // has succeeded. It hands out no reference to them.
        let mapped = unsafe { space.iommus.map(iova, memory) };
        drop(space);
        let dma = Dma {
            pages: Some(pages),
            iova,
            domain: domain.clone(),
        };
        mapped.map(|()| dma)
    }

    fn pages(&self) -> &Pages {
        self.pages.as_ref().expect("taken only on drop")
    }

    pub fn iova(&self) -> Iova {
        self.iova
    }

    pub fn start(&self) -> NonNull<u8> {
        self.pages().memory().cast()
    }

    /// At least what was asked for, and a multiple of [`align`](Dma::align).
    pub fn len(&self) -> usize {
        self.pages().memory().len()
    }

    /// What both addresses are aligned to.
    pub fn align(&self) -> usize {
        self.pages().align
    }

    pub fn is_huge(&self) -> bool {
        self.pages().huge
    }

    pub fn domain(&self) -> &Domain {
        &self.domain
    }
}

impl Drop for Dma {
    fn drop(&mut self) {
        let mut space = self.domain.space();
        match space.iommus.unmap(self.iova) {
            Ok(()) => space.iovas.free(self.iova),
            Err(error) => {
                log::error!("leaking {} bytes that may be mapped: {error}", self.len());
                std::mem::forget(self.pages.take());
            }
        }
    }
}
