//! The memory protection table (MPT): the memory keys that the driver has handed to the card.

use std::collections::BTreeMap;
use std::ops::Range;

use super::command::{Command, CommandResult, Status, ensure, not_modelled, violation};
use super::mtt::{BusRanges, ENTRY, Mtt};
use crate::iommu::dma::{Dma, DmaPath};
use crate::key_info::{BusSegments, KeyInfo};
use crate::layout::{Field, array, layout};
use crate::range::{overlap, range_at};

layout! {
    /// The fields of an MPT entry that both families have at the same offset.
    mpt[0x40] {
        status @ 0x00[31:28],
        remote_write @ 0x00[13],
        remote_read @ 0x00[12],
        local_write @ 0x00[11],
        local_read @ 0x00[10],
        physical @ 0x00[9],
        region @ 0x00[8],
        key @ 0x08[31:0],
        pd @ 0x0c[23:0],
        start @ 0x10[63:0],
        len @ 0x18[63:0],
        mtt_address @ 0x2c[63:0],
    };
}

/// The status with which a driver hands over a valid entry.
const STATUS_SW_OWNS: u32 = 0xf;

/// The kind of an access through a key. A local access carries the PD of its queue.
#[derive(Clone, Copy, Debug)]
pub enum Access {
    LocalRead { pd: u32 },
    LocalWrite { pd: u32 },
    RemoteRead,
    RemoteWrite,
}

impl Access {
    /// Returns the MPT bit that must be set for this access, and the PD that the key must be in.
    fn required_right(self) -> (Field, Option<u32>) {
        match self {
            Access::LocalRead { pd } => (mpt::local_read, Some(pd)),
            Access::LocalWrite { pd } => (mpt::local_write, Some(pd)),
            Access::RemoteRead => (mpt::remote_read, None),
            Access::RemoteWrite => (mpt::remote_write, None),
        }
    }
}

/// A key's page size and the position of its MTT entries. Each family encodes these differently.
#[derive(Clone, Copy)]
pub struct Paging {
    pub log_page: u32,
    /// The offset of the first entry from the start of the MTT, in bytes.
    pub table_offset: u64,
}

/// The position and size of the MPT, as given to INIT_HCA.
#[derive(Clone, Copy, Default)]
pub struct MptGeometry {
    pub base: u64,
    pub entry_size: u64,
    /// The number of entries, which is a power of two.
    pub count: u32,
    pub reserved: u32,
    /// Whether a key is its entry's `key` field rotated left by a byte. That holds on all but
    /// Tavor.
    pub rotated: bool,
}

/// One MPT entry that the card owns.
struct Mpt {
    entry: [u8; mpt::SIZE],
    /// The key as WQEs and remote peers give it.
    key: u32,
    bounds: Range<u64>,
    /// `None` for a physical key, whose addresses are not translated.
    paging: Option<Paging>,
    /// The addresses of its MTT entries in table memory.
    entries: Range<u64>,
    bus_ranges: BusRanges,
}

/// The MPT entries that the card owns, by index.
#[derive(Default)]
pub struct MptTable {
    geometry: MptGeometry,
    owned: BTreeMap<u32, Mpt>,
}

impl MptTable {
    pub fn new(geometry: MptGeometry) -> MptTable {
        MptTable {
            geometry,
            owned: BTreeMap::new(),
        }
    }

    /// Returns the addresses of an MPT entry in table memory.
    fn entry_range(&self, index: u32) -> Range<u64> {
        let size = self.geometry.entry_size;
        range_at(self.geometry.base + u64::from(index) * size, size)
    }

    /// Executes SW2HW_MPT. Unless the key is physical, `paging` decodes the family's own fields.
    pub fn enable(
        &mut self,
        mtt: Mtt,
        command: &Command,
        paging: impl FnOnce(&[u8]) -> CommandResult<Paging>,
    ) -> CommandResult {
        let (index, table) = (command.in_mod, self.geometry);
        ensure!(
            index < table.count,
            BadIndex,
            "the MPT has no entry {index}"
        );
        ensure!(
            index >= table.reserved,
            BadResource,
            "MPT entry {index} is reserved for firmware"
        );
        ensure!(
            !self.owned.contains_key(&index),
            BadResourceState,
            "the card already owns MPT entry {index}"
        );
        let entry: [u8; mpt::SIZE] = array(&command.input(mtt.dma, mpt::SIZE)?, 0);
        if !mpt::region.is_set(&entry) {
            return Err(not_modelled("memory windows"));
        }
        ensure!(
            mpt::status.get(&entry) == STATUS_SW_OWNS,
            BadParameter,
            "the entry's status is not 0xf"
        );
        let key = mpt::key.get(&entry);
        ensure!(
            key & (table.count - 1) == index,
            BadParameter,
            "key field {key:#x} does not select MPT entry {index}"
        );
        let (start, len) = (mpt::start.get64(&entry), mpt::len.get64(&entry));
        ensure!(
            start.checked_add(len).is_some(),
            BadParameter,
            "the key wraps around the address space"
        );
        let mut new = Mpt {
            entry,
            key: key.rotate_left(8 * u32::from(table.rotated)),
            bounds: range_at(start, len),
            paging: None,
            entries: 0..0,
            bus_ranges: BusRanges::default(),
        };
        if !mpt::physical.is_set(&entry) {
            new.load_mtt(mtt, paging(&entry)?)?;
        }
        let stored = mtt
            .store
            .write(mtt.dma, self.entry_range(index).start, &entry);
        stored.map_err(|text| violation(Status::BadResource, format!("its MPT entry: {text}")))?;
        self.owned.insert(index, new);
        Ok(())
    }

