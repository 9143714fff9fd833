//! Memory keys: the only way from a work request to its data.

use std::ops::Range;

use super::Mlx5;
use super::command::{Call, Outcome, Status, ensure, not_modelled, violation};
use super::layout::{create_mkey_in, general, mkc, query_special_contexts_out};
use super::objects::{Kind, Slab};
use crate::KeyInfo;
use crate::device::{overlap, span};
use crate::iommu::{Dma, Unmapped};
use crate::layout::{array, be64};
use crate::peer::Pieces;

/// Ends a scatter list early.
pub const TERMINATOR: u32 = 0x100;
/// Reaches any address, from a queue that was created with `rlky`.
const RESERVED_KEY: u32 = 0x200;

/// Access modes.
const PHYSICAL: u32 = 0;
const TRANSLATED: u32 = 1;
/// The model's own limit: 1 TiB in pages of 4 KiB.
const MAX_TRANSLATIONS: usize = 1 << 28;

/// The rights bits of a translation.
const READ: u64 = 1;
const WRITE: u64 = 2;
/// A key has both again for peers, this much higher.
const REMOTE_SHIFT: u32 = 2;

pub struct Mkey {
    pub context: [u8; mkc::SIZE],
    /// Linux points the key of a receive ring at new pages as it goes, and unmaps the old ones
    /// without telling the card. Such a key holds no memory; DMA through it is still checked.
    pub recycled: bool,
    /// Page addresses, each with its rights. Those past the end have none.
    entries: Vec<u64>,
    // What the packet path needs of the context.
    variant: u32,
    pd: u32,
    free: bool,
    rights: u64,
    /// The addresses that it covers; `None` for all.
    bounds: Option<Range<u64>>,
    /// `None` if addresses are physical.
    paging: Option<Paging>,
}

#[derive(Clone, Copy)]
struct Paging {
    log_page: u32,
    /// The address at which the first page starts.
    base: u64,
}

fn access_mode(context: &[u8]) -> u32 {
    mkc::access_mode_4_2.get(context) << 2 | mkc::access_mode_1_0.get(context)
}

pub fn check_translation(entry: u64, log_page: u32) -> Result<(), String> {
    let size = 1u64 << log_page.clamp(12, 31);
    match entry & (size - 1) & !(READ | WRITE) {
        0 => Ok(()),
        _ => Err(format!(
            "translation {entry:#x} is not aligned to the page size of {size}"
        )),
    }
}

impl Mkey {
    /// The rules for a context, whether a command or a UMR made it.
    pub fn check(context: &[u8]) -> Result<(), String> {
        let (start, len) = (mkc::start_addr.get64(context), mkc::len.get64(context));
        let log_page = mkc::log_page_size.get(context);
        let paged = access_mode(context) == TRANSLATED;
        if mkc::qpn.get(context) != 0xff_ffff {
            Err("qpn must be 0xffffff".into())
        } else if start.checked_add(len).is_none() {
            Err("the key wraps around the address space".into())
        } else if paged && mkc::length64.is_set(context) {
            Err("only a physical key can have length64".into())
        } else if paged && !mkc::free.is_set(context) && !(12..=31).contains(&log_page) {
            Err(format!(
                "log_page_size is {log_page}; a key's counts from one byte, not from 4 KiB"
            ))
        } else {
            Ok(())
        }
    }

    fn new(context: [u8; mkc::SIZE]) -> Mkey {
        let (start, len) = (mkc::start_addr.get64(&context), mkc::len.get64(&context));
        let log_page = mkc::log_page_size.get(&context).clamp(12, 31);
        let base = start >> log_page << log_page;
        Mkey {
            recycled: false,
            entries: Vec::new(),
            variant: mkc::mkey_7_0.get(&context),
            pd: mkc::pd.get(&context),
            free: mkc::free.is_set(&context),
            rights: u64::from(mkc::lr.get(&context)) * READ
                + u64::from(mkc::lw.get(&context)) * WRITE
                + u64::from(mkc::rr.get(&context)) * (READ << REMOTE_SHIFT)
                + u64::from(mkc::rw.get(&context)) * (WRITE << REMOTE_SHIFT),
            bounds: (!mkc::length64.is_set(&context)).then(|| span(start, len)),
            paging: (access_mode(&context) == TRANSLATED).then_some(Paging { log_page, base }),
            context,
        }
    }

    /// Takes on another context, and keeps its translations.
    pub fn adopt(&mut self, context: [u8; mkc::SIZE]) {
        *self = Mkey {
            entries: std::mem::take(&mut self.entries),
            ..Mkey::new(context)
        };
    }

    /// How many translations it has room for.
    pub fn capacity(&self) -> usize {
        self.paging.map_or(0, |_| {
            mkc::translations_octword_size.get(&self.context) as usize * 2
        })
    }

    pub fn is_paged(&self) -> bool {
        self.paging.is_some()
    }

    pub fn translations(&self) -> &[u64] {
        &self.entries
    }

    /// Replaces translations from the `first` on.
    pub fn translate(&mut self, first: usize, entries: impl ExactSizeIterator<Item = u64>) {
        if entries.len() != 0 {
            let end = first + entries.len();
            self.entries.resize(end.max(self.entries.len()), 0);
            self.entries.splice(first..end, entries);
        }
    }

