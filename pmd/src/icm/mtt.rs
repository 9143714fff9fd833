//! The table of page addresses, and the three ways into it.

use std::sync::Arc;

use super::layout::{MTT_PRESENT, PAGE, WRITE_MTT, WriteMttIn};
use super::table::Icm;
use super::{Allocator, Command, Hca, TableId};
use crate::bus::{Window, barrier};
use crate::error::{Resource, Result};
use crate::layout::{Layout, Value};
use crate::mem::{Dma, DmaRegion};
use crate::object::{CommandInterface, Dependencies};
use crate::reg::{self, Chunk, FillStats, Method, MttWriter, PageList};

const ENTRY: usize = 8;

/// Where the table lies.
pub(crate) enum Storage {
    /// In ICM. Its entries, as that table counts them, are segments.
    Host(TableId),
    /// In the card's memory, mapped through a BAR.
    Card(Window),
    /// In the card's memory, out of sight.
    Hidden,
}

/// Stores into ICM. A chunk never crosses a page of the table, so the first is trimmed.
struct HostSink<'a> {
    icm: &'a Icm,
    address: u64,
}

fn room_in_page(address: u64) -> usize {
    (PAGE - address as usize % PAGE) / ENTRY
}

impl MttWriter for HostSink<'_> {
    fn max_chunk_len(&self, first: usize) -> usize {
        room_in_page(self.address + (first * ENTRY) as u64)
    }

    fn write(&mut self, chunk: Chunk) -> Result<()> {
        let slots = self
            .icm
            .words(self.address + (chunk.first * ENTRY) as u64, chunk.len);
        chunk.store(slots, |slot, page| {
            slot.write(0, &(page | MTT_PRESENT).to_be_bytes())
        });
        Ok(())
    }
}

/// Stores through the BAR, in one run.
struct CardSink<'a> {
    window: &'a Window,
    index: usize,
}

impl MttWriter for CardSink<'_> {
    fn max_chunk_len(&self, _: usize) -> usize {
        usize::MAX
    }

    fn write(&mut self, chunk: Chunk) -> Result<()> {
        let first = self.index + chunk.first;
        chunk.for_each(|nth, page| self.window.store(first + nth, (page | MTT_PRESENT).to_be()));
        Ok(())
    }
}

/// Sends WRITE_MTT, with as many entries as fit a mailbox behind its header.
struct CommandSink<'a> {
    hca: &'a Hca,
    address: u64,
}

impl MttWriter for CommandSink<'_> {
    fn max_chunk_len(&self, _: usize) -> usize {
        (PAGE - WriteMttIn::SIZE) / ENTRY
    }

    fn write(&mut self, chunk: Chunk) -> Result<()> {
        let address = self.address + (chunk.first * ENTRY) as u64;
        let (mut bytes, count) = (
            WriteMttIn { address }.to_bytes(),
            chunk.len.next_multiple_of(2),
        );
        chunk.append_to(&mut bytes, MTT_PRESENT);
        self.hca
            .run(&Command::new(WRITE_MTT).modifier(count as u32).bytes(bytes))
    }
}

pub(crate) struct MttTable {
    hca: Arc<Hca>,
    storage: Storage,
    segments: Allocator,
    /// The address by which commands name the table's first entry.
    base: u64,
}

/// Entries that the card can see.
pub(crate) struct Entries {
    /// As commands name the first.
    pub address: u64,
    pub fill_stats: FillStats,
    /// Keeps them, for the object that will use them.
    pub dependencies: Dependencies,
}

impl MttTable {
    /// The unit of allocation, in bytes: Linux's default, which is also a cache line.
    pub const SEGMENT: usize = 64;

    /// A table of which the driver may use these segments.
    pub fn new(
        hca: &Arc<Hca>,
        storage: Storage,
        segments: std::ops::Range<usize>,
        base: u64,
    ) -> MttTable {
        MttTable {
            hca: hca.clone(),
            storage,
            segments: Allocator::new(segments),
            base,
        }
    }

