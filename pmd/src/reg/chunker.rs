//! Streaming page addresses to a sink, in chunks of the size that it asks for.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::PageList;
use super::pages::Run;
use crate::error::Result;

/// One way into a card's translation table.
pub(crate) trait Sink {
    /// The most entries, at least one, of the chunk that starts at the region's entry `first`.
    fn room(&self, first: usize) -> usize;

    fn write(&mut self, chunk: Chunk) -> Result<()>;
}

/// Some of a region's page addresses. They are produced straight into their destination.
pub(crate) struct Chunk<'a> {
    /// The number of its first entry in the region.
    pub first: usize,
    pub len: usize,
    page_size: u64,
    current: &'a mut Run,
    later: &'a mut dyn Iterator<Item = Run>,
}

impl Chunk<'_> {
    /// Calls `visit` with positions in the chunk, and the address at the first of them.
    #[inline(always)]
    fn runs(self, mut visit: impl FnMut(Range<usize>, u64)) {
        let mut done = 0;
        while done < self.len {
            if self.current.count == 0 {
                *self.current = self.later.next().expect("the runs have every page");
            }
            let count = self.current.count.min(self.len - done);
            visit(done..done + count, self.current.first);
            self.current.first += count as u64 * self.page_size;
            self.current.count -= count;
            done += count;
        }
    }

    /// Puts each address into its slot.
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

    /// Appends big-endian entries to a command, padded with a zero one to an even number.
    pub fn append_to(self, command: &mut Vec<u8>, flags: u64) {
        let end = command.len() + 8 * self.len.next_multiple_of(2);
        command.reserve(end - command.len());
        self.for_each(|_, address| command.extend((address | flags).to_be_bytes()));
        command.resize(end, 0);
    }
}

/// What filling a table took.
#[derive(Clone, Copy)]
pub(crate) struct Filled {
    pub chunks: usize,
    pub time: Duration,
}

pub(crate) fn stream(pages: &PageList, sink: &mut impl Sink) -> Result<Filled> {
    let (start, count) = (Instant::now(), pages.count());
    let (mut current, mut later) = (Run::default(), pages.runs());
    let (mut first, mut chunks) = (0, 0);
    while first < count {
        let len = sink.room(first).min(count - first);
        sink.write(Chunk {
            first,
            len,
            page_size: pages.page_size() as u64,
            current: &mut current,
            later: &mut later,
        })?;
        (first, chunks) = (first + len, chunks + 1);
    }
    let time = start.elapsed();
    Ok(Filled { chunks, time })
}
