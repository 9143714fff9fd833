//! TODO

#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::VecDeque;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::layout::array;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mapping {
    pub(super) iova: u64,
    pub(super) len: u64,
    pub(super) host: NonNull<u8>,
    pub(super) writable: bool,
}

// SAFETY: the caller of `Iommu::map` lends the memory to whichever thread steps a model.
unsafe impl Send for Mapping {}
// SAFETY: as above; a shared `Mapping` is only numbers.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(super) fn last(&self) -> u64 {
        self.iova + (self.len - 1)
    }
}

/// Sorted and disjoint. Hosts hand out addresses from one end, which is where a deque is cheap.
pub(crate) type Mappings = VecDeque<Mapping>;

/// An address that DMA could not reach.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum DmaError {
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
pub(crate) struct Dma<'a>(pub &'a Mappings, pub Option<&'a DirectDma<'a>>);

/// Which function of a card carries an access.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DmaPath {
    Own,
    Direct,
}

/// What a Data-Direct function with bus mastering reaches, and how many bytes it has carried.
pub(crate) struct DirectDma<'a> {
    mappings: &'a Mappings,
    pub read: Cell<u64>,
    pub written: Cell<u64>,
}

impl<'a> DirectDma<'a> {
    pub fn new(mappings: &'a Mappings) -> DirectDma<'a> {
        DirectDma {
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
        work: impl FnOnce(Dma) -> Result<(), DmaError>,
    ) -> Result<&DirectDma<'_>, DmaError> {
        let direct = self.1.ok_or(DmaError::NoDirect)?;
        work(Dma(direct.mappings, None)).map_err(|error| match error {
            DmaError::Absent(iova) => DmaError::AbsentDirect(iova),
            other => other,
        })?;
        Ok(direct)
    }

    pub fn check_on(
        &self,
        path: DmaPath,
        iova: u64,
        len: usize,
        write: bool,
    ) -> Result<(), DmaError> {
        let check = |dma: Dma| match write {
            true => dma.check_writable(iova, len),
            false => dma.check(iova, len),
        };
        match path {
            DmaPath::Own => check(*self),
            DmaPath::Direct => self.direct(check).map(drop),
        }
    }

    #[inline]
    pub fn read_on(&self, path: DmaPath, iova: u64, data: &mut [u8]) -> Result<(), DmaError> {
        if path == DmaPath::Own {
            return self.read(iova, data);
        }
        let count = &self.direct(|dma| dma.read(iova, data))?.read;
        count.set(count.get() + data.len() as u64);
        Ok(())
    }

    #[inline]
    pub fn write_on(&self, path: DmaPath, iova: u64, data: &[u8]) -> Result<(), DmaError> {
        if path == DmaPath::Own {
            return self.write(iova, data);
        }
        let count = &self.direct(|dma| dma.write(iova, data))?.written;
        count.set(count.get() + data.len() as u64);
        Ok(())
    }

    /// The host address of `iova`, and how many bytes its mapping has from there.
    #[inline]
    fn find(&self, iova: u64, access: Access) -> Result<(*mut u8, usize), DmaError> {
        let after = self.0.partition_point(|mapping| mapping.iova <= iova);
        let mapping = self
            .0
            .get(after.wrapping_sub(1))
            .ok_or(DmaError::Absent(iova))?;
        let offset = iova - mapping.iova;
        if offset >= mapping.len {
            return Err(DmaError::Absent(iova));
        }
        if access == Access::Write && !mapping.writable {
            return Err(DmaError::ReadOnly(iova));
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
    ) -> Result<(), DmaError> {
        let mut done = 0;
        while done < len {
            let next = iova
                .checked_add(done as u64)
                .ok_or(DmaError::Absent(iova))?;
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

    pub fn check(&self, iova: u64, len: usize) -> Result<(), DmaError> {
        self.pieces(iova, len, Access::Read, |_, _, _| ())
    }

    pub fn check_writable(&self, iova: u64, len: usize) -> Result<(), DmaError> {
        self.pieces(iova, len, Access::Write, |_, _, _| ())
    }

    #[inline]
    pub fn read(&self, iova: u64, data: &mut [u8]) -> Result<(), DmaError> {
        self.pieces(iova, data.len(), Access::Read, |host, at, len| {
            // SAFETY: the piece lies inside a mapping, which `Iommu::map`'s caller keeps valid
            // while we hold the read lock, and inside `data`, which is the model's own memory.
            unsafe { ptr::copy_nonoverlapping(host, data.as_mut_ptr().add(at), len) }
        })
    }

    #[inline]
    pub fn write(&self, iova: u64, data: &[u8]) -> Result<(), DmaError> {
        self.pieces(iova, data.len(), Access::Write, |host, at, len| {
            // SAFETY: as in `read`.
            unsafe { ptr::copy_nonoverlapping(data.as_ptr().add(at), host, len) }
        })
    }

    #[inline]
    fn word(&self, iova: u64, access: Access) -> Result<&AtomicU32, DmaError> {
        let (host, _) = self.find(iova & !3, access)?;
        // SAFETY: mappings are whole pages on both sides, so the word is aligned and inside one.
        // It stays valid while we hold the read lock, which outlives `self`.
        Ok(unsafe { AtomicU32::from_ptr(host.cast()) })
    }

    /// Reads an aligned big-endian word that another thread publishes, before what it covers.
    #[inline]
    pub fn load_acquire(&self, iova: u64) -> Result<u32, DmaError> {
        Ok(u32::from_be(
            self.word(iova, Access::Read)?.load(Ordering::Acquire),
        ))
    }

    /// Writes an aligned entry. Its last word, which hands it over, is released last.
    #[inline]
    pub fn publish<const N: usize>(&self, iova: u64, entry: &[u8; N]) -> Result<(), DmaError> {
        self.write(iova, &entry[..N - 4])?;
        self.word(iova + N as u64 - 4, Access::Write)?
            .store(u32::from_ne_bytes(array(entry, N - 4)), Ordering::Release);
        Ok(())
    }
}
