//! What the driver needs of an IOMMU: mapping host memory at the addresses that cards use.
#![allow(unsafe_code)]

use std::ops::{Add, RangeInclusive};
use std::ptr::NonNull;

use crate::error::Result;

/// An I/O virtual address: the address by which a card reaches host memory through the IOMMU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Iova(pub u64);

impl Add<usize> for Iova {
    type Output = Iova;

    fn add(self, bytes: usize) -> Iova {
        Iova(self.0 + bytes as u64)
    }
}

pub(super) trait Iommu {
    /// The addresses that may be mapped.
    fn ranges(&self) -> Result<Vec<RangeInclusive<u64>>>;

    /// # Safety
    ///
    /// The memory must stay allocated until `unmap` has succeeded. Cards may change it meanwhile.
    unsafe fn map(&self, iova: Iova, memory: NonNull<[u8]>) -> Result<()>;

    fn unmap(&self, iova: Iova, len: usize) -> Result<()>;
}
