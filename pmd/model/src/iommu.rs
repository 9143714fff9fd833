//! The only way from a model to host memory.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, Weak};
use std::{fmt, io};

use crate::layout::array;
use crate::model::Shared;

const PAGE: u64 = 4096;
/// The default `dma_entry_limit` of Linux's type1 driver.
const MAX_MAPPINGS: usize = 65_535;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mapping {
    iova: u64,
    len: u64,
    host: NonNull<u8>,
    writable: bool,
}

// SAFETY: the caller of `Iommu::map` lends the memory to whichever thread steps a model.
unsafe impl Send for Mapping {}
// SAFETY: as above; a shared `Mapping` is only numbers.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn last(&self) -> u64 {
        self.iova + (self.len - 1)
    }
}

/// Sorted and disjoint. Hosts hand out addresses from one end, which is where a deque is cheap.
type Mappings = VecDeque<Mapping>;

struct Domain {
    ranges: Vec<RangeInclusive<u64>>,
    max_mappings: usize,
    /// A model holds the read lock for as long as it may do DMA.
    mappings: RwLock<Mappings>,
    functions: Mutex<Vec<Weak<Shared>>>,
}

/// A DMA address space with the rules of VFIO's type1 container. Clones share it.
#[derive(Clone)]
pub struct Iommu(Arc<Domain>);

impl Iommu {
    /// 48 bits of addresses, without x86's interrupt window.
    pub fn new() -> Iommu {
        Iommu::with_ranges(vec![0..=0xfedf_ffff, 0xfef0_0000..=(1 << 48) - 1])
    }

    /// An address space in which only `ranges` can be mapped.
    pub fn with_ranges(ranges: Vec<RangeInclusive<u64>>) -> Iommu {
        Iommu::with_limits(ranges, MAX_MAPPINGS)
    }

    /// Any address and any number of mappings, for a mirror of an IOMMU that sets its own limits.
    pub fn unlimited() -> Iommu {
        Iommu::with_limits(vec![0..=u64::MAX], usize::MAX)
    }

    fn with_limits(ranges: Vec<RangeInclusive<u64>>, max_mappings: usize) -> Iommu {
        Iommu(Arc::new(Domain {
            ranges,
            max_mappings,
            mappings: RwLock::default(),
            functions: Mutex::default(),
        }))
    }

    /// The addresses that can be mapped.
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
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        let mut refused = false;
        for function in self.functions() {
            let mut state = function.lock();
            state.report.counters.mappings += 1;
            refused |= state.faults.refuses_mapping();
        }
        if refused {
            return Err(io::Error::from_raw_os_error(libc::ENOMEM));
        }
        let mut mappings = self
            .0
            .mappings
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        let at = mappings.partition_point(|mapping| mapping.last() < iova);
        if mappings.get(at).is_some_and(|next| next.iova <= last) {
            return Err(io::Error::from_raw_os_error(libc::EEXIST));
        }
        if mappings.len() == self.0.max_mappings {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        mappings.insert(
            at,
            Mapping {
                iova,
                len: len as u64,
                host,
                writable,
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
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        mappings.drain(start..end);
        // A step locks its model first and the mappings second.
        drop(mappings);
        for function in self.functions() {
            function.unmapped(self, &(iova..last.saturating_add(1)));
        }
        Ok(())
    }

    fn functions(&self) -> impl Iterator<Item = Arc<Shared>> {
        let functions = self.0.functions.lock();
        let functions = functions.unwrap_or_else(PoisonError::into_inner).clone();
        functions.into_iter().filter_map(|known| known.upgrade())
    }

    /// Whether a mapping leads to any of these addresses of the host.
    pub fn reaches(&self, host: Range<usize>) -> bool {
        self.mappings().iter().any(|mapping| {
            let start = mapping.host.addr().get();
            start < host.end && host.start < start + mapping.len as usize
        })
    }

    /// The size of all mappings together.
    pub fn mapped_bytes(&self) -> u64 {
        self.mappings().iter().map(|mapping| mapping.len).sum()
    }

    pub(crate) fn is(&self, other: &Iommu) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn enrol(&self, function: Weak<Shared>) {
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
        .ok_or_else(|| io::Error::from_raw_os_error(libc::EINVAL))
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

/// An address that DMA could not reach.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Unmapped {
    #[error("address {0:#x} is not mapped")]
    Absent(u64),
    #[error("address {0:#x} is not mapped for writing")]
    ReadOnly(u64),
    #[error("address {0:#x} is not mapped for the Data-Direct function")]
    AbsentDirect(u64),
    #[error("the Data-Direct function has no bus mastering or no address space")]
    NoDirect,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
}

/// Access to mapped memory. It borrows from the read lock, so nothing is unmapped under it.
#[derive(Clone, Copy)]
pub(crate) struct Dma<'a>(pub &'a Mappings, pub Option<&'a Direct<'a>>);

/// Which function of a card carries an access.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Path {
    Own,
    Direct,
}

/// What a Data-Direct function with bus mastering reaches, and how many bytes it has carried.
pub(crate) struct Direct<'a> {
    mappings: &'a Mappings,
    pub read: Cell<u64>,
    pub written: Cell<u64>,
}

