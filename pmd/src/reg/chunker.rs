//! Feeds a region's page addresses to an [`MttWriter`], in chunks of the size that it asks for.
//!
//! A large region has millions of pages. Their addresses are computed straight into the
//! destination, and never collected in a list first.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::PageList;
use super::pages::PageRun;
use crate::error::Result;

/// One way to write entries of a card's MTT: by stores, by commands or by UMR.
pub(crate) trait MttWriter {
    /// How many entries, at least one, fit the chunk that starts at the region's entry `first`.
    fn max_chunk_len(&self, first: usize) -> usize;

    fn write(&mut self, chunk: Chunk) -> Result<()>;
}

/// Consecutive page addresses of a region.
pub(crate) struct Chunk<'a> {
    /// The index of its first entry within the region.
    pub first: usize,
    pub len: usize,
    page_size: u64,
    current_run: &'a mut PageRun,
    later_runs: &'a mut dyn Iterator<Item = PageRun>,
}

impl Chunk<'_> {
    /// Calls `visit` for each run of contiguous pages, with its positions in the chunk and its
    /// first address.
    #[inline(always)]
    fn runs(self, mut visit: impl FnMut(Range<usize>, u64)) {
        let mut done = 0;
        while done < self.len {
            if self.current_run.count == 0 {
                *self.current_run = self.later_runs.next().expect("the runs have every page");
            }
            let count = self.current_run.count.min(self.len - done);
            visit(done..done + count, self.current_run.first);
            self.current_run.first += count as u64 * self.page_size;
            self.current_run.count -= count;
            done += count;
        }
    }

    /// Calls `put` with each address and the slot at the same position.
    #[inline(always)]
    pub fn store<S>(self, slots: &[S], put: impl Fn(&S, u64)) {
        let step = self.page_size;
        self.runs(|positions, mut address| {
            for slot in &slots[positions] {
                put(slot, address);
                address += step;
            }
        });
    }

    /// Calls `visit` with each position and its address.
    #[inline(always)]
    pub fn for_each(self, mut visit: impl FnMut(usize, u64)) {
        let step = self.page_size;
        self.runs(|positions, first| {
            for (nth, position) in (0..).zip(positions) {
                visit(position, first + nth * step);
            }
        });
    }

    /// Appends big-endian entries to a command. Firmware takes entries in pairs, so an odd number
    /// is padded with a zero entry.
    pub fn append_to(self, command: &mut Vec<u8>, flags: u64) {
        let end = command.len() + 8 * self.len.next_multiple_of(2);
        command.reserve(end - command.len());
        self.for_each(|_, address| command.extend((address | flags).to_be_bytes()));
        command.resize(end, 0);
    }
}

/// How many chunks writing a region's MTT entries took, and how long.
#[derive(Clone, Copy, Default)]
pub(crate) struct FillStats {
    pub chunks: usize,
    pub time: Duration,
}

/// Passes every page address of `pages` to `writer`, in order.
pub(crate) fn write_mtts(pages: &PageList, writer: &mut impl MttWriter) -> Result<FillStats> {
    let (start, count) = (Instant::now(), pages.count());
    let (mut current_run, mut later_runs) = (PageRun::default(), pages.runs());
    let (mut first, mut chunks) = (0, 0);
    while first < count {
        let len = writer.max_chunk_len(first).min(count - first);
        writer.write(Chunk {
            first,
            len,
            page_size: pages.page_size() as u64,
            current_run: &mut current_run,
            later_runs: &mut later_runs,
        })?;
        (first, chunks) = (first + len, chunks + 1);
    }
    let time = start.elapsed();
    Ok(FillStats { chunks, time })
}
