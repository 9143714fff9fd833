//! Memory that an application owns, and can register with a card.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::backing::{Backing, HeapBytes};
use super::pages::host_page;
use super::{Dma, DmaRegion, Domain, LARGEST_PAGE};
use crate::error::{Error, Refused, Result};
use crate::setters::setters;

/// The shape of a [`Memory`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryConfig {
    /// How many bytes it has: up to 1 TiB.
    pub len: usize,
    /// How far its first byte lies past an aligned address: up to 1 GiB.
    pub offset: usize,
    /// Maps it in pieces of these sizes, repeated, which lie scattered in the cards' address
    /// space. Each is a multiple of the page size, and there are at most 65,535 in all. By default
    /// it is one piece, which takes the fewest translations.
    pub pieces: Vec<usize>,
    /// The NUMA node to take it from. By default, that of the domain's first card.
    pub numa_node: Option<u32>,
}

setters! {
    MemoryConfig {
        with_len(len: usize);
        with_offset(offset: usize);
        with_pieces(pieces: impl Into<Vec<usize>>);
        with_numa_node(numa_node: impl Into<Option<u32>>);
    }
}

impl MemoryConfig {
    /// The default `dma_entry_limit` of VFIO's type1 driver.
    const MAX_PIECES: usize = 65_535;

    fn validate(&self) -> Result<()> {
        Error::check_range("the length of the memory", self.len, 0..=1 << 40)?;
        Error::check_range("the offset of the memory", self.offset, 0..=1 << 30)?;
        Domain::check_node(self.numa_node)?;
        Error::check_range(
            "the number of pieces",
            self.pieces.len(),
            0..=Self::MAX_PIECES,
        )?;
        let page = host_page();
        if let Some(size) = (self.pieces.iter()).find(|&&size| size == 0 || size % page != 0) {
            return Err(Error::invalid(format!(
                "a piece of memory must be a positive multiple of {page} bytes, not {size}"
            )));
        }
        let sizes = self.pieces.iter().cycle().take(Self::MAX_PIECES);
        let max_len = sizes.fold(0, |sum: usize, &size| sum.saturating_add(size));
        if !self.pieces.is_empty() && max_len < self.offset + self.len {
            let limit = Self::MAX_PIECES;
            return Err(Error::invalid(format!(
                "memory can be in at most {limit} pieces"
            )));
        }
        Ok(())
    }
}

/// Owned bytes that are mapped into a [`Domain`]. It acts as a byte slice.
///
/// A card uses them only once they are [registered](crate::Card::register) with it. Mapping pins
/// the pages and is slow, so keep the memory and register it as often as needed.
pub struct Memory(pub(super) DmaRegion);

impl Memory {
    /// `len` zeroed bytes.
    ///
    /// # Errors
    ///
    /// Those of [`with_config`](Memory::with_config).
    pub fn new(domain: &Domain, len: usize) -> Result<Memory> {
        let default = MemoryConfig::default();
        Memory::with_config(domain, &MemoryConfig { len, ..default })
    }

    /// Zeroed bytes of any alignment, contiguous or scattered for cards.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if `config` is out of range or the domain has no device yet,
    /// [`Error::MemoryLock`] past the limit on locked memory, or [`Error::System`] if the host
    /// cannot provide or map it.
    pub fn with_config(domain: &Domain, config: &MemoryConfig) -> Result<Memory> {
        config.validate()?;
        let size = (config.offset + config.len).max(1);
        let align = size.next_power_of_two().min(LARGEST_PAGE);
        let mut dma = Dma::allocate(&domain.on_node(config.numa_node), size, align)?;
        dma.map(&config.pieces)?;
        Ok(Memory(DmaRegion::new(
            Arc::new(dma),
            config.offset,
            config.len,
        )))
    }

    /// Maps bytes that the application already has, without a copy.
    ///
    /// The IOMMU maps whole pages, so the heap around these bytes is protected from the card only
    /// by the bounds of its key. Unlike other DMA memory, adopted bytes are inherited by `fork`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the domain has no device yet, [`Error::MemoryLock`] past the limit on
    /// locked memory, or [`Error::System`] if the bytes cannot be mapped. The [`Refused`] gives
    /// them back.
    pub fn adopt(domain: &Domain, bytes: Box<[u8]>) -> Result<Memory, Refused<Box<[u8]>>> {
        if bytes.is_empty() {
            return Memory::new(domain, 0).map_err(|error| Refused::new(error, bytes));
        }
        let (address, len) = (bytes.as_ptr().addr(), bytes.len());
        let mut dma = Dma::from_backing(domain, Backing::Heap(HeapBytes::new(bytes)));
        let mapped = dma.map(&[]);
        let memory = Memory(DmaRegion::new(Arc::new(dma), address % host_page(), len));
        match mapped {
            Ok(()) => Ok(memory),
            Err(error) => Err(Refused::new(error, memory.into_bytes())),
        }
    }

    /// Unmaps the memory. Bytes that were [adopted](Memory::adopt) come back as they are, and others
    /// as a copy.
    pub fn into_bytes(mut self) -> Box<[u8]> {
        let bytes = self.0.bytes();
        let Some(dma) =
            Arc::get_mut(&mut self.0.dma).filter(|dma| matches!(dma.backing(), Backing::Heap(_)))
        else {
            return self[..].into();
        };
        match dma.unmap_and_take() {
            Some(Backing::Heap(heap)) => heap.into_box(),
            // SAFETY: `unmap_and_take` has leaked the bytes, so they are still there.
            _ => unsafe { bytes.as_ref() }.into(),
        }
    }

    /// Whether it lies in hugepages.
    pub fn uses_hugepages(&self) -> bool {
        self.0.dma.is_huge()
    }

    pub(crate) fn dma_region(&self) -> &DmaRegion {
        &self.0
    }
}

impl Deref for Memory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and owned. While a card may write them, the memory is
        // inside a `Region`, which does not call this.
        unsafe { self.0.bytes().as_ref() }
    }
}

impl DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` makes the access exclusive.
        unsafe { self.0.bytes().as_mut() }
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Memory({} bytes)", self.0.len())
    }
}
