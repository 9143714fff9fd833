//! The host memory that a driver gives to firmware: the firmware area, auxiliary pages and ICM.
//!
//! The commands that map and unmap this memory must come in a fixed order, which is checked here.

use std::collections::BTreeMap;
use std::ops::Range;

use super::PAGE;
use super::command::{Command, CommandResult, Status, ensure, opcodes, violation};
use super::mtt::TableMemory;
use crate::iommu::dma::Dma;
use crate::layout::be64;
use crate::range::range_at;

opcodes! {
    MAP_FA = 0xfff,
    UNMAP_FA = 0xffe,
    SET_ICM_SIZE = 0xffd,
    MAP_ICM_AUX = 0xffc,
    UNMAP_ICM_AUX = 0xffb,
    MAP_ICM = 0xffa,
    UNMAP_ICM = 0xff9,
    RUN_FW = 0xff6,
}

/// The size of an entry in a mapping command: an ICM address, then a bus address with its size.
const ENTRY: usize = 16;
/// The model asks for one auxiliary page for this much ICM. The ratio is its own choice.
const ICM_PER_AUX_PAGE: u64 = 256 << 20;

/// Disjoint address ranges, by their start. Each has a length and the address that it maps to.
#[derive(Default)]
struct Extents {
    map: BTreeMap<u64, (u64, u64)>,
    bytes: u64,
}

impl Extents {
    fn insert(&mut self, start: u64, len: u64, target: u64) {
        self.map.insert(start, (len, target));
        self.bytes += len;
    }

    /// Returns the start, length and target of the last extent that overlaps `range`.
    fn find(&self, range: &Range<u64>) -> Option<(u64, u64, u64)> {
        let (&start, &(len, target)) = self.map.range(..range.end).next_back()?;
        (start + len > range.start && !range.is_empty()).then_some((start, len, target))
    }

    /// Removes `range`, and returns the ranges that the removed parts mapped to.
    fn remove(&mut self, range: &Range<u64>) -> Vec<Range<u64>> {
        let mut removed = Vec::new();
        while let Some((start, len, target)) = self.find(range) {
            self.map.remove(&start);
            self.bytes -= len;
            let (from, to) = (range.start.max(start), range.end.min(start + len));
            if start < from {
                self.insert(start, from - start, target);
            }
            if to < start + len {
                self.insert(to, start + len - to, target + (to - start));
            }
            removed.push(range_at(target + (from - start), to - from));
        }
        removed
    }
}

/// The memory that firmware has been given, and the mapping of ICM onto it.
pub struct Icm {
    firmware_size: u64,
    max_size: u64,
    running: bool,
    /// The size that SET_ICM_SIZE gave, rounded up to whole pages.
    size: Option<u64>,
    /// The bus addresses of the firmware area. The next two are those of auxiliary pages and ICM.
    firmware: Extents,
    aux: Extents,
    backing: Extents,
    /// Maps ICM addresses to bus addresses.
    mapped: Extents,
}

impl Icm {
    /// Starts empty, for firmware that needs `firmware_pages` and can address `max_size` bytes of
    /// ICM.
    pub fn new(firmware_pages: u64, max_size: u64) -> Icm {
        Icm {
            firmware_size: firmware_pages * PAGE,
            max_size,
            running: false,
            size: None,
            firmware: Extents::default(),
            aux: Extents::default(),
            backing: Extents::default(),
            mapped: Extents::default(),
        }
    }

    /// Executes a command that concerns this memory. Returns `None` for any other command.
    ///
    /// `open` says whether INIT_HCA is in force. `icm_user` names an object that still needs a
    /// range of ICM.
    pub fn execute(
        &mut self,
        dma: Dma,
        command: &Command,
        open: bool,
        icm_user: impl Fn(&Range<u64>) -> Option<String>,
    ) -> Option<CommandResult<u64>> {
        let done = match command.opcode {
            MAP_FA => self.map_firmware(dma, command),
            RUN_FW => self.run_firmware(),
            SET_ICM_SIZE => return Some(self.set_size(command.in_param)),
            MAP_ICM_AUX => self.map_aux(dma, command),
            MAP_ICM => self.map(dma, command),
            UNMAP_ICM => self.unmap(command, icm_user),
            UNMAP_ICM_AUX => self.unmap_aux(open),
            UNMAP_FA => self.unmap_firmware(),
            _ => return None,
        };
        Some(done.map(|()| 0))
    }

