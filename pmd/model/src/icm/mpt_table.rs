//! Memory keys: the entries of the MPT that the card owns.

use std::collections::BTreeMap;
use std::ops::Range;

use super::command::{Command, CommandResult, Status, ensure, not_modelled, violation};
use super::mtt::{BusRanges, ENTRY, Mtt};
use crate::iommu::dma::{Dma, DmaPath};
use crate::key_info::{BusSegments, KeyInfo};
use crate::layout::{Field, array, layout};
use crate::range::{overlap, range_at};

layout! {
    /// What an MPT entry has in the same place on both families.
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

/// Who reaches memory, and how. A local access names its queue's protection domain.
#[derive(Clone, Copy, Debug)]
pub enum Access {
    LocalRead { pd: u32 },
    LocalWrite { pd: u32 },
    RemoteRead,
    RemoteWrite,
}

impl Access {
    fn required_right(self) -> (Field, Option<u32>) {
        match self {
            Access::LocalRead { pd } => (mpt::local_read, Some(pd)),
            Access::LocalWrite { pd } => (mpt::local_write, Some(pd)),
            Access::RemoteRead => (mpt::remote_read, None),
            Access::RemoteWrite => (mpt::remote_write, None),
        }
    }
}

/// Where a key's entries are. The families encode both differently.
#[derive(Clone, Copy)]
pub struct Paging {
    pub log_page: u32,
    /// In bytes from the start of the MTT.
    pub table_offset: u64,
}

/// The MPT, as INIT_HCA describes it.
#[derive(Clone, Copy, Default)]
pub struct MptGeometry {
    pub base: u64,
    pub entry_size: u64,
    /// A power of two.
    pub count: u32,
    pub reserved: u32,
    /// Whether a key is its entry's `key` field rotated left by a byte, as on all but Tavor.
    pub rotated: bool,
}

struct Mpt {
    entry: [u8; mpt::SIZE],
    /// As work requests and peers give it.
    key: u32,
    bounds: Range<u64>,
    /// `None` if addresses are physical.
    paging: Option<Paging>,
    /// Where its MTT entries lie in the store.
    entries: Range<u64>,
    bus_ranges: BusRanges,
}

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

    /// Where the MPT entry of this index lies in the store.
    fn entry_range(&self, index: u32) -> Range<u64> {
        let size = self.geometry.entry_size;
        range_at(self.geometry.base + u64::from(index) * size, size)
    }

    /// SW2HW_MPT. `paging` decodes the family's own fields, of an entry that is not physical.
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

    /// HW2SW_MPT. Modifier 1 spares the output mailbox.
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

    /// How many MTT entries the key at this index has, and in how many runs of bus addresses.
    pub fn mtt_size(&self, index: u32) -> (u64, u64) {
        self.owned.get(&index).map_or((0, 0), |key| {
            let bytes = key.entries.end - key.entries.start;
            (bytes / ENTRY, key.bus_ranges.fragments)
        })
    }

    /// The MPT index that a key selects.
    pub fn index(&self, key: u32) -> u32 {
        let field = key.rotate_right(8 * u32::from(self.geometry.rotated));
        field & self.geometry.count.wrapping_sub(1)
    }

    /// Checks an access, and calls `visit` with the bus address of each piece and its place in it.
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

    /// Names a key whose entries lead into these bus addresses.
    pub fn dma_user(&self, range: &Range<u64>) -> Option<String> {
        let mut keys = self.owned.values();
        keys.find(|key| key.bus_ranges.overlaps(range))
            .map(Mpt::name)
    }

    /// Names a key whose MPT entry or MTT entries lie in this range of the store.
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

    /// Addresses of the key, counted from the start of its first page.
    fn within_pages(&self, paging: Paging, bytes: &Range<u64>) -> Range<u64> {
        let base = self.bounds.start >> paging.log_page << paging.log_page;
        bytes.start - base..bytes.end - base
    }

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
