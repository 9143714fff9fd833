//! Places tables in ICM, and backs them with host memory, one chunk at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::Command;
use super::hcr::CommandRegister;
use super::layout::{DevCap, MAP_ICM, MapEntry, PAGE, TableBase, UNMAP_ICM};
use crate::bus::{Function, Iova};
use crate::error::{Error, Result};
use crate::layout::{Layout, Opcode, Value};
use crate::mem::{Domain, Entry, Ring};

/// The chunk size of Linux, which is also the largest piece that it maps.
const CHUNK: usize = 256 << 10;
/// The size of a hugepage. Firmware is still given such a chunk in pieces of [`CHUNK`] bytes.
const LARGE_CHUNK: usize = 2 << 20;
/// No real context is this large.
const MAX_ENTRY: u16 = 1024;

/// A table's size and, after [`assign_addresses`], its address.
#[derive(Clone, Copy)]
pub(crate) struct TableLayout {
    /// The size of one entry in bytes.
    pub entry: usize,
    /// The number of entries: a power of two, or zero.
    pub count: usize,
    pub base: u64,
    /// How many bytes of it are allocated and mapped at a time.
    pub chunk: usize,
}

impl TableLayout {
    pub fn new(entry: impl Into<usize>, count: usize) -> TableLayout {
        let entry = entry.into();
        TableLayout {
            entry,
            count,
            base: 0,
            chunk: CHUNK,
        }
    }

    /// Backs the table in chunks that can be hugepages. This suits a large table that is mapped
    /// whole, which then takes far fewer entries in the IOMMU.
    pub fn in_large_chunks(self) -> TableLayout {
        TableLayout {
            chunk: LARGE_CHUNK,
            ..self
        }
    }

    fn bytes(&self) -> usize {
        (self.entry * self.count).next_power_of_two().max(PAGE)
    }

    pub fn log_count(&self) -> u8 {
        self.count.max(1).ilog2() as u8
    }

    pub fn base_field(&self) -> TableBase {
        TableBase {
            base: self.base,
            log_count: self.log_count(),
        }
    }
}

