//! Memory keys: the only way from a work request to its data.

pub mod access;
pub mod create;
pub mod indirect;

use std::ops::Range;

use self::indirect::Link;
use super::layout::mkc;
use super::objects::Slab;
use crate::iommu::dma::Path;
use crate::key_info::KeyInfo;
use crate::range::{overlap, range_at};

/// Ends a scatter list early.
pub const TERMINATOR: u32 = 0x100;
/// Reaches any address, from a queue that was created with `rlky`.
const RESERVED_KEY: u32 = 0x200;

/// Access modes.
const PHYSICAL: u32 = 0;
const TRANSLATED: u32 = 1;
const KSM: u32 = 3;
const SW_ICM: u32 = 4;
const CROSSING: u32 = 6;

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
    /// The entries of a KSM key.
    links: Vec<Link>,
    // What the packet path needs of the context.
    variant: u32,
    pd: u32,
    free: bool,
    rights: u64,
    /// The addresses that it covers; `None` for all.
    bounds: Option<Range<u64>>,
    /// `None` unless it has translations.
    paging: Option<Paging>,
    layer: Layer,
}

/// What a key leads to.
#[derive(Clone, Copy, PartialEq)]
enum Layer {
    /// The function's own bus addresses.
    Memory,
    /// Those of the Data-Direct function.
    Direct,
    /// Another key for each page.
    Ksm { log_page: u32 },
    /// One other key, in any PD.
    Crossing { key: u32 },
    /// The card's own memory from this address on. The key's addresses start at zero.
    Icm { start: u64 },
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
        let paged = matches!(access_mode(context), TRANSLATED | KSM);
        let enabled_ksm = access_mode(context) == KSM && !mkc::free.is_set(context);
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
        } else if enabled_ksm && start.trailing_zeros() < log_page {
            Err(format!(
                "a KSM key must start on one of its pages, not at {start:#x}"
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
            links: Vec::new(),
            layer: match access_mode(&context) {
                KSM => Layer::Ksm { log_page },
                CROSSING => Layer::Crossing {
                    key: mkc::translations_octword_size.get(&context),
                },
                SW_ICM => Layer::Icm { start },
                _ => Layer::Memory,
            },
            variant: mkc::mkey_7_0.get(&context),
            pd: mkc::pd.get(&context),
            free: mkc::free.is_set(&context),
            rights: u64::from(mkc::lr.get(&context)) * READ
                + u64::from(mkc::lw.get(&context)) * WRITE
                + u64::from(mkc::rr.get(&context)) * (READ << REMOTE_SHIFT)
                + u64::from(mkc::rw.get(&context)) * (WRITE << REMOTE_SHIFT),
            bounds: match access_mode(&context) {
                SW_ICM => Some(0..len),
                _ => (!mkc::length64.is_set(&context)).then(|| range_at(start, len)),
            },
            paging: (access_mode(&context) == TRANSLATED).then_some(Paging { log_page, base }),
            context,
        }
    }

    /// Takes on another context, and keeps its translations.
    pub fn adopt(&mut self, context: [u8; mkc::SIZE]) {
        let next = Mkey::new(context);
        *self = Mkey {
            entries: std::mem::take(&mut self.entries),
            links: std::mem::take(&mut self.links),
            layer: match self.layer {
                Layer::Direct => Layer::Direct,
                _ => next.layer,
            },
            ..next
        };
    }

    /// How many translations it has room for.
    pub fn capacity(&self) -> usize {
        let octwords = mkc::translations_octword_size.get(&self.context) as usize;
        match self.layer {
            Layer::Ksm { .. } => octwords,
            _ => self.paging.map_or(0, |_| octwords * 2),
        }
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
}

#[derive(Default)]
pub struct Keys(Slab<Mkey>);

impl Keys {
    pub fn list(&self) -> Vec<KeyInfo> {
        let describe = |index| {
            let mkey = self.0.get(index)?;
            let bounds = mkey.bounds.clone().unwrap_or(0..u64::MAX);
            Some(KeyInfo {
                key: index << 8 | mkey.variant,
                start: bounds.start,
                len: bounds.end - bounds.start,
                page_size: match mkey.layer {
                    Layer::Ksm { log_page } => 1 << log_page,
                    _ => mkey.paging.map_or(0, |paging| 1 << paging.log_page),
                },
                local_write: mkc::lw.is_set(&mkey.context),
                remote_read: mkc::rr.is_set(&mkey.context),
                remote_write: mkc::rw.is_set(&mkey.context),
                relaxed_read: mkc::relaxed_ordering_read.is_set(&mkey.context),
                relaxed_write: mkc::relaxed_ordering_write.is_set(&mkey.context),
                free: mkey.free,
                data_direct: mkey.layer == Layer::Direct,
                crossed: mkey.crossed(),
                entry_keys: mkey.entry_keys(),
                table_offset: 0,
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

    /// A key whose translations lead into `range` of the addresses on `path`.
    pub fn holder(&self, path: Path, range: &Range<u64>) -> Option<u32> {
        self.0.find(|mkey| {
            if mkey.is_ksm() || path == Path::Direct {
                return !mkey.recycled && self.links_hold(mkey, path, range);
            }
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
                start < end && overlap(&range_at((entry & !(size - 1)) + start, end - start), range)
            })
        })
    }
}
