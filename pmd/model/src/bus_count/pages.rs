//! The IOMMU pages that the card's accesses touch.

use std::collections::HashSet;
use std::ops::AddAssign;

use crate::iommu::dma::Dma;

const SMALL_PAGE: u64 = 4 << 10;
const HUGEPAGE: u64 = 2 << 20;

/// Numbers of distinct IOMMU pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PageCounts {
    /// All of them. A page that holds both rings and buffers counts once.
    pub all: u64,
    /// Those with WQEs, CQEs or doorbell records.
    pub rings: u64,
    /// Those with frames.
    pub buffers: u64,
}

impl AddAssign for PageCounts {
    fn add_assign(&mut self, other: PageCounts) {
        self.all += other.all;
        self.rings += other.rings;
        self.buffers += other.buffers;
    }
}

#[derive(Clone, Copy)]
pub enum MemoryUse {
    Ring,
    Buffer,
}

/// Returns the address of the IOMMU page that holds `iova`.
///
/// A mapping does not say which pages are behind it, and the counts must not depend on the machine
/// that runs the model. So the host is taken to have 2 MiB pages wherever the IOMMU could use one,
/// which is where one mapping covers an aligned 2 MiB.
pub fn page_of(dma: Dma, iova: u64) -> u64 {
    let hugepage = iova & !(HUGEPAGE - 1);
    if dma.is_one_mapping(hugepage, HUGEPAGE) {
        hugepage
    } else {
        iova & !(SMALL_PAGE - 1)
    }
}

/// A set of pages, by their addresses.
#[derive(Debug, Default)]
pub struct Pages {
    rings: HashSet<u64>,
    buffers: HashSet<u64>,
}

impl Pages {
    /// Returns whether the page is new in this use.
    pub fn insert(&mut self, memory_use: MemoryUse, page: u64) -> bool {
        match memory_use {
            MemoryUse::Ring => self.rings.insert(page),
            MemoryUse::Buffer => self.buffers.insert(page),
        }
    }

    pub fn counts(&self) -> PageCounts {
        PageCounts {
            all: self.rings.union(&self.buffers).count() as u64,
            rings: self.rings.len() as u64,
            buffers: self.buffers.len() as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    #![allow(unsafe_code)]

    use std::ptr::NonNull;

    use super::*;
    use crate::Iommu;

    #[test]
    fn a_page_is_huge_only_where_one_mapping_covers_an_aligned_2_mib() {
        const MIB: u64 = 1 << 20;
        let mut memory = memmap2::MmapMut::map_anon(4 << 20).unwrap();
        let (iommu, host) = (Iommu::new(), NonNull::new(memory.as_mut_ptr()).unwrap());
        for (start, len) in [(1, 4), (6, 1), (7, 1), (8, 2)] {
            // SAFETY: the memory outlives the address space, which has no model to use it.
            unsafe { iommu.map(start * MIB, host, len << 20) }.unwrap();
        }
        let mappings = iommu.mappings();
        let page = |mib: u64| page_of(Dma(&mappings, None), mib * MIB + 4097);
        for small in [1, 4, 6, 7] {
            assert_eq!(page(small), small * MIB + 4096);
        }
        assert_eq!([2, 3, 8, 9].map(page), [2, 2, 8, 8].map(|mib| mib * MIB));
    }
}
