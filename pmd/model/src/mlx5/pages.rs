//! The host pages that firmware borrows: at boot, before INIT_HCA and on request while it runs.

use std::collections::BTreeSet;
use std::ops::Range;

use super::command::{Command, CommandResult, ensure};
use super::eq::{self, EqTable};
use super::layout::{manage_pages_in, manage_pages_out, query_pages_out};
use crate::device::Host;
use crate::layout::be64;

const PAGE: u64 = 4096;
/// The most pages that one command returns. The limit makes a driver ask more than once.
const RETURNED_AT_ONCE: usize = 4096;

#[derive(Default)]
pub struct Pages {
    held: BTreeSet<u64>,
    boot_needed: u32,
    init_needed: u32,
    /// The open run-time request. A negative number offers pages back.
    request: i32,
    announced: bool,
}

impl Pages {
    pub fn set_needed(&mut self, boot: u32, init: u32) {
        (self.boot_needed, self.init_needed) = (boot, init);
    }

    pub fn has_boot_pages(&self) -> bool {
        self.boot_needed == 0
    }

    pub fn has_init_pages(&self) -> bool {
        self.has_boot_pages() && self.init_needed == 0
    }

    /// Whether other commands stall until the driver answers a request for pages.
    pub fn is_waiting_for_pages(&self) -> bool {
        self.announced && self.request > 0
    }

    pub fn withdraw_request(&mut self) {
        self.request = 0;
    }

    pub fn held(&self) -> u64 {
        self.held.len() as u64
    }

    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.held
            .range(range.start & !(PAGE - 1)..range.end)
            .next()
            .is_some()
    }

    /// Takes `count` pages from the driver.
    fn give(&mut self, cmd: &mut Command, count: u32) -> CommandResult {
        let needed = [
            self.boot_needed,
            self.init_needed,
            self.request.max(0) as u32,
        ];
        let wanted = needed.into_iter().find(|&needed| needed != 0).unwrap_or(0);
        // Linux 6.1 gives its start-up pages even to a function that wants none.
        ensure!(
            (wanted.min(1)..=wanted).contains(&count),
            BadParameter,
            "{count} pages were given, but firmware wants {wanted}"
        );
        let mut given = BTreeSet::new();
        for entry in cmd.list(manage_pages_in::SIZE, count as usize, 8)? {
            let page = be64(entry, 0);
            ensure!(
                page.is_multiple_of(PAGE),
                BadParameter,
                "page {page:#x} is not aligned to 4 KiB"
            );
            cmd.dma.check(page, PAGE as usize)?;
            ensure!(
                !self.held.contains(&page) && given.insert(page),
                BadParameter,
                "page {page:#x} was given twice"
            );
        }
        self.held.append(&mut given);
        if self.boot_needed != 0 {
            self.boot_needed -= count;
        } else if self.init_needed != 0 {
            self.init_needed -= count;
        } else {
            self.request -= count as i32;
        }
        Ok(())
    }

    /// Returns up to `count` pages to the driver.
    fn take(&mut self, cmd: &mut Command, count: u32, running: bool) -> CommandResult {
        ensure!(
            count as i32 >= 0,
            BadParameter,
            "{} pages were asked back; the count has no sign",
            count as i32
        );
        let spare = if running {
            self.request.min(0).unsigned_abs() as usize
        } else {
            RETURNED_AT_ONCE
        };
        let room = cmd.output_range(manage_pages_out::SIZE, count as usize * 8)?;
        let mut returned = 0;
        for entry in room.chunks_exact_mut(8).take(spare) {
            let Some(page) = self.held.pop_last() else {
                break;
            };
            entry.copy_from_slice(&page.to_be_bytes());
            returned += 1;
        }
        if running {
            self.request += returned;
        }
        manage_pages_out::output_num_entries.set(cmd.output, returned as u32);
        Ok(())
    }

    /// Executes QUERY_PAGES.
    pub fn query(&self, cmd: &mut Command) -> CommandResult {
        ensure!(
            cmd.op_mod != 0,
            BadParameter,
            "op_mod must say boot, init or regular pages"
        );
        ensure!(
            cmd.op_mod == 1 || self.has_boot_pages(),
            BadSystemState,
            "firmware lacks its boot pages"
        );
        let count =
            [self.boot_needed, self.init_needed, self.request as u32][cmd.op_mod as usize - 1];
        query_pages_out::num_pages.set(cmd.output, count);
        Ok(())
    }

    /// Executes MANAGE_PAGES.
    pub fn manage(&mut self, cmd: &mut Command, running: bool) -> CommandResult {
        let count = manage_pages_in::input_num_entries.get(cmd.input);
        match cmd.op_mod {
            1 => self.give(cmd, count),
            2 => self.take(cmd, count, running),
            // The driver reports that it cannot allocate the pages, and firmware does without them.
            _ => {
                ensure!(
                    self.request > 0,
                    BadSystemState,
                    "no request for pages waits for an answer"
                );
                self.withdraw_request();
                Ok(())
            }
        }
    }

    /// Starts an injected page request, and posts its event as soon as an EQ subscribes to it.
    pub fn announce_request(&mut self, host: &mut Host, eqs: &mut EqTable, running: bool) -> bool {
        if running && let Some(count) = host.faults.page_request.take() {
            self.request = count.max(-(self.held.len() as i32));
            self.announced = false;
        }
        if self.request == 0 || self.announced {
            return false;
        }
        self.announced = eqs.post_async(
            host,
            eq::Event::PageRequest {
                count: self.request,
            },
        );
        self.announced
    }
}
