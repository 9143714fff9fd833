//! Packs rings, doorbell records and small pools into chunks of one hugepage each, so that a card
//! needs few IOTLB entries to reach them.
//!
//! ```text
//! chunk | command queue | EQ | CQ | records | RQ | CQ | SQ | pool | free ...... |  2 MiB, one mapping
//! ```
//!
//! A chunk belongs to one domain and one NUMA node, and lives as long as any of its pieces. A freed
//! piece stays mapped and is handed out again, so whoever owns a piece keeps or leaks it until the card
//! has confirmed that it is done. An mkey ends where its piece does, and so never covers a neighbour.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::dma::Dma;
use super::domain::Domain;
use super::pages::HUGEPAGE;
use super::rlimit::check_memory_limit;
use crate::error::{During, Result};
use crate::sync::lock;

struct Chunk {
    dma: Arc<Dma>,
    numa_node: Option<u32>,
    /// The offsets at which its pieces start, each with the offset of its end.
    used: Mutex<BTreeMap<usize, usize>>,
}

/// A part of a chunk, which is allocated until this is dropped.
pub(super) struct Piece {
    chunk: Arc<Chunk>,
    offset: usize,
}

impl Chunk {
    /// Takes the lowest free range that fits, and zeroes it.
    fn take(self: &Arc<Chunk>, len: usize, align: usize) -> Option<Piece> {
        let mut used = lock(&self.used);
        let mut offset = 0;
        for (&start, &end) in used.iter() {
            if offset + len <= start {
                break;
            }
            offset = end.next_multiple_of(align);
        }
        if offset + len > self.dma.len() {
            return None;
        }
        used.insert(offset, offset + len);
        // SAFETY: the range is inside the chunk, and no other piece has any of it. Its last owner
        // freed it only once no card would touch it.
        unsafe { self.dma.start().add(offset).write_bytes(0, len) };
        let chunk = self.clone();
        Some(Piece { chunk, offset })
    }
}

impl Piece {
    /// Allocates from 1 byte to a hugepage of zeroed memory, whose address and IOVA are multiples
    /// of `align`.
    pub fn allocate(domain: &Domain, len: usize, align: usize) -> Result<Piece> {
        assert!((1..=HUGEPAGE).contains(&len) && HUGEPAGE.is_multiple_of(align));
        // The queue or pool goes on to allocate on the heap, even if no new chunk is needed.
        check_memory_limit(0).during(format_args!("allocate {len} bytes of DMA memory"))?;
        let numa_node = domain.allocation_node()?;
        // Mapping and unmapping a chunk take the domain's lock, so that is held only for the list.
        let known = domain.address_space()?.chunks.clone();
        let piece = (known.iter())
            .filter_map(|chunk| chunk.upgrade()?.downcast::<Chunk>().ok())
            .filter(|chunk| chunk.numa_node == numa_node)
            .find_map(|chunk| chunk.take(len, align));
        if let Some(piece) = piece {
            return Ok(piece);
        }
        let chunk = Arc::new(Chunk {
            dma: Arc::new(Dma::for_packet_path(domain, HUGEPAGE)?),
            numa_node,
            used: Mutex::default(),
        });
        let piece = chunk.take(len, align).expect("a new chunk is empty");
        let chunks = &mut domain.address_space()?.chunks;
        chunks.retain(|chunk| chunk.strong_count() > 0);
        chunks.push(Arc::<Chunk>::downgrade(&chunk));
        Ok(piece)
    }

    /// The memory of its chunk, and where it starts in that.
    pub fn place(&self) -> (Arc<Dma>, usize) {
        (self.chunk.dma.clone(), self.offset)
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        // A forked child may drop a pool, and the lock may be held by a thread that the child lacks.
        if self.chunk.dma.domain().check_process().is_ok() {
            lock(&self.chunk.used).remove(&self.offset);
        }
    }
}
