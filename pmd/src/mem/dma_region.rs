//! A range of bytes within DMA memory. This is what gets registered with a card.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use super::arena::Piece;
use super::pages::{HUGEPAGE, host_page};
use super::{Dma, Domain, Extent, Hugepages};
use crate::bus::Iova;
use crate::error::Result;

/// Processors fetch cache lines in pairs, and some have lines of this size.
const CACHE_LINE_PAIR: usize = 128;

/// A shared reference that keeps the memory mapped. It gives no right to read or write the bytes.
#[derive(Clone)]
pub(crate) struct DmaRegion {
    pub(super) dma: Arc<Dma>,
    offset: usize,
    len: usize,
    _use_count: Option<Arc<()>>,
    /// Keeps the bytes allocated, if they lie in a chunk that others share.
    _piece: Option<Arc<Piece>>,
}

impl DmaRegion {
    /// Allocates `len` zeroed bytes with consecutive IOVAs, rounded up to whole pages. Up to 2 MiB come
    /// from the domain's arena, unless it uses no hugepages.
    ///
    /// The bytes may be handed out again as soon as the last clone is dropped. So each object through
    /// which a card reaches them needs a clone among its dependencies.
    pub fn allocate(domain: &Domain, len: usize) -> Result<DmaRegion> {
        DmaRegion::allocate_in_units(domain, len, host_page())
    }

    /// The same for memory that need not start a page, but shares its cache lines with nothing else.
    pub(super) fn allocate_cache_lines(domain: &Domain, len: usize) -> Result<DmaRegion> {
        DmaRegion::allocate_in_units(domain, len, CACHE_LINE_PAIR)
    }

    fn allocate_in_units(domain: &Domain, len: usize, unit: usize) -> Result<DmaRegion> {
        let len = len.max(1).next_multiple_of(unit);
        if len > HUGEPAGE || domain.hugepages == Hugepages::Never {
            let dma = Dma::for_packet_path(domain, len)?;
            return Ok(DmaRegion::new(Arc::new(dma), 0, len));
        }
        let piece = Piece::allocate(domain, len, unit)?;
        let (dma, offset) = piece.place();
        Ok(DmaRegion {
            _piece: Some(Arc::new(piece)),
            ..DmaRegion::new(dma, offset, len)
        })
    }

    pub fn new(dma: Arc<Dma>, offset: usize, len: usize) -> DmaRegion {
        assert!(offset + len <= dma.len());
        DmaRegion {
            dma,
            offset,
            len,
            _use_count: None,
            _piece: None,
        }
    }

    pub fn dma(&self) -> &Dma {
        &self.dma
    }

    /// Returns a clone, and a `Weak` whose strong count is the number of live copies of that clone.
    pub fn with_use_count(&self) -> (DmaRegion, Weak<()>) {
        let counter = Arc::new(());
        let use_count = Arc::downgrade(&counter);
        let _use_count = Some(counter);
        (
            DmaRegion {
                _use_count,
                ..self.clone()
            },
            use_count,
        )
    }

    pub fn bytes(&self) -> NonNull<[u8]> {
        // `add` would be undefined here, because the first page of adopted bytes starts outside
        // their allocation.
        let start = (self.dma.start()).map_addr(|page| page.saturating_add(self.offset));
        NonNull::slice_from_raw_parts(start, self.len)
    }

    /// The virtual address of the first byte. WQEs use the same address under an mkey.
    pub fn address(&self) -> u64 {
        self.bytes().addr().get() as u64
    }

    /// The IOVA of the first byte.
    pub fn iova(&self) -> Iova {
        let first = self.extents().next();
        first
            .expect("an empty region is never given to a card")
            .iova
    }

    /// The largest power of two that divides its address.
    pub fn alignment(&self) -> usize {
        1 << self.address().trailing_zeros()
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Its IOVA ranges, ordered by virtual address.
    pub fn extents(&self) -> impl Iterator<Item = Extent> + Clone + '_ {
        let with_offsets = self.dma.extents().iter().scan(0, |end, extent| {
            *end += extent.len;
            Some((*end - extent.len, extent))
        });
        with_offsets.filter_map(|(start, extent)| {
            let first = start.max(self.offset);
            let end = (start + extent.len).min(self.offset + self.len);
            (first < end).then(|| Extent {
                iova: extent.iova + (first - start),
                len: end - first,
            })
        })
    }

    /// The address of `len` bytes from `offset` on, if they are all inside.
    pub fn at(&self, offset: usize, len: usize) -> Option<*mut u8> {
        let inside = offset.checked_add(len).is_some_and(|end| end <= self.len);
        inside.then(|| self.bytes().cast::<u8>().as_ptr().wrapping_add(offset))
    }

    /// Copies out the bytes from `offset` on. It panics if they are not all inside.
    ///
    /// # Safety
    ///
    /// No other thread writes them meanwhile.
    #[inline]
    pub unsafe fn read(&self, offset: usize, bytes: &mut [u8]) {
        let source = self
            .at(offset, bytes.len())
            .expect("the caller checked the range");
        // SAFETY: `at` has checked the range, and the caller promises that no other thread writes
        // it.
        unsafe { source.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
    }
}