impl<'a> Direct<'a> {
    pub fn new(mappings: &'a Mappings) -> Direct<'a> {
        Direct {
            mappings,
            read: Cell::new(0),
            written: Cell::new(0),
        }
    }
}

impl Dma<'_> {
    /// Reaches nothing.
    pub const NONE: Dma<'static> = Dma(&Mappings::new(), None);

    /// Does `work` on the Data-Direct function's addresses.
    #[inline(never)]
    fn direct(
        &self,
        work: impl FnOnce(Dma) -> Result<(), Unmapped>,
    ) -> Result<&Direct<'_>, Unmapped> {
        let direct = self.1.ok_or(Unmapped::NoDirect)?;
        work(Dma(direct.mappings, None)).map_err(|error| match error {
            Unmapped::Absent(iova) => Unmapped::AbsentDirect(iova),
            other => other,
        })?;
        Ok(direct)
    }

    pub fn check_on(&self, path: Path, iova: u64, len: usize, write: bool) -> Result<(), Unmapped> {
        let check = |dma: Dma| match write {
            true => dma.check_writable(iova, len),
            false => dma.check(iova, len),
        };
        match path {
            Path::Own => check(*self),
            Path::Direct => self.direct(check).map(drop),
        }
    }

    #[inline]
    pub fn read_on(&self, path: Path, iova: u64, data: &mut [u8]) -> Result<(), Unmapped> {
        if path == Path::Own {
            return self.read(iova, data);
        }
        let count = &self.direct(|dma| dma.read(iova, data))?.read;
        count.set(count.get() + data.len() as u64);
        Ok(())
    }

    #[inline]
    pub fn write_on(&self, path: Path, iova: u64, data: &[u8]) -> Result<(), Unmapped> {
        if path == Path::Own {
            return self.write(iova, data);
        }
        let count = &self.direct(|dma| dma.write(iova, data))?.written;
        count.set(count.get() + data.len() as u64);
        Ok(())
    }

    /// The host address of `iova`, and how many bytes its mapping has from there.
    #[inline]
    fn find(&self, iova: u64, access: Access) -> Result<(*mut u8, usize), Unmapped> {
        let after = self.0.partition_point(|mapping| mapping.iova <= iova);
        let mapping = self
            .0
            .get(after.wrapping_sub(1))
            .ok_or(Unmapped::Absent(iova))?;
        let offset = iova - mapping.iova;
        if offset >= mapping.len {
            return Err(Unmapped::Absent(iova));
        }
        if access == Access::Write && !mapping.writable {
            return Err(Unmapped::ReadOnly(iova));
        }
        Ok((
            mapping.host.as_ptr().wrapping_add(offset as usize),
            (mapping.len - offset) as usize,
        ))
    }

    /// Calls `visit` with the host address, offset and length of each mapped piece in turn.
    #[inline]
    fn pieces(
        &self,
        iova: u64,
        len: usize,
        access: Access,
        mut visit: impl FnMut(*mut u8, usize, usize),
    ) -> Result<(), Unmapped> {
        let mut done = 0;
        while done < len {
            let next = iova
                .checked_add(done as u64)
                .ok_or(Unmapped::Absent(iova))?;
            let (host, room) = self.find(next, access)?;
            let piece = room.min(len - done);
            visit(host, done, piece);
            done += piece;
        }
        Ok(())
    }

    pub fn host(&self, iova: u64) -> Option<NonNull<u8>> {
        NonNull::new(self.find(iova, Access::Read).ok()?.0)
    }

    pub fn check(&self, iova: u64, len: usize) -> Result<(), Unmapped> {
        self.pieces(iova, len, Access::Read, |_, _, _| ())
    }

    pub fn check_writable(&self, iova: u64, len: usize) -> Result<(), Unmapped> {
        self.pieces(iova, len, Access::Write, |_, _, _| ())
    }

    #[inline]
    pub fn read(&self, iova: u64, data: &mut [u8]) -> Result<(), Unmapped> {
        self.pieces(iova, data.len(), Access::Read, |host, at, len| {
            // SAFETY: the piece lies inside a mapping, which `Iommu::map`'s caller keeps valid
            // while we hold the read lock, and inside `data`, which is the model's own memory.
            unsafe { ptr::copy_nonoverlapping(host, data.as_mut_ptr().add(at), len) }
        })
    }

    #[inline]
    pub fn write(&self, iova: u64, data: &[u8]) -> Result<(), Unmapped> {
        self.pieces(iova, data.len(), Access::Write, |host, at, len| {
            // SAFETY: as in `read`.
            unsafe { ptr::copy_nonoverlapping(data.as_ptr().add(at), host, len) }
        })
    }

    #[inline]
    fn word(&self, iova: u64, access: Access) -> Result<&AtomicU32, Unmapped> {
        let (host, _) = self.find(iova & !3, access)?;
        // SAFETY: mappings are whole pages on both sides, so the word is aligned and inside one.
        // It stays valid while we hold the read lock, which outlives `self`.
        Ok(unsafe { AtomicU32::from_ptr(host.cast()) })
    }

    /// Reads an aligned big-endian word that another thread publishes, before what it covers.
    #[inline]
    pub fn acquire(&self, iova: u64) -> Result<u32, Unmapped> {
        Ok(u32::from_be(
            self.word(iova, Access::Read)?.load(Ordering::Acquire),
        ))
    }

    /// Writes an aligned entry. Its last word, which hands it over, is released last.
    #[inline]
    pub fn publish<const N: usize>(&self, iova: u64, entry: &[u8; N]) -> Result<(), Unmapped> {
        self.write(iova, &entry[..N - 4])?;
        self.word(iova + N as u64 - 4, Access::Write)?
            .store(u32::from_ne_bytes(array(entry, N - 4)), Ordering::Release);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[repr(align(4096))]
    struct Page([u8; PAGE as usize]);

    #[test]
    fn a_read_only_mapping_refuses_every_kind_of_write() {
        let mut page = Page([7; PAGE as usize]);
        let iommu = Iommu::unlimited();
        // SAFETY: the page outlives the address space, and no reference to it is held.
        unsafe { iommu.map_read_only(0, NonNull::from(&mut page).cast(), 4096) }.unwrap();
        let mappings = iommu.mappings();
        let dma = Dma(&mappings, None);
        assert_eq!(dma.acquire(0).unwrap(), 0x0707_0707);
        assert!(matches!(dma.write(0, &[1]), Err(Unmapped::ReadOnly(0))));
        assert!(dma.publish(0, &[1; 64]).is_err());
        assert_eq!(page.0, [7; PAGE as usize]);
    }
}