/// Refuses absurd entry sizes. Firmware's reserved entries are all mapped at start-up, so these
/// sizes decide how much host memory that takes.
pub(crate) fn check_entry_sizes(
    function: &(dyn Function + 'static),
    limits: &DevCap,
) -> Result<()> {
    let sizes = [
        limits.rdmarc_or_eec_entry,
        limits.qpc_entry,
        limits.aux_entry,
        limits.alt_entry,
        limits.eqc_entry,
        limits.cqc_entry,
        limits.srq_entry,
        limits.cmpt_or_uar_scratch_entry,
        limits.mpt_entry,
    ];
    match sizes.into_iter().find(|&size| size > MAX_ENTRY) {
        Some(size) => {
            Err(function.protocol_error(format!("firmware asks for table entries of {size} bytes")))
        }
        None => Ok(()),
    }
}

/// Places tables from `start` on, largest first so that each is aligned to its size, and returns
/// how many bytes they take.
pub(crate) fn assign_addresses(tables: &mut [&mut TableLayout], start: u64) -> u64 {
    tables.sort_by_key(|table| std::cmp::Reverse(table.bytes()));
    tables.iter_mut().fold(0, |total, table| {
        // If this wraps, `check_table_space` refuses the tables afterwards.
        table.base = start.wrapping_add(total);
        total + table.bytes() as u64
    })
}

/// Builds the commands that give firmware `len` bytes at `iova`. Only MAP_ICM has an `icm_address`.
pub(super) fn map_commands(
    opcode: Opcode,
    iova: Iova,
    len: usize,
    icm_address: Option<u64>,
) -> Vec<Command> {
    let piece = 1 << (iova.0 | len as u64 | CHUNK as u64).trailing_zeros();
    let entry = |offset: usize| MapEntry {
        icm_address: icm_address.map_or(0, |address| address + offset as u64),
        address: (iova + offset).0,
        log_pages: (piece / PAGE).ilog2() as u8,
    };
    let offsets: Vec<_> = (0..len).step_by(piece).collect();
    let command = |offsets: &[usize]| {
        let bytes = offsets.iter().flat_map(|&offset| entry(offset).to_bytes());
        Command::new(opcode)
            .modifier(offsets.len() as u32)
            .bytes(bytes.collect())
    };
    offsets.chunks(PAGE / MapEntry::SIZE).map(command).collect()
}

struct Chunk {
    words: Ring<8>,
    users: usize,
}

impl Chunk {
    fn len(&self) -> usize {
        self.words.len() as usize * 8
    }
}

/// The mapped parts of ICM.
pub(super) struct Icm {
    /// The mapped chunks, by ICM address.
    chunks: BTreeMap<u64, Chunk>,
    /// Chunks without a user, which stay mapped up to a limit.
    idle: BTreeSet<u64>,
    idle_limit: usize,
}

/// The ICM addresses of the chunks that hold some entries.
fn chunks_of(table: &TableLayout, entries: &Range<usize>) -> impl Iterator<Item = u64> + use<> {
    let (base, first, end) = (
        table.base,
        entries.start * table.entry,
        entries.end * table.entry,
    );
    let len = table.chunk;
    (first / len..end.div_ceil(len)).map(move |chunk| base + (chunk * len) as u64)
}

impl Icm {
    pub fn new(idle_bytes: usize) -> Icm {
        Icm {
            chunks: BTreeMap::new(),
            idle: BTreeSet::new(),
            idle_limit: idle_bytes / CHUNK,
        }
    }

    /// Maps the chunks that hold `entries`, and adds a user to each. After an error no user has
    /// been added.
    pub fn acquire(
        &mut self,
        hcr: &mut CommandRegister,
        domain: &Domain,
        table: &TableLayout,
        entries: &Range<usize>,
    ) -> Result<()> {
        for address in chunks_of(table, entries) {
            if !self.chunks.contains_key(&address) {
                self.map(hcr, domain, address, table.bytes().min(table.chunk))?;
            }
        }
        for address in chunks_of(table, entries) {
            self.idle.remove(&address);
            self.chunks
                .entry(address)
                .and_modify(|chunk| chunk.users += 1);
        }
        Ok(())
    }

    fn map(
        &mut self,
        hcr: &mut CommandRegister,
        domain: &Domain,
        address: u64,
        len: usize,
    ) -> Result<()> {
        let words = Ring::for_firmware(domain, len / 8)?;
        // One command can map a whole chunk, so there is only one.
        let mapped = hcr.run(&map_commands(MAP_ICM, words.iova(0), len, Some(address))[0]);
        // Unless firmware refused the command, it may be using the memory.
        if !matches!(mapped, Err(Error::Command { .. })) {
            self.chunks.insert(address, Chunk { words, users: 0 });
            self.idle.insert(address);
        }
        mapped
    }

    pub fn release(&mut self, table: &TableLayout, entries: &Range<usize>) {
        for address in chunks_of(table, entries) {
            let chunk = self
                .chunks
                .get_mut(&address)
                .expect("a chunk in use is mapped");
            chunk.users -= 1;
            if chunk.users == 0 {
                self.idle.insert(address);
            }
        }
    }

    /// Unmaps the idle chunks beyond the limit. The highest go first, because entries are allocated
    /// from the bottom.
    pub fn trim(&mut self, hcr: &mut CommandRegister) -> Result<()> {
        while self.idle.len() > self.idle_limit
            && let Some(&address) = self.idle.last()
        {
            self.unmap(hcr, address)?;
        }
        Ok(())
    }

    pub fn unmap_all(&mut self, hcr: &mut CommandRegister) -> Result<()> {
        while let Some((&address, _)) = self.chunks.last_key_value() {
            self.unmap(hcr, address)?;
        }
        Ok(())
    }

    fn unmap(&mut self, hcr: &mut CommandRegister, address: u64) -> Result<()> {
        let pages = self.chunks[&address].len() / PAGE;
        hcr.run(
            &Command::new(UNMAP_ICM)
                .immediate(address)
                .modifier(pages as u32),
        )?;
        self.idle.remove(&address);
        self.chunks.remove(&address);
        Ok(())
    }

    /// `count` words at an ICM address that is in use, or fewer where its chunk ends first.
    #[inline]
    pub fn words(&self, address: u64, count: usize) -> &[Entry<8>] {
        let (start, chunk) = self
            .chunks
            .range(..=address)
            .next_back()
            .expect("the address is mapped");
        chunk
            .words
            .contiguous(((address - start) / 8) as u32, count)
    }
}