    /// Parses the entries of a mapping command into ICM addresses and ranges of bus addresses.
    fn entries(&self, dma: Dma, command: &Command) -> CommandResult<Vec<(u64, Range<u64>)>> {
        ensure!(command.in_mod != 0, BadParameter, "no pages were given");
        let input = command.input(dma, command.in_mod as usize * ENTRY)?;
        let mut seen = Extents::default();
        let mut entries = Vec::new();
        for entry in input.chunks(ENTRY) {
            let word = be64(entry, 8);
            let (bus, log) = (word & !(PAGE - 1), word % PAGE);
            ensure!(log < 32, BadParameter, "{word:#x} has no valid page size");
            let len = PAGE << log;
            ensure!(
                bus.is_multiple_of(len) && bus.checked_add(len).is_some(),
                BadParameter,
                "page {bus:#x} is not aligned to its size of {len}"
            );
            match command.opcode {
                // Linux maps a process's doorbell records into ICM for reading only.
                MAP_ICM => dma.check(bus, len as usize)?,
                _ => dma.check_writable(bus, len as usize)?,
            }
            let range = range_at(bus, len);
            ensure!(
                self.dma_user(&range).is_none() && seen.find(&range).is_none(),
                BadParameter,
                "page {bus:#x} was given to firmware twice"
            );
            seen.insert(bus, len, bus);
            entries.push((be64(entry, 0), range));
        }
        Ok(entries)
    }

    fn map_firmware(&mut self, dma: Dma, command: &Command) -> CommandResult {
        ensure!(!self.running, BadSystemState, "firmware already runs");
        for (_, bus) in self.entries(dma, command)? {
            self.firmware.insert(bus.start, bus.end - bus.start, 0);
        }
        Ok(())
    }

    fn run_firmware(&mut self) -> CommandResult {
        ensure!(!self.running, BadSystemState, "firmware already runs");
        let (given, needed) = (self.firmware.bytes / PAGE, self.firmware_size / PAGE);
        ensure!(
            given >= needed,
            BadSystemState,
            "firmware has {given} of its {needed} pages"
        );
        self.running = true;
        Ok(())
    }

    fn unmap_firmware(&mut self) -> CommandResult {
        ensure!(
            self.aux.bytes == 0,
            BadSystemState,
            "auxiliary pages are still mapped"
        );
        *self = Icm::new(self.firmware_size / PAGE, self.max_size);
        Ok(())
    }

    fn set_size(&mut self, size: u64) -> CommandResult<u64> {
        ensure!(self.running, BadSystemState, "RUN_FW must come first");
        ensure!(
            self.aux.bytes == 0,
            BadSystemState,
            "auxiliary pages are already mapped"
        );
        ensure!(
            (1..=self.max_size).contains(&size),
            LimitExceeded,
            "{size} bytes of ICM were asked for; the card has {}",
            self.max_size
        );
        self.size = Some(size.next_multiple_of(PAGE));
        Ok(aux_pages(size))
    }

    fn map_aux(&mut self, dma: Dma, command: &Command) -> CommandResult {
        ensure!(
            self.size.is_some(),
            BadSystemState,
            "SET_ICM_SIZE must come first"
        );
        for (_, bus) in self.entries(dma, command)? {
            self.aux.insert(bus.start, bus.end - bus.start, 0);
        }
        Ok(())
    }

    fn unmap_aux(&mut self, open: bool) -> CommandResult {
        ensure!(!open, BadSystemState, "CLOSE_HCA must come first");
        ensure!(
            self.mapped.bytes == 0,
            BadSystemState,
            "{} bytes of ICM are still mapped",
            self.mapped.bytes
        );
        self.aux = Extents::default();
        Ok(())
    }

    fn map(&mut self, dma: Dma, command: &Command) -> CommandResult {
        let size = self.size()?;
        let entries = self.entries(dma, command)?;
        let mut seen = Extents::default();
        for (start, bus) in &entries {
            let len = bus.end - bus.start;
            let range = range_at(*start, len);
            ensure!(
                start.is_multiple_of(PAGE) && range.end <= size,
                BadParameter,
                "{range:x?} is not whole pages within the {size:#x} bytes of ICM"
            );
            ensure!(
                self.mapped.find(&range).is_none() && seen.find(&range).is_none(),
                BadParameter,
                "ICM at {start:#x} is already mapped"
            );
            seen.insert(*start, len, 0);
        }
        for (start, bus) in entries {
            self.mapped.insert(start, bus.end - bus.start, bus.start);
            self.backing.insert(bus.start, bus.end - bus.start, 0);
        }
        Ok(())
    }

