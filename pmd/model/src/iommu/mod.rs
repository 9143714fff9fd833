//! A modelled IOMMU. It is the only way from a model to host memory.
//!
//! [`Iommu`] is the host's side, which maps and unmaps. [`dma`] is the card's side.
#![allow(unsafe_code)]

pub mod dma;

use std::ops::{Range, RangeInclusive};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, Weak};
use std::{fmt, io};

use rustix::io::Errno;

use self::dma::{BRIDGE_WINDOW, Mapping, Mappings};

const PAGE: u64 = 4096;
/// The default `dma_entry_limit` of Linux's type1 driver.
const MAX_MAPPINGS: usize = 65_535;

/// A PCI function in an address space. It is told when the mappings change.
pub(crate) trait AttachedFunction: Send + Sync {
    /// Counts a request for a mapping, and returns whether an injected fault makes it fail.
    fn refuses_mapping(&self) -> bool;

    /// Reports a violation if the function could still do DMA to `range`, which `iommu` has
    /// unmapped.
    fn unmapped(&self, iommu: &Iommu, range: &Range<u64>);
}

struct AddressSpace {
    ranges: Vec<RangeInclusive<u64>>,
    max_mappings: usize,
    has_bridge_window: bool,
    /// A model holds the read lock for as long as it may do DMA.
    mappings: RwLock<Mappings>,
    functions: Mutex<Vec<Weak<dyn AttachedFunction>>>,
}

/// A DMA address space with the rules of VFIO's type1 container. Clones share it.
///
/// The addresses from 2 GiB to 4 GiB stand for a PCI bridge window. They can be mapped, as in VFIO,
/// but a DMA to them fails and is a violation.
#[derive(Clone)]
pub struct Iommu(Arc<AddressSpace>);

impl Iommu {
    /// Makes an address space of 48 bits, without x86's interrupt window.
    pub fn new() -> Iommu {
        Iommu::with_ranges(vec![0..=0xfedf_ffff, 0xfef0_0000..=(1 << 48) - 1])
    }

    /// Makes an address space in which only `ranges` can be mapped.
    pub fn with_ranges(ranges: Vec<RangeInclusive<u64>>) -> Iommu {
        Iommu::with_limits(ranges, MAX_MAPPINGS, true)
    }

    /// Makes an address space that takes any address and any number of mappings, and has no bridge
    /// window. It suits a mirror of a real IOMMU, which enforces its own limits.
    pub fn unlimited() -> Iommu {
        Iommu::with_limits(vec![0..=u64::MAX], usize::MAX, false)
    }

    fn with_limits(
        ranges: Vec<RangeInclusive<u64>>,
        max_mappings: usize,
        has_bridge_window: bool,
    ) -> Iommu {
        Iommu(Arc::new(AddressSpace {
            ranges,
            max_mappings,
            has_bridge_window,
            mappings: RwLock::default(),
            functions: Mutex::default(),
        }))
    }

    /// Returns the ranges of addresses that can be mapped.
    pub fn ranges(&self) -> Vec<RangeInclusive<u64>> {
        self.0.ranges.clone()
    }

    /// Lets the attached models reach `len` bytes at `host` as `iova`.
    ///
    /// # Errors
    ///
    /// `EINVAL` if anything is not a multiple of 4 KiB or lies outside the ranges, `EEXIST` on an
    /// overlap, `ENOSPC` past 65,535 mappings, `ENOMEM` by [a fault](crate::Fault::FailMapping).
    ///
    /// # Safety
    ///
    /// The memory must stay valid for reads and writes from any thread until
    /// [`unmap`](Iommu::unmap) of it returns, or until no attached model is used again. No Rust
    /// reference may cover bytes that a model has been told to write.
    pub unsafe fn map(&self, iova: u64, host: NonNull<u8>, len: usize) -> io::Result<()> {
        self.insert(iova, host, len, true)
    }

    /// As [`map`](Iommu::map), but a model's writes to the memory fail.
    ///
    /// # Errors
    ///
    /// As for `map`.
    ///
    /// # Safety
    ///
    /// As for `map`.
    pub unsafe fn map_read_only(&self, iova: u64, host: NonNull<u8>, len: usize) -> io::Result<()> {
        self.insert(iova, host, len, false)
    }

    fn insert(&self, iova: u64, host: NonNull<u8>, len: usize, writable: bool) -> io::Result<()> {
        let last = last_address(iova, len)?;
        let allowed = self
            .0
            .ranges
            .iter()
            .any(|range| range.contains(&iova) && range.contains(&last));
        if !allowed || !(host.addr().get() as u64).is_multiple_of(PAGE) {
            return Err(Errno::INVAL.into());
        }
        let mut refused = false;
        for function in self.functions() {
            refused |= function.refuses_mapping();
        }
        if refused {
            return Err(Errno::NOMEM.into());
        }
        let mut mappings = self
            .0
            .mappings
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        let at = mappings.partition_point(|mapping| mapping.last() < iova);
        if mappings.get(at).is_some_and(|next| next.iova <= last) {
            return Err(Errno::EXIST.into());
        }
        if mappings.len() == self.0.max_mappings {
            return Err(Errno::NOSPC.into());
        }
        mappings.insert(
            at,
            Mapping {
                iova,
                len: len as u64,
                host,
                writable,
                meets_window: self.0.has_bridge_window
                    && iova < BRIDGE_WINDOW.end
                    && last >= BRIDGE_WINDOW.start,
            },
        );
        Ok(())
    }