    fn read_translations(&mut self, call: &Call) -> Outcome {
        let (Some(Paging { log_page, base }), Some(bounds)) = (self.paging, &self.bounds) else {
            return Ok(());
        };
        let given = create_mkey_in::translations_octword_actual_size.get(call.input) as usize * 2;
        let capacity = self.capacity();
        ensure!(
            capacity <= MAX_TRANSLATIONS,
            LimitExceeded,
            "room for {capacity} translations is too much"
        );
        ensure!(
            given <= capacity,
            BadParameter,
            "{given} translations exceed the key's room for {capacity}"
        );
        let spanned = (bounds.end - base).div_ceil(1 << log_page) as usize;
        ensure!(
            self.free || spanned <= given,
            BadParameter,
            "the key spans {spanned} pages, but has {given} translations"
        );
        let implied = if create_mkey_in::pg_access.is_set(call.input) {
            0
        } else {
            READ | WRITE
        };
        for entry in call.list(create_mkey_in::SIZE, given, 8)?.take(spanned) {
            let entry = be64(entry, 0);
            check_translation(entry, log_page)
                .map_err(|text| violation(Status::BadParameter, text))?;
            self.entries.push(entry | implied);
        }
        Ok(())
    }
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
            .filter(|mkey| mkey.variant == key & 0xff && !mkey.free)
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
        let Some(table) = mkey.paging else {
            return Ok(visit(address, 0..len)?);
        };
        let page_mask = (1 << table.log_page) - 1;
        let right = (right | right >> REMOTE_SHIFT) & (READ | WRITE);
        let mut done = 0;
        while done < len {
            let offset = address - table.base + done as u64;
            let entry = mkey.entries.get((offset >> table.log_page) as usize);
            let Some(entry) = entry.filter(|&entry| entry & right != 0) else {
                return deny("has a page without the right to this access");
            };
            let piece = (len - done).min((page_mask - (offset & page_mask)) as usize + 1);
            visit(entry & !page_mask | offset & page_mask, done..done + piece)?;
            done += piece;
        }
        Ok(())
    }

    /// A peer is taken to be connected to a queue in the key's own PD.
    pub fn translate_remote(
        &self,
        key: u32,
        bytes: Range<u64>,
        write: bool,
    ) -> Result<Pieces, Denied> {
        let domain = Domain {
            pd: self.0.get(key >> 8).map_or(0, |mkey| mkey.pd),
            reserved_key: false,
        };
        let right = if write { WRITE } else { READ } << REMOTE_SHIFT;
        let len = (bytes.end - bytes.start) as usize;
        let mut pieces = Pieces::new();
        self.walk(domain, key, bytes.start, len, right, |iova, piece| {
            pieces.push((iova, piece));
            Ok(())
        })?;
        Ok(pieces)
    }

    pub fn list(&self) -> Vec<KeyInfo> {
        let describe = |index| {
            let mkey = self.0.get(index)?;
            let bounds = mkey.bounds.clone().unwrap_or(0..u64::MAX);
            Some(KeyInfo {
                key: index << 8 | mkey.variant,
                start: bounds.start,
                len: bounds.end - bounds.start,
                page_size: mkey.paging.map_or(0, |paging| 1 << paging.log_page),
                local_write: mkc::lw.is_set(&mkey.context),
                remote_read: mkc::rr.is_set(&mkey.context),
                remote_write: mkc::rw.is_set(&mkey.context),
                relaxed_read: mkc::relaxed_ordering_read.is_set(&mkey.context),
                relaxed_write: mkc::relaxed_ordering_write.is_set(&mkey.context),
                free: mkey.free,
                ..KeyInfo::default()
            })
        };
        self.0.numbers().filter_map(describe).collect()
    }

    pub fn by_index(&self, index: u32) -> Option<&Mkey> {
        self.0.get(index)
    }

    pub fn by_index_mut(&mut self, index: u32) -> Option<&mut Mkey> {
        self.0.get_mut(index)
    }

    pub fn remove(&mut self, index: u32) {
        self.0.remove(index);
    }

    /// A key whose translations lead into `range`.
    pub fn holder(&self, range: &Range<u64>) -> Option<u32> {
        self.0.find(|mkey| {
            let (Some(table), Some(bounds), false) =
                (mkey.paging, &mkey.bounds, mkey.free || mkey.recycled)
            else {
                return false;
            };
            let size = 1u64 << table.log_page;
            let covered = bounds.start - table.base..bounds.end - table.base;
            (0..).zip(&mkey.entries).any(|(index, entry)| {
                // The first and last pages count only as far as the key covers them.
                let start = covered.start.saturating_sub(index * size);
                let end = covered.end.saturating_sub(index * size).min(size);
                start < end && overlap(&span((entry & !(size - 1)) + start, end - start), range)
            })
        })
    }
}

impl Mlx5 {
    pub(super) fn create_mkey(&mut self, call: &mut Call) -> Outcome {
        let context = &call.input[create_mkey_in::ctx..];
        Mkey::check(context).map_err(|text| violation(Status::BadParameter, text))?;
        ensure!(
            !mkc::relaxed_ordering_write.is_set(context)
                || self.caps.has(general::relaxed_ordering_write),
            BadParameter,
            "this card has no relaxed ordering for writes"
        );
        if mkc::relaxed_ordering_read.is_set(context)
            && !self.caps.has(general::relaxed_ordering_read)
        {
            ensure!(
                self.caps.has(general::relaxed_ordering_read_pci_enabled),
                BadParameter,
                "this card has no relaxed ordering for reads"
            );
            ensure!(
                call.relaxed_ordering,
                BadParameter,
                "relaxed ordering for reads needs its bit in the PCIe device control register"
            );
        }
        let mode = access_mode(context);
        if !matches!(mode, PHYSICAL | TRANSLATED) {
            return Err(not_modelled(format!("access mode {mode}")));
        }
        let mut mkey = Mkey::new(array(context, 0));
        mkey.read_translations(call)?;
        let index = self.create(call, Kind::Mkey, &[(Kind::Pd, mkey.pd)])?;
        self.live.mkeys.0.insert(index, mkey);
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
