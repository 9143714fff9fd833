//! Describes a DMA region as a list of equal pages, which is the form that an MTT needs.

use crate::error::{Error, Parameter, Result};
use crate::mem::{DmaRegion, Extent, LARGEST_PAGE};

const SMALLEST_PAGE: usize = 4096;

/// Pages with consecutive IOVAs.
#[derive(Clone, Copy, Default)]
pub(super) struct PageRun {
    pub first: u64,
    pub count: usize,
}

/// The pages of a DMA region. Their addresses are computed on demand.
pub(crate) struct PageList<'a> {
    dma_region: &'a DmaRegion,
    page_size: usize,
}

/// The largest page size that can describe the region. The card takes the offset within a page from
/// the virtual address, so that must agree with the IOVA. Extents must also meet at page
/// boundaries.
fn largest_page_size(dma_region: &DmaRegion) -> usize {
    let (mut address, mut mask) = (dma_region.address(), LARGEST_PAGE as u64);
    for (nth, Extent { iova, len }) in dma_region.extents().enumerate() {
        mask |= address ^ iova.0;
        mask |= if nth > 0 { address } else { 0 };
        address += len as u64;
    }
    1 << mask.trailing_zeros()
}

impl<'a> PageList<'a> {
    /// Without a `page_size`, it picks the largest that works, up to the first that covers the
    /// whole region.
    pub fn new(dma_region: &'a DmaRegion, page_size: Option<usize>) -> Result<PageList<'a>> {
        if dma_region.len() == 0 {
            return Err(Error::invalid("an empty region cannot be registered"));
        }
        let largest = largest_page_size(dma_region);
        let (first, last) = (
            dma_region.address(),
            dma_region.address() + dma_region.len() as u64 - 1,
        );
        let covering = ((first ^ last) as usize + 1).next_power_of_two();
        let page_size = page_size.unwrap_or(largest.min(covering.max(SMALLEST_PAGE)));
        Error::check_power_of_two(Parameter::PageSize, page_size, SMALLEST_PAGE..=LARGEST_PAGE)?;
        if page_size > largest {
            return Err(Error::invalid(format!(
                "pages of {page_size} bytes cannot describe this memory; the largest that can have {largest}"
            )));
        }
        Ok(PageList {
            dma_region,
            page_size,
        })
    }

    /// Uses pages of at most `limit` bytes, a power of two from 4 KiB on.
    pub fn limit_page_size(&mut self, limit: usize) {
        self.page_size = self.page_size.min(limit);
    }

    /// Raises the page size towards `min`, as far as the region allows, and returns the new size.
    pub fn raise_page_size(&mut self, min: usize) -> usize {
        self.page_size = self
            .page_size
            .max(min.min(largest_page_size(self.dma_region)));
        self.page_size
    }

    pub fn page_size(&self) -> usize {
        self.page_size
    }

    pub fn count(&self) -> usize {
        let page_offset = self.dma_region.address() as usize % self.page_size;
        (page_offset + self.dma_region.len()).div_ceil(self.page_size)
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = PageRun> + '_ {
        self.dma_region.extents().map(|Extent { iova, len }| {
            let page_offset = iova.0 as usize % self.page_size;
            PageRun {
                first: iova.0 - page_offset as u64,
                count: (page_offset + len).div_ceil(self.page_size),
            }
        })
    }
}
