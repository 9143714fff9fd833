//! TODO

use std::ops::Range;

use super::access::{Access, Denied, Domain};
use super::key::{Layer, READ, REMOTE_SHIFT, RESERVED_KEY, WRITE};
use super::table::MkeyTable;
use crate::iommu::dma::{Dma, Path, Unmapped};
use crate::key_info::Pieces;
use crate::range::range_at;

/// Where an RDMA write or read leads.
pub enum Remote {
    Icm(u64),
    Host(Pieces),
}

impl MkeyTable {
    #[inline]
    pub fn read(
        &self,
        dma: Dma,
        domain: Domain,
        key: u32,
        address: u64,
        data: &mut [u8],
    ) -> Result<(), Denied> {
        self.walk(
            domain,
            key,
            address,
            data.len(),
            READ,
            |path, iova, piece| dma.read_on(path, iova, &mut data[piece]),
        )
    }

    #[inline]
    pub fn write(
        &self,
        dma: Dma,
        domain: Domain,
        key: u32,
        address: u64,
        data: &[u8],
    ) -> Result<(), Denied> {
        self.walk(
            domain,
            key,
            address,
            data.len(),
            WRITE,
            |path, iova, piece| dma.write_on(path, iova, &data[piece]),
        )
    }

    /// Checks an access, and calls `visit` for each piece that is contiguous on a bus.
    #[inline]
    fn walk(
        &self,
        domain: Domain,
        key: u32,
        address: u64,
        len: usize,
        right: u64,
        mut visit: impl FnMut(Path, u64, Range<usize>) -> Result<(), Unmapped>,
    ) -> Result<(), Denied> {
        if key == RESERVED_KEY && domain.reserved_key {
            return Ok(visit(Path::Own, address, 0..len)?);
        }
        let access = Access {
            key,
            address,
            len,
            right,
        };
        let mkey = self.admit(access, Some(domain.pd))?;
        match mkey.layer {
            Layer::Memory => mkey.pieces(access, |iova, piece| visit(Path::Own, iova, piece)),
            Layer::Icm { .. } => Err(access.denied("is for SW_ICM, and only a target of RDMA")),
            _ => self.descend(mkey, access, &mut visit),
        }
    }

    /// The target of a request that arrives at a queue pair in `pd`.
    pub fn locate_remote(
        &self,
        pd: u32,
        key: u32,
        address: u64,
        len: usize,
        write: bool,
    ) -> Result<Remote, Denied> {
        let access = Access {
            key,
            address,
            len,
            right: if write { WRITE } else { READ } << REMOTE_SHIFT,
        };
        match self.admit(access, Some(pd))?.layer {
            Layer::Icm { start } => Ok(Remote::Icm(start + address)),
            _ => self
                .translate_remote(key, range_at(address, len as u64), write)
                .map(Remote::Host),
        }
    }

    /// A peer is taken to be connected to a queue in the key's own PD.
    pub fn translate_remote(
        &self,
        key: u32,
        bytes: Range<u64>,
        write: bool,
    ) -> Result<Pieces, Denied> {
        let domain = Domain {
            pd: self.0.get(key >> 8).map_or(0, |mkey| mkey.pd),
            reserved_key: false,
        };
        let right = if write { WRITE } else { READ } << REMOTE_SHIFT;
        let len = (bytes.end - bytes.start) as usize;
        let mut pieces = Pieces::new();
        self.walk(domain, key, bytes.start, len, right, |path, iova, piece| {
            pieces.push((path, iova, piece));
            Ok(())
        })?;
        Ok(pieces)
    }
}
