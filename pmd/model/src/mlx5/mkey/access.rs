//! What a key allows, and where it leads.

use std::ops::Range;

use super::{Keys, Layer, Mkey, READ, REMOTE_SHIFT, RESERVED_KEY, WRITE};
use crate::iommu::dma::{Dma, Path, Unmapped};
use crate::key_info::Pieces;
use crate::range::range_at;

pub const ONLY_BY_CROSSING: &str = "is for Data-Direct, and takes a KSM key under a crossing key";

/// On whose behalf memory is reached.
#[derive(Clone, Copy)]
pub struct Domain {
    pub pd: u32,
    pub reserved_key: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Denied {
    #[error("key {key:#x} {why} ({len} bytes at {address:#x})")]
    Key {
        key: u32,
        address: u64,
        len: usize,
        why: &'static str,
    },
    #[error(transparent)]
    Unmapped(#[from] Unmapped),
}

/// Where an RDMA write or read leads.
pub enum Remote {
    Icm(u64),
    Host(Pieces),
}

/// One access through one key.
#[derive(Clone, Copy)]
pub struct Access {
    pub key: u32,
    pub address: u64,
    pub len: usize,
    pub right: u64,
}

impl Access {
    pub fn denied(self, why: &'static str) -> Denied {
        let Access {
            key, address, len, ..
        } = self;
        Denied::Key {
            key,
            address,
            len,
            why,
        }
    }
}

/// Takes a bus address, and the bytes of an access that lie there.
pub type Visit<'a> = dyn FnMut(Path, u64, Range<usize>) -> Result<(), Unmapped> + 'a;

impl Mkey {
    /// Calls `visit` for each piece that is contiguous on the bus. The key must lead to memory.
    #[inline]
    pub(super) fn pieces(
        &self,
        access: Access,
        mut visit: impl FnMut(u64, Range<usize>) -> Result<(), Unmapped>,
    ) -> Result<(), Denied> {
        let Access {
            address,
            len,
            right,
            ..
        } = access;
        let Some(table) = self.paging else {
            return Ok(visit(address, 0..len)?);
        };
        let page_mask = (1 << table.log_page) - 1;
        let right = (right | right >> REMOTE_SHIFT) & (READ | WRITE);
        let mut done = 0;
        while done < len {
            let offset = address - table.base + done as u64;
            let entry = self.entries.get((offset >> table.log_page) as usize);
            let Some(entry) = entry.filter(|&entry| entry & right != 0) else {
                return Err(access.denied("has a page without the right to this access"));
            };
            let piece = (len - done).min((page_mask - (offset & page_mask)) as usize + 1);
            visit(entry & !page_mask | offset & page_mask, done..done + piece)?;
            done += piece;
        }
        Ok(())
    }
}

impl Keys {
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

    #[inline]
    pub(super) fn valid(&self, key: u32) -> Option<&Mkey> {
        let mkey = self.0.get(key >> 8);
        mkey.filter(|mkey| mkey.variant == key & 0xff && !mkey.free)
    }

    /// The key of an access, if it allows it. It must be in `pd`, unless the access crosses.
    #[inline]
    pub(super) fn admit(&self, access: Access, pd: Option<u32>) -> Result<&Mkey, Denied> {
        let deny = |why| Err(access.denied(why));
        let Some(mkey) = self.valid(access.key) else {
            return deny("is not valid");
        };
        if pd.is_some_and(|pd| pd != mkey.pd) {
            return deny("belongs to another PD");
        }
        if mkey.rights & access.right == 0 {
            return deny("lacks the right to this access");
        }
        let bytes = range_at(access.address, access.len as u64);
        let bounds = mkey.bounds.as_ref();
        if bounds.is_some_and(|bounds| bytes.start < bounds.start || bytes.end > bounds.end) {
            return deny("does not cover the buffer");
        }
        Ok(mkey)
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
