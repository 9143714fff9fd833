//! The memory translation table (MTT), and the three ways to write its entries: by stores to ICM,
//! by stores through a BAR, and by WRITE_MTT.

use std::sync::Arc;

use super::layout::{MTT_PRESENT, MTT_SEGMENT, PAGE, WRITE_MTT, WriteMttIn};
use super::table::Icm;
use super::{Allocator, Command, Hca, IcmTable};
use crate::bus::{BarMemory, barrier};
use crate::error::{Resource, Result};
use crate::layout::{Layout, Value};
use crate::mem::DmaRegion;
use crate::object::{CommandInterface, Dependencies};
use crate::reg::{self, Chunk, FillStats, Method, MttWriter, PageList};

const ENTRY: usize = 8;

/// Where the MTT is stored.
pub(crate) enum MttStorage {
    /// In ICM. One entry of that ICM table is a whole segment.
    Icm(IcmTable),
    /// In the card's memory, mapped through a BAR.
    Bar(BarMemory),
    /// In the card's memory, which no BAR exposes. Only WRITE_MTT reaches it.
    Hidden,
}

/// Stores into ICM. A chunk never crosses a page of the table, so the first may be shorter.
struct IcmWriter<'a> {
    icm: &'a Icm,
    address: u64,
}

fn entries_left_in_page(address: u64) -> usize {
    (PAGE - address as usize % PAGE) / ENTRY
}

impl MttWriter for IcmWriter<'_> {
    fn max_chunk_len(&self, first: usize) -> usize {
        entries_left_in_page(self.address + (first * ENTRY) as u64)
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

/// Stores through the BAR, all as one chunk.
struct BarWriter<'a> {
    bar_memory: &'a BarMemory,
    index: usize,
}

impl MttWriter for BarWriter<'_> {
    fn max_chunk_len(&self, _: usize) -> usize {
        usize::MAX
    }

    fn write(&mut self, chunk: Chunk) -> Result<()> {
        let first = self.index + chunk.first;
        chunk.for_each(|nth, page| {
            self.bar_memory
                .store(first + nth, (page | MTT_PRESENT).to_be())
        });
        Ok(())
    }
}

/// Sends WRITE_MTT, with as many entries as fit a mailbox behind its header.
struct CommandWriter<'a> {
    hca: &'a Hca,
    address: u64,
}

impl MttWriter for CommandWriter<'_> {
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
    storage: MttStorage,
    segments: Allocator,
    /// The address by which commands name the table's first entry.
    base: u64,
}

/// MTT entries that have been written.
pub(crate) struct MttRange {
    /// The address by which contexts and commands refer to the first entry.
    pub address: u64,
    pub fill_stats: FillStats,
    /// Keeps the entries allocated. The object that uses them has to take this over.
    pub dependencies: Dependencies,
}

impl MttTable {
    /// `segments` are those that firmware has not reserved.
    pub fn new(
        hca: &Arc<Hca>,
        storage: MttStorage,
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
        !matches!(self.storage, MttStorage::Hidden)
    }

    /// Writes MTT entries for a queue's ring, in 4 KiB pages. Returns the first entry's address,
    /// and what the queue must keep alive.
    pub fn write_ring_mtts(&self, dma_region: DmaRegion) -> Result<(u64, Dependencies)> {
        let entries = self.write(&PageList::new(&dma_region, Some(PAGE))?, Method::Direct)?;
        Ok((
            entries.address,
            entries.dependencies.with_memory(dma_region),
        ))
    }

    /// Allocates entries for `pages`, and fills them.
    pub fn write(&self, pages: &PageList, method: Method) -> Result<MttRange> {
        let count = (pages.count() * ENTRY).div_ceil(MTT_SEGMENT);
        let block = self.segments.take(count).ok_or_else(|| {
            self.hca.function.exhausted(Resource::Translations, format!(
                "the translation table has no room for {} pages; deregister memory, or use larger pages",
                pages.count()
            ))
        })?;
        let offset = block.start * MTT_SEGMENT;
        let address = self.base + offset as u64;
        let mapped = match self.storage {
            MttStorage::Icm(table) => Some(
                self.hca
                    .map_entries(table, block.start..block.start + count)?,
            ),
            _ => None,
        };
        let fill_stats = match (&self.storage, method) {
            (MttStorage::Icm(IcmTable(table)), Method::Direct) => self.hca.with_icm(|icm| {
                let address = table.base + offset as u64;
                reg::write_mtts(pages, &mut IcmWriter { icm, address })
            }),
            (MttStorage::Bar(bar_memory), Method::Direct) => {
                let index = offset / ENTRY;
                reg::write_mtts(pages, &mut BarWriter { bar_memory, index })
            }
            _ => reg::write_mtts(
                pages,
                &mut CommandWriter {
                    hca: &self.hca,
                    address,
                },
            ),
        }?;
        // The entries must be visible before the command that tells the card of them.
        barrier::to_bar();
        Ok(MttRange {
            address,
            fill_stats,
            dependencies: Dependencies::default()
                .with_object(mapped)
                .with_memory(block),
        })
    }
}

#[cfg(all(test, feature = "model"))]
mod tests {
    use mlx_pmd_model::{Model, Profile};

    use super::*;
    use crate::mem::{Domain, Memory, MemoryConfig};

    /// The buddy allocator never starts a long region in the middle of a page, but the writer
    /// allows for it.
    #[test]
    fn from_any_start_chunks_stay_within_a_table_page_and_carry_every_page() {
        struct Recorder(u64, Vec<(usize, usize)>, Vec<u64>);
        impl MttWriter for Recorder {
            fn max_chunk_len(&self, first: usize) -> usize {
                entries_left_in_page(self.0 + (first * ENTRY) as u64)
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
