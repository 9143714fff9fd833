//! Firmware pages: host memory in which firmware keeps object contexts and other state.
//!
//! Firmware asks for 4 KiB pages at start-up and by events, and returns them through MANAGE_PAGES.

use std::collections::{BTreeMap, BTreeSet};

use crate::bus::Iova;
use crate::error::{Error, Result};
use crate::mem::{Dma, Domain, HUGEPAGE};
use crate::mlx5::layout::PAGE;

const PAGES_PER_CHUNK: usize = HUGEPAGE / PAGE;

struct Chunk {
    _memory: Dma,
    given: usize,
}

/// Pages are cut from hugepage-sized chunks, and a chunk is freed with its last page.
#[derive(Default)]
pub(super) struct FirmwarePages {
    chunks: BTreeMap<Iova, Chunk>,
    free: BTreeSet<Iova>,
}

fn pages_of(chunk: Iova) -> impl Iterator<Item = Iova> {
    (0..PAGES_PER_CHUNK).map(move |page| chunk + page * PAGE)
}

fn chunk_of(page: Iova) -> Iova {
    Iova(page.0 - page.0 % HUGEPAGE as u64)
}

impl FirmwarePages {
    /// How many pages firmware has.
    pub fn given(&self) -> usize {
        self.chunks.len() * PAGES_PER_CHUNK - self.free.len()
    }

    /// Allocates `count` pages and records them as firmware's. After an error nothing has changed.
    pub fn allocate(&mut self, domain: &Domain, count: usize) -> Result<Vec<Iova>> {
        let missing = count
            .saturating_sub(self.free.len())
            .div_ceil(PAGES_PER_CHUNK);
        let added = (0..missing).rev().map(|still_to_allocate| {
            Dma::new(domain, HUGEPAGE).map_err(|mut error| {
                if let Error::MemoryLock { needed, .. } = &mut error {
                    *needed += (still_to_allocate * HUGEPAGE) as u64;
                }
                error
            })
        });
        for memory in added.collect::<Result<Vec<_>>>()? {
            self.free.extend(pages_of(memory.iova()));
            let start = memory.iova();
            let chunk = Chunk {
                _memory: memory,
                given: 0,
            };
            self.chunks.insert(start, chunk);
        }
        let pages: Vec<_> = (0..count).flat_map(|_| self.free.pop_first()).collect();
        for &page in &pages {
            self.chunks
                .entry(chunk_of(page))
                .and_modify(|chunk| chunk.given += 1);
        }
        Ok(pages)
    }

    /// Frees a page that firmware has returned. Returns `false` if firmware never had it.
    pub fn release(&mut self, page: Iova) -> bool {
        let start = chunk_of(page);
        let Some(chunk) = self.chunks.get_mut(&start) else {
            return false;
        };
        if !page.0.is_multiple_of(PAGE as u64) || !self.free.insert(page) {
            return false;
        }
        chunk.given -= 1;
        if chunk.given == 0 {
            self.chunks.remove(&start);
            for page in pages_of(start) {
                self.free.remove(&page);
            }
        }
        true
    }
}