    pub fn is_mapped(&self) -> bool {
        !matches!(self.storage, Storage::Hidden)
    }

    /// Describes a queue's memory in 4 KiB pages, and returns the address of the first entry.
    pub fn write_ring_mtts(&self, memory: Arc<Dma>) -> Result<(u64, Dependencies)> {
        let dma_region = DmaRegion::whole(memory);
        let entries = self.write(&PageList::new(&dma_region, Some(PAGE))?, Method::Direct)?;
        Ok((
            entries.address,
            entries.dependencies.with_memory(dma_region),
        ))
    }

    pub fn write(&self, pages: &PageList, method: Method) -> Result<Entries> {
        let count = (pages.count() * ENTRY).div_ceil(Self::SEGMENT);
        let block = self.segments.take(count).ok_or_else(|| {
            self.hca.function.exhausted(Resource::Translations, format!(
                "the translation table has no room for {} pages; deregister memory, or use larger pages",
                pages.count()
            ))
        })?;
        let offset = block.start * Self::SEGMENT;
        let address = self.base + offset as u64;
        let lease = match self.storage {
            Storage::Host(table) => Some(self.hca.lease(table, block.start..block.start + count)?),
            _ => None,
        };
        let fill_stats = match (&self.storage, method) {
            (Storage::Host(TableId(table)), Method::Direct) => self.hca.with_icm(|icm| {
                let address = table.base + offset as u64;
                reg::write_mtts(pages, &mut HostSink { icm, address })
            }),
            (Storage::Card(window), Method::Direct) => {
                let index = offset / ENTRY;
                reg::write_mtts(pages, &mut CardSink { window, index })
            }
            _ => reg::write_mtts(
                pages,
                &mut CommandSink {
                    hca: &self.hca,
                    address,
                },
            ),
        }?;
        // The entries must be visible before the command that tells the card of them.
        barrier::to_bar();
        Ok(Entries {
            address,
            fill_stats,
            dependencies: Dependencies::default()
                .with_object(lease)
                .with_memory(block),
        })
    }
}

#[cfg(all(test, feature = "model"))]
mod tests {
    use mlx_pmd_model::{Model, Profile};

    use super::*;
    use crate::mem::{Domain, Memory, MemoryConfig};

    /// The buddy allocator never starts a long region in mid-page, but the sink allows for it.
    #[test]
    fn from_any_start_chunks_stay_within_a_table_page_and_carry_every_page() {
        struct Recorder(u64, Vec<(usize, usize)>, Vec<u64>);
        impl MttWriter for Recorder {
            fn max_chunk_len(&self, first: usize) -> usize {
                room_in_page(self.0 + (first * ENTRY) as u64)
            }

            fn write(&mut self, chunk: Chunk) -> Result<()> {
                self.1.push((chunk.first, chunk.len));
                chunk.for_each(|_, page| self.2.push(page));
                Ok(())
            }
        }
        let domain = Domain::default();
        let _device = domain.attach_model(&Model::builder(Profile::Arbel).build());
        let config = MemoryConfig {
            len: 1025 * PAGE,
            pieces: vec![3 * PAGE, 600 * PAGE],
            ..MemoryConfig::default()
        };
        let memory = Memory::with_config(&domain, &config).unwrap();
        let extents = memory.dma_region().extents();
        let all: Vec<_> = extents
            .flat_map(|piece| (piece.iova.0..).step_by(PAGE).take(piece.len / PAGE))
            .collect();
        for (start, chunks) in [
            (0, [(0, 512), (512, 512), (1024, 1)]),
            (8, [(0, 504), (504, 512), (1016, 9)]),
            (511, [(0, 1), (1, 512), (513, 512)]),
        ] {
            let mut writer = Recorder(start * ENTRY as u64, Vec::new(), Vec::new());
            reg::write_mtts(
                &PageList::new(memory.dma_region(), None).unwrap(),
                &mut writer,
            )
            .unwrap();
            assert_eq!((&writer.1[..], &writer.2), (&chunks[..], &all));
        }
    }
}