    /// Executes HW2SW_MPT. With opcode modifier 1 it writes no output mailbox.
    pub fn disable(&mut self, dma: Dma, command: &Command) -> CommandResult {
        let index = command.in_mod;
        let Some(key) = self.owned.get(&index) else {
            let text = format!("the card does not own MPT entry {index}");
            return Err(violation(Status::BadResourceState, text));
        };
        if command.op_mod & 1 == 0 {
            command.output(dma, &key.entry)?;
        }
        self.owned.remove(&index);
        Ok(())
    }

    /// Returns how many MTT entries the key at this index has, and how many contiguous runs of bus
    /// addresses they form.
    pub fn mtt_size(&self, index: u32) -> (u64, u64) {
        self.owned.get(&index).map_or((0, 0), |key| {
            let bytes = key.entries.end - key.entries.start;
            (bytes / ENTRY, key.bus_ranges.fragments)
        })
    }

    /// Returns the MPT index that a key selects.
    pub fn index(&self, key: u32) -> u32 {
        let field = key.rotate_right(8 * u32::from(self.geometry.rotated));
        field & self.geometry.count.wrapping_sub(1)
    }

    /// Checks an access. Then calls `visit` for each contiguous piece, with its bus address and its
    /// position within the access.
    pub fn translate(
        &self,
        mtt: Mtt,
        access: Access,
        key: u32,
        bytes: Range<u64>,
        mut visit: impl FnMut(u64, Range<usize>),
    ) -> Result<(), String> {
        let found = self.owned.get(&self.index(key));
        let Some(found) = found.filter(|found| found.key == key) else {
            return Err(format!("key {key:#x} is not valid"));
        };
        let (right, pd) = access.required_right();
        if pd.is_some_and(|pd| pd != mpt::pd.get(&found.entry)) {
            return Err(format!("key {key:#x} belongs to another PD"));
        }
        if !right.is_set(&found.entry) {
            return Err(format!("key {key:#x} lacks the right to this access"));
        }
        if bytes.start < found.bounds.start || bytes.end > found.bounds.end {
            return Err(format!("key {key:#x} does not cover {bytes:x?}"));
        }
        let Some(paging) = found.paging else {
            visit(bytes.start, 0..(bytes.end - bytes.start) as usize);
            return Ok(());
        };
        let mut done = 0;
        let bytes = found.within_pages(paging, &bytes);
        mtt.walk(paging.table_offset, paging.log_page, bytes, |bus, len| {
            visit(bus, done..done + len as usize);
            done += len as usize;
        })
        .map_err(|text| format!("key {key:#x}: {text}"))
    }

    /// Names a key whose MTT entries point into this range of bus addresses.
    pub fn dma_user(&self, range: &Range<u64>) -> Option<String> {
        let mut keys = self.owned.values();
        keys.find(|key| key.bus_ranges.overlaps(range))
            .map(Mpt::name)
    }

    /// Names a key whose MPT entry or MTT entries are in this range of table memory.
    pub fn icm_user(&self, range: &Range<u64>) -> Option<String> {
        self.owned
            .iter()
            .find(|&(&index, key)| {
                overlap(&key.entries, range) || overlap(&self.entry_range(index), range)
            })
            .map(|(_, key)| key.name())
    }

    pub fn leftovers(&self) -> Vec<String> {
        self.owned.values().map(Mpt::name).collect()
    }

    pub fn list(&self) -> Vec<KeyInfo> {
        let describe = |key: &Mpt| KeyInfo {
            key: key.key,
            start: key.bounds.start,
            len: key.bounds.end - key.bounds.start,
            page_size: key.paging.map_or(0, |paging| 1 << paging.log_page),
            local_write: mpt::local_write.is_set(&key.entry),
            remote_read: mpt::remote_read.is_set(&key.entry),
            remote_write: mpt::remote_write.is_set(&key.entry),
            table_offset: key.paging.map_or(0, |paging| paging.table_offset),
            ..KeyInfo::default()
        };
        self.owned.values().map(describe).collect()
    }

    /// Translates an access by a remote peer into pieces that are contiguous on the bus.
    pub fn translate_remote(
        &self,
        mtt: Mtt,
        key: u32,
        bytes: Range<u64>,
        write: bool,
    ) -> Result<BusSegments, String> {
        let access = if write {
            Access::RemoteWrite
        } else {
            Access::RemoteRead
        };
        let mut pieces = BusSegments::new();
        self.translate(mtt, access, key, bytes, |bus, piece| {
            pieces.push((DmaPath::Own, bus, piece))
        })?;
        Ok(pieces)
    }
}

impl Mpt {
    fn name(&self) -> String {
        format!("key {:#x}", self.key)
    }

    /// Converts addresses of the key to offsets from the start of its first page.
    fn within_pages(&self, paging: Paging, bytes: &Range<u64>) -> Range<u64> {
        let base = self.bounds.start >> paging.log_page << paging.log_page;
        bytes.start - base..bytes.end - base
    }

    /// Validates the key's MTT entries, and records which bus addresses they point to.
    fn load_mtt(&mut self, mtt: Mtt, paging: Paging) -> CommandResult {
        let Paging {
            log_page,
            table_offset,
        } = paging;
        ensure!(
            (12..=31).contains(&log_page),
            BadParameter,
            "pages of 2^{log_page} bytes are not between 4 KiB and 2 GiB"
        );
        let bytes = self.within_pages(paging, &self.bounds);
        let bad = |text| violation(Status::BadParameter, text);
        let count = bytes.end.div_ceil(1 << log_page);
        self.entries = mtt.locate(table_offset, count).map_err(bad)?;
        self.bus_ranges = mtt.bus_ranges(table_offset, log_page, bytes).map_err(bad)?;
        self.paging = Some(paging);
        Ok(())
    }
}
