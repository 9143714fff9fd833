//! Reads, writes and remote accesses through an mkey of any kind. This is what the data path calls.

use std::ops::Range;

use super::access::{Access, AccessError, KeyScope};
use super::key::{Backing, RESERVED_LKEY, Rights};
use super::table::MkeyTable;
use crate::iommu::dma::{Dma, DmaError, DmaPath};
use crate::key_info::BusSegments;
use crate::range::range_at;

/// The target of an RDMA WRITE or READ: an address in ICM, or pieces of host memory.
pub enum Remote {
    Icm(u64),
    Host(BusSegments),
}

impl MkeyTable {
    #[inline]
    pub fn read(
        &self,
        dma: Dma,
        key_scope: KeyScope,
        key: u32,
        address: u64,
        data: &mut [u8],
    ) -> Result<(), AccessError> {
        self.walk(
            key_scope,
            key,
            address,
            data.len(),
            Rights::LOCAL_READ,
            |path, iova, piece| dma.read_on(path, iova, &mut data[piece]),
        )
    }

    #[inline]
    pub fn write(
        &self,
        dma: Dma,
        key_scope: KeyScope,
        key: u32,
        address: u64,
        data: &[u8],
    ) -> Result<(), AccessError> {
        self.walk(
            key_scope,
            key,
            address,
            data.len(),
            Rights::LOCAL_WRITE,
            |path, iova, piece| dma.write_on(path, iova, &data[piece]),
        )
    }

    /// Calls `visit` with the bus address and the length of each piece of an access that has
    /// succeeded. Pieces that go through the Data-Direct function are left out, because it has a
    /// link of its own.
    pub fn pieces_on_bus(
        &self,
        key_scope: KeyScope,
        access: Access,
        mut visit: impl FnMut(u64, usize),
    ) {
        let Access {
            key,
            address,
            len,
            right,
        } = access;
        let walked = self.walk(key_scope, key, address, len, right, |path, iova, piece| {
            if path == DmaPath::Own {
                visit(iova, piece.len());
            }
            Ok(())
        });
        debug_assert!(walked.is_ok());
    }

    /// Checks an access, and calls `visit` for each piece that is contiguous on a bus.
    #[inline]
    fn walk(
        &self,
        key_scope: KeyScope,
        key: u32,
        address: u64,
        len: usize,
        right: Rights,
        mut visit: impl FnMut(DmaPath, u64, Range<usize>) -> Result<(), DmaError>,
    ) -> Result<(), AccessError> {
        if key == RESERVED_LKEY && key_scope.reserved_lkey {
            return Ok(visit(DmaPath::Own, address, 0..len)?);
        }
        let access = Access {
            key,
            address,
            len,
            right,
        };
        let mkey = self.check_access(access, Some(key_scope.pd))?;
        match mkey.backing {
            Backing::Memory => mkey.pieces(access, |iova, piece| visit(DmaPath::Own, iova, piece)),
            Backing::Icm { .. } => Err(access.denied("is for SW_ICM, and only a target of RDMA")),
            _ => self.translate_indirect(mkey, access, &mut visit),
        }
    }

    /// Translates the remote address of an RDMA operation that arrives at a QP in `pd`.
    pub fn locate_remote(
        &self,
        pd: u32,
        key: u32,
        address: u64,
        len: usize,
        write: bool,
    ) -> Result<Remote, AccessError> {
        let access = Access {
            key,
            address,
            len,
            right: Rights::remote(write),
        };
        match self.check_access(access, Some(pd))?.backing {
            Backing::Icm { start } => Ok(Remote::Icm(start + address)),
            _ => self
                .translate_remote(key, range_at(address, len as u64), write)
                .map(Remote::Host),
        }
    }

    /// Translates a remote peer's access. The peer is taken to be connected to a QP in the mkey's
    /// own PD.
    pub fn translate_remote(
        &self,
        key: u32,
        bytes: Range<u64>,
        write: bool,
    ) -> Result<BusSegments, AccessError> {
        let key_scope = KeyScope {
            pd: self.0.get(key >> 8).map_or(0, |mkey| mkey.pd),
            reserved_lkey: false,
        };
        let right = Rights::remote(write);
        let len = (bytes.end - bytes.start) as usize;
        let mut pieces = BusSegments::new();
        self.walk(
            key_scope,
            key,
            bytes.start,
            len,
            right,
            |path, iova, piece| {
                pieces.push((path, iova, piece));
                Ok(())
            },
        )?;
        Ok(pieces)
    }
}
