//! The memory translation table (MTT), which holds the page addresses of keys and rings.
//!
//! The model keeps no copy of it. Each translation reads what the driver has written.

use std::ops::Range;

use crate::iommu::dma::Dma;
use crate::layout::be64;

pub const ENTRY: u64 = 8;
const PRESENT: u64 = 1;
/// How many entries one read of table memory fetches.
const BATCH: u64 = 512;

/// The memory that holds a card's tables: ICM, or the card's own DDR.
pub trait TableMemory {
    fn read(&self, dma: Dma, address: u64, data: &mut [u8]) -> Result<(), String>;
    fn write(&self, dma: Dma, address: u64, data: &[u8]) -> Result<(), String>;
}

/// A view of the MTT, valid for one command or one access.
#[derive(Clone, Copy)]
pub struct Mtt<'a> {
    pub store: &'a dyn TableMemory,
    pub dma: Dma<'a>,
    /// Its address in table memory.
    pub base: u64,
    /// How many bytes at its start are reserved for firmware.
    pub reserved: u64,
    /// Its size in bytes.
    pub size: u64,
}

impl Mtt<'_> {
    /// Returns the addresses of `count` entries from byte `offset` on, if a driver may use them.
    pub fn locate(&self, offset: u64, count: u64) -> Result<Range<u64>, String> {
        let end = offset.saturating_add(count.saturating_mul(ENTRY));
        if !offset.is_multiple_of(ENTRY) {
            Err(format!("MTT offset {offset:#x} is inside an entry"))
        } else if offset < self.reserved {
            Err(format!("MTT offset {offset:#x} is reserved for firmware"))
        } else if end > self.size {
            Err(format!(
                "{count} entries from offset {offset:#x} leave the MTT"
            ))
        } else {
            Ok(self.base + offset..self.base + end)
        }
    }

    /// Calls `visit` with the bus address and length of each page's part of `bytes`, which are
    /// offsets from the start of the first page. The entries start at byte `offset` of the table.
    pub fn walk(
        &self,
        offset: u64,
        log_page: u32,
        bytes: Range<u64>,
        mut visit: impl FnMut(u64, u64),
    ) -> Result<(), String> {
        if bytes.is_empty() {
            return Ok(());
        }
        let size = 1 << log_page;
        let (mut index, end) = (bytes.start >> log_page, bytes.end.div_ceil(size));
        let first = self.locate(offset, end)?.start;
        let mut buffer = [0; (BATCH * ENTRY) as usize];
        let mut at = bytes.start;
        while index < end {
            let batch = &mut buffer[..((end - index).min(BATCH) * ENTRY) as usize];
            self.store.read(self.dma, first + index * ENTRY, batch)?;
            for entry in batch.chunks_exact(ENTRY as usize) {
                let entry = be64(entry, 0);
                if entry & (size - 1) != PRESENT {
                    let fault = match entry & PRESENT {
                        0 => "is not present",
                        _ => "is not aligned to the page size",
                    };
                    return Err(format!("MTT entry {index} ({entry:#x}) {fault}"));
                }
                let within = at & (size - 1);
                let len = (size - within).min(bytes.end - at);
                visit(entry - PRESENT + within, len);
                at += len;
                index += 1;
            }
        }
        Ok(())
    }

    /// Checks that every entry for `bytes` is valid and points to mapped memory, and returns those
    /// bus addresses.
    pub fn bus_ranges(
        &self,
        offset: u64,
        log_page: u32,
        bytes: Range<u64>,
    ) -> Result<BusRanges, String> {
        let mut runs: Vec<Range<u64>> = Vec::new();
        self.walk(offset, log_page, bytes, |bus, len| match runs.last_mut() {
            Some(last) if last.end == bus => last.end = bus.saturating_add(len),
            _ => runs.push(bus..bus.saturating_add(len)),
        })?;
        let fragments = runs.len() as u64;
        runs.sort_unstable_by_key(|run| run.start);
        runs.dedup_by(|next, last| {
            let joins = next.start <= last.end;
            if joins {
                last.end = last.end.max(next.end);
            }
            joins
        });
        runs.shrink_to_fit();
        for run in &runs {
            let mapped = self.dma.check(run.start, (run.end - run.start) as usize);
            mapped.map_err(|error| format!("an MTT entry leads nowhere: {error}"))?;
        }
        Ok(BusRanges { runs, fragments })
    }
}

/// The bus addresses that a key or ring pointed to when the card took it over, sorted and disjoint.
///
/// They serve only to detect memory that is unmapped too early. Translation never uses them.
#[derive(Default)]
pub struct BusRanges {
    runs: Vec<Range<u64>>,
    /// How many contiguous runs the entries formed, before sorting.
    pub fragments: u64,
}

impl BusRanges {
    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        let at = self.runs.partition_point(|run| run.end <= range.start);
        self.runs.get(at).is_some_and(|run| run.start < range.end)
    }
}
