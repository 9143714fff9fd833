//! The memory of a queue: a list of pages.

use std::ops::Range;

use super::command::{Call, Outcome, ensure};
use crate::device::{overlap, span};
use crate::layout::be64;

/// Where the page list starts in every command that creates a queue.
const PAGE_LIST: usize = 0x110;

pub struct Ring {
    pages: Vec<u64>,
    log_page: u32,
    log_stride: u32,
    pub log_entries: u32,
}

impl Ring {
    /// Reads a command's page list. `log_page_4k` counts from 4 KiB, as queue contexts do.
    pub fn new(call: &Call, log_entries: u32, log_stride: u32, log_page_4k: u32) -> Outcome<Ring> {
        let ring = Ring::part(call, 0, log_entries, log_stride, log_page_4k)?;
        ring.ends_list(call, 0).map(|()| ring)
    }

    /// Checks that the list has nothing after this ring, which starts at its page `first`.
    pub fn ends_list(&self, call: &Call, first: usize) -> Outcome {
        let (count, page) = (first + self.pages.len(), 1u64 << self.log_page);
        let surplus = call.input[PAGE_LIST + count * 8..]
            .iter()
            .any(|&byte| byte != 0);
        ensure!(
            !surplus,
            BadParameter,
            "the list is too long for {count} pages of {page} bytes; the page size counts from 4 KiB"
        );
        Ok(())
    }

    /// As `new`, for one of several rings in a list. It starts at page `first`.
    pub fn part(
        call: &Call,
        first: usize,
        log_entries: u32,
        log_stride: u32,
        log_page_4k: u32,
    ) -> Outcome<Ring> {
        let log_page = log_page_4k + 12;
        let (len, page) = (1u64 << (log_entries + log_stride), 1u64 << log_page);
        let count = len.div_ceil(page) as usize;
        let pages: Vec<u64> = call
            .list(PAGE_LIST + first * 8, count, 8)?
            .map(|entry| be64(entry, 0))
            .collect();
        for &address in &pages {
            ensure!(
                address.is_multiple_of(page),
                BadParameter,
                "page {address:#x} is not aligned to its size of {page} bytes"
            );
            call.dma.check(address, page.min(len) as usize)?;
        }
        Ok(Ring {
            pages,
            log_page,
            log_stride,
            log_entries,
        })
    }

    #[inline]
    pub fn entries(&self) -> u32 {
        1 << self.log_entries
    }

    pub fn stride(&self) -> usize {
        1 << self.log_stride
    }

    /// The address of the entry that a free-running counter points at.
    #[inline]
    pub fn entry(&self, counter: u32) -> u64 {
        let offset = u64::from(counter & (self.entries() - 1)) << self.log_stride;
        self.pages[(offset >> self.log_page) as usize] + (offset & ((1 << self.log_page) - 1))
    }

    /// How often a counter has gone round.
    #[inline]
    pub fn lap(&self, counter: u32) -> u32 {
        counter >> self.log_entries
    }

    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        let used = 1 << self.log_page.min(self.log_entries + self.log_stride);
        self.pages
            .iter()
            .any(|&page| overlap(&span(page, used), range))
    }
}

/// The two words in which a driver publishes a queue's counters.
#[derive(Clone, Copy)]
pub struct Record(pub u64);

impl Record {
    pub fn new(call: &Call, address: u64) -> Outcome<Record> {
        ensure!(
            address.is_multiple_of(4),
            BadParameter,
            "doorbell record {address:#x} is not aligned"
        );
        call.dma.check(address, 8)?;
        Ok(Record(address))
    }

    pub fn overlaps(self, range: &Range<u64>) -> bool {
        overlap(&span(self.0, 8), range)
    }
}