    /// Removes every mapping inside the range, once running DMA has ended.
    ///
    /// It is a violation if a function that can still do DMA holds any of it for firmware, a queue
    /// or a key's translations.
    ///
    /// # Errors
    ///
    /// `EINVAL` if the range is not made of whole pages or would split a mapping.
    pub fn unmap(&self, iova: u64, len: usize) -> io::Result<()> {
        let last = last_address(iova, len)?;
        let mut mappings = self
            .0
            .mappings
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        let start = mappings.partition_point(|mapping| mapping.last() < iova);
        let end = mappings.partition_point(|mapping| mapping.iova <= last);
        if start == end {
            return Ok(());
        }
        if mappings[start].iova < iova || mappings[end - 1].last() > last {
            return Err(Errno::INVAL.into());
        }
        mappings.drain(start..end);
        // A step locks its model before the mappings, so release these before locking any model.
        drop(mappings);
        for function in self.functions() {
            function.unmapped(self, &(iova..last.saturating_add(1)));
        }
        Ok(())
    }

    fn functions(&self) -> impl Iterator<Item = Arc<dyn AttachedFunction>> {
        let functions = self.0.functions.lock();
        let functions = functions.unwrap_or_else(PoisonError::into_inner).clone();
        functions.into_iter().filter_map(|known| known.upgrade())
    }

    /// Whether any of this range of host memory is mapped.
    pub fn reaches(&self, host: Range<usize>) -> bool {
        self.mappings().iter().any(|mapping| {
            let start = mapping.host.addr().get();
            start < host.end && host.start < start + mapping.len as usize
        })
    }

    /// Returns the total size of all mappings.
    pub fn mapped_bytes(&self) -> u64 {
        self.mappings().iter().map(|mapping| mapping.len).sum()
    }

    /// Whether both are handles to the same address space.
    pub(crate) fn is(&self, other: &Iommu) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn add_function(&self, function: Weak<dyn AttachedFunction>) {
        let mut functions = self
            .0
            .functions
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        functions.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&function));
        functions.push(function);
    }

    pub(crate) fn mappings(&self) -> RwLockReadGuard<'_, Mappings> {
        self.0
            .mappings
            .read()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

fn last_address(iova: u64, len: usize) -> io::Result<u64> {
    let len = len as u64;
    let last = len.checked_sub(1).and_then(|rest| iova.checked_add(rest));
    last.filter(|_| (iova | len).is_multiple_of(PAGE))
        .ok_or_else(|| Errno::INVAL.into())
}

impl Default for Iommu {
    fn default() -> Iommu {
        Iommu::new()
    }
}

impl fmt::Debug for Iommu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iommu")
            .field("ranges", &self.0.ranges)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::dma::{Dma, DmaError};
    use super::*;

    #[repr(align(4096))]
    struct Page([u8; PAGE as usize]);

    #[test]
    fn dma_stops_at_each_edge_of_the_bridge_window_unless_the_iommu_is_a_mirror() {
        let mut pages = [const { Page([0; PAGE as usize]) }; 2];
        let host = NonNull::from(&mut pages).cast();
        let Range { start, end } = BRIDGE_WINDOW;
        for (iommu, has_window) in [(Iommu::new(), true), (Iommu::unlimited(), false)] {
            for edge in [start, end] {
                // SAFETY: the pages outlive the address space, and no reference to them is held.
                unsafe { iommu.map(edge - PAGE, host, 2 * PAGE as usize) }.unwrap();
            }
            let mappings = iommu.mappings();
            let fails = |iova| Dma(&mappings, None).write(iova, &[1; 8]).is_err();
            let failed = [start - 8, start - 7, end - 1, end].map(fails);
            assert_eq!(failed, [false, has_window, has_window, false]);
        }
    }

    #[test]
    fn a_read_only_mapping_refuses_every_kind_of_write() {
        let mut page = Page([7; PAGE as usize]);
        let iommu = Iommu::unlimited();
        // SAFETY: the page outlives the address space, and no reference to it is held.
        unsafe { iommu.map_read_only(0, NonNull::from(&mut page).cast(), 4096) }.unwrap();
        let mappings = iommu.mappings();
        let dma = Dma(&mappings, None);
        assert_eq!(dma.load_acquire(0).unwrap(), 0x0707_0707);
        assert!(matches!(dma.write(0, &[1]), Err(DmaError::ReadOnly(0))));
        assert!(dma.publish(0, &[1; 64]).is_err());
        assert_eq!(page.0, [7; PAGE as usize]);
    }
}
