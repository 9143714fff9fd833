//! Memory keys: the only way from a work request to its data.

use std::ops::Range;

use super::Mlx5;
use super::command::{Call, Outcome, ensure, not_modelled};
use super::layout::{create_mkey_in, general, mkc, query_special_contexts_out};
use super::objects::{Kind, Slab};
use crate::device::{overlap, span};
use crate::iommu::{Dma, Unmapped};
use crate::layout::be64;

/// Ends a scatter list early.
pub const TERMINATOR: u32 = 0x100;
/// Reaches any address, from a queue that was created with `rlky`.
const RESERVED_KEY: u32 = 0x200;

/// The rights bits of a translation.
const READ: u64 = 1;
const WRITE: u64 = 2;

struct Mkey {
    key: u32,
    pd: u32,
    free: bool,
    rights: u64,
    /// The addresses that it covers; `None` for all.
    bounds: Option<Range<u64>>,
    /// `None` if addresses are physical.
    table: Option<Table>,
}

struct Table {
    log_page: u32,
    /// The address at which the first page starts.
    base: u64,
    /// Page addresses, each with its rights.
    entries: Vec<u64>,
}

/// On whose behalf memory is reached.
#[derive(Clone, Copy)]
pub struct Domain {
    pub pd: u32,
    pub reserved_key: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Denied {
    #[error("key {key:#x} {why} ({len} bytes at {address:#x})")]
    Key {
        key: u32,
        address: u64,
        len: usize,
        why: &'static str,
    },
    #[error(transparent)]
    Unmapped(#[from] Unmapped),
}

#[derive(Default)]
pub struct Keys(Slab<Mkey>);

impl Keys {
    #[inline]
    pub fn read(
        &self,
        dma: Dma,
        domain: Domain,
        key: u32,
        address: u64,
        data: &mut [u8],
    ) -> Result<(), Denied> {
        self.walk(domain, key, address, data.len(), READ, |iova, piece| {
            dma.read(iova, &mut data[piece])
        })
    }

    #[inline]
    pub fn write(
        &self,
        dma: Dma,
        domain: Domain,
        key: u32,
        address: u64,
        data: &[u8],
    ) -> Result<(), Denied> {
        self.walk(domain, key, address, data.len(), WRITE, |iova, piece| {
            dma.write(iova, &data[piece])
        })
    }

    /// Checks an access, and calls `visit` for each piece that is contiguous on the bus.
    #[inline]
    fn walk(
        &self,
        domain: Domain,
        key: u32,
        address: u64,
        len: usize,
        right: u64,
        mut visit: impl FnMut(u64, Range<usize>) -> Result<(), Unmapped>,
    ) -> Result<(), Denied> {
        let deny = |why| {
            Err(Denied::Key {
                key,
                address,
                len,
                why,
            })
        };
        if key == RESERVED_KEY && domain.reserved_key {
            return Ok(visit(address, 0..len)?);
        }
        let Some(mkey) = self
            .0
            .get(key >> 8)
            .filter(|mkey| mkey.key == key && !mkey.free)
        else {
            return deny("is not valid");
        };
        if mkey.pd != domain.pd {
            return deny("belongs to another PD");
        }
        if mkey.rights & right == 0 {
            return deny("lacks the right to this access");
        }
        let access = span(address, len as u64);
        if mkey
            .bounds
            .as_ref()
            .is_some_and(|bounds| access.start < bounds.start || access.end > bounds.end)
        {
            return deny("does not cover the buffer");
        }
        let Some(table) = &mkey.table else {
            return Ok(visit(address, 0..len)?);
        };
        let page_mask = (1 << table.log_page) - 1;
        let mut done = 0;
        while done < len {
            let offset = address - table.base + done as u64;
            let entry = table.entries.get((offset >> table.log_page) as usize);
            let Some(entry) = entry.filter(|&entry| entry & right != 0) else {
                return deny("has a page without the right to this access");
            };
            let piece = (len - done).min((page_mask - (offset & page_mask)) as usize + 1);
            visit(entry & !page_mask | offset & page_mask, done..done + piece)?;
            done += piece;
        }
        Ok(())
    }

    pub fn remove(&mut self, index: u32) {
        self.0.remove(index);
    }

    /// A key whose translations lead into `range`.
    pub fn holder(&self, range: &Range<u64>) -> Option<u32> {
        self.0.find(|mkey| {
            let (Some(table), Some(bounds), false) = (&mkey.table, &mkey.bounds, mkey.free) else {
                return false;
            };
            let size = 1u64 << table.log_page;
            let covered = bounds.start - table.base..bounds.end - table.base;
            (0..).zip(&table.entries).any(|(index, entry)| {
                // The first and last pages count only as far as the key covers them.
                let start = covered.start.saturating_sub(index * size);
                let end = covered.end.saturating_sub(index * size).min(size);
                start < end && overlap(&span((entry & !(size - 1)) + start, end - start), range)
            })
        })
    }
}

fn read_table(call: &Call, bounds: &Range<u64>, free: bool) -> Outcome<Table> {
    let context = &call.input[create_mkey_in::ctx..];
    let log_page = mkc::log_page_size.get(context);
    ensure!(
        free || (12..=31).contains(&log_page),
        BadParameter,
        "log_page_size is {log_page}; a key's counts from one byte, not from 4 KiB"
    );
    let size = 1u64 << log_page.clamp(12, 31);
    let base = bounds.start & !(size - 1);
    let given = create_mkey_in::translations_octword_actual_size.get(call.input) as usize * 2;
    let capacity = mkc::translations_octword_size.get(context) as usize * 2;
    ensure!(
        given <= capacity,
        BadParameter,
        "{given} translations exceed the key's room for {capacity}"
    );
    let needed = if free {
        0
    } else {
        (bounds.end - base).div_ceil(size) as usize
    };
    ensure!(
        needed <= given,
        BadParameter,
        "the key spans {needed} pages, but has {given} translations"
    );
    let implied = if create_mkey_in::pg_access.is_set(call.input) {
        0
    } else {
        READ | WRITE
    };
    let mut entries = Vec::with_capacity(needed.min(call.input_len));
    for entry in call.list(create_mkey_in::SIZE, given, 8)?.take(needed) {
        let entry = be64(entry, 0);
        ensure!(
            entry & (size - 1) & !(READ | WRITE) == 0,
            BadParameter,
            "translation {entry:#x} is not aligned to the page size of {size}"
        );
        entries.push(entry | implied);
    }
    Ok(Table {
        log_page: size.ilog2(),
        base,
        entries,
    })
}

impl Mlx5 {
    pub(super) fn create_mkey(&mut self, call: &mut Call) -> Outcome {
        let context = &call.input[create_mkey_in::ctx..];
        ensure!(
            mkc::qpn.get(context) == 0xff_ffff,
            BadParameter,
            "qpn must be 0xffffff"
        );
        for (wish, capability) in [
            (mkc::relaxed_ordering_write, general::relaxed_ordering_write),
            (mkc::relaxed_ordering_read, general::relaxed_ordering_read),
        ] {
            ensure!(
                !wish.is_set(context) || self.caps.has(capability),
                BadParameter,
                "this card has no relaxed ordering"
            );
        }
        let free = mkc::free.is_set(context);
        let (start, len) = (mkc::start_addr.get64(context), mkc::len.get64(context));
        ensure!(
            start.checked_add(len).is_some(),
            BadParameter,
            "the key wraps around the address space"
        );
        let bounds = (!mkc::length64.is_set(context)).then(|| span(start, len));
        let table = match (
            mkc::access_mode_4_2.get(context) << 2 | mkc::access_mode_1_0.get(context),
            &bounds,
        ) {
            (0, _) => None,
            (1, bounds) => {
                ensure!(
                    bounds.is_some(),
                    BadParameter,
                    "only a physical key can have length64"
                );
                Some(read_table(call, &span(start, len), free)?)
            }
            (mode, _) => return Err(not_modelled(format!("access mode {mode}"))),
        };
        let pd = mkc::pd.get(context);
        let index = self.create(call, Kind::Mkey, &[(Kind::Pd, pd)])?;
        let rights =
            u64::from(mkc::lr.get(context)) * READ + u64::from(mkc::lw.get(context)) * WRITE;
        let key = index << 8 | mkc::mkey_7_0.get(context);
        self.live.mkeys.0.insert(
            index,
            Mkey {
                key,
                pd,
                free,
                rights,
                bounds,
                table,
            },
        );
        Ok(())
    }

    pub(super) fn query_special_contexts(&mut self, call: &mut Call) -> Outcome {
        query_special_contexts_out::resd_lkey.set(call.output, RESERVED_KEY);
        if self.caps.has(general::terminate_scatter_list_mkey) {
            query_special_contexts_out::terminate_scatter_list_mkey.set(call.output, TERMINATOR);
        }
        Ok(())
    }
}