    /// Executes UNMAP_ICM. The range may have holes, because Linux unmaps 256 KiB even of a smaller
    /// table.
    fn unmap(
        &mut self,
        command: &Command,
        icm_user: impl Fn(&Range<u64>) -> Option<String>,
    ) -> CommandResult {
        self.size()?;
        let range = range_at(command.in_param, u64::from(command.in_mod) * PAGE);
        ensure!(
            range.start.is_multiple_of(PAGE) && !range.is_empty(),
            BadParameter,
            "{range:x?} is not whole pages"
        );
        if let Some(icm_user) = icm_user(&range) {
            let text = format!("ICM at {:#x} is still needed by {icm_user}", range.start);
            return Err(violation(Status::ResourceBusy, text));
        }
        for bus in self.mapped.remove(&range) {
            self.backing.remove(&bus);
        }
        Ok(())
    }

    /// Whether RUN_FW is in force.
    pub fn is_running(&self) -> bool {
        self.running
    }

    /// Returns the size of ICM, or fails the command if ICM is not ready for use.
    pub fn size(&self) -> CommandResult<u64> {
        let ready = |&size: &u64| self.aux.bytes / PAGE >= aux_pages(size);
        self.size.filter(ready).ok_or_else(|| {
            violation(
                Status::BadSystemState,
                "SET_ICM_SIZE and all of MAP_ICM_AUX must come first",
            )
        })
    }

    /// Fails a command unless `range`, which holds `what`, is mapped.
    pub fn require(&self, range: &Range<u64>, what: &str) -> CommandResult {
        self.pieces(range, |_, _| Ok(()))
            .map_err(|text| violation(Status::BadResource, format_args!("{what}: {text}")))
    }

    /// Calls `visit` for each contiguous piece of an ICM range, with its bus address and its
    /// position within the range.
    fn pieces(
        &self,
        range: &Range<u64>,
        mut visit: impl FnMut(u64, Range<usize>) -> Result<(), String>,
    ) -> Result<(), String> {
        let mut at = range.start;
        while at < range.end {
            let found = self.mapped.find(&range_at(at, 1));
            let (start, len, bus) = found.ok_or_else(|| format!("ICM at {at:#x} is not mapped"))?;
            let end = range.end.min(start + len);
            let piece = (at - range.start) as usize..(end - range.start) as usize;
            visit(bus + (at - start), piece)?;
            at = end;
        }
        Ok(())
    }

    /// Names the area that uses any of these bus addresses.
    pub fn dma_user(&self, range: &Range<u64>) -> Option<String> {
        self.areas()
            .into_iter()
            .find(|(area, _)| area.find(range).is_some())
            .map(|(_, name)| name.to_owned())
    }

    pub fn leftovers(&self) -> Vec<String> {
        self.areas()
            .into_iter()
            .filter(|(area, _)| area.bytes != 0)
            .map(|(area, name)| format!("{} pages of {name}", area.bytes / PAGE))
            .collect()
    }

    fn areas(&self) -> [(&Extents, &'static str); 3] {
        [
            (&self.firmware, "the firmware area"),
            (&self.aux, "auxiliary ICM"),
            (&self.backing, "ICM"),
        ]
    }

    /// Returns how many pages MAP_FA and MAP_ICM_AUX have mapped.
    pub fn firmware_pages(&self) -> u64 {
        (self.firmware.bytes + self.aux.bytes) / PAGE
    }

    /// Returns how many bytes MAP_ICM has mapped.
    pub fn mapped_bytes(&self) -> u64 {
        self.mapped.bytes
    }
}

fn aux_pages(size: u64) -> u64 {
    1 + size.div_ceil(ICM_PER_AUX_PAGE)
}

impl TableMemory for Icm {
    fn read(&self, dma: Dma, address: u64, data: &mut [u8]) -> Result<(), String> {
        self.pieces(&range_at(address, data.len() as u64), |bus, piece| {
            dma.read(bus, &mut data[piece]).map_err(|e| e.to_string())
        })
    }

    fn write(&self, dma: Dma, address: u64, data: &[u8]) -> Result<(), String> {
        let range = range_at(address, data.len() as u64);
        self.pieces(&range, |_, _| Ok(()))?;
        self.pieces(&range, |bus, piece| {
            dma.write(bus, &data[piece]).map_err(|e| e.to_string())
        })
    }
}
