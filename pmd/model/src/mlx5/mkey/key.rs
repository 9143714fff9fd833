//! Memory keys: the only way from a work request to its data.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::layout::{be32, be64};
use crate::mlx5::layout::mkc;
use crate::mlx5::registry::{Kind, Object};
use crate::range::range_at;

/// Ends a scatter list early.
pub const TERMINATOR: u32 = 0x100;
/// Reaches any address, from a queue that was created with `rlky`.
pub const RESERVED_KEY: u32 = 0x200;

/// Access modes.
pub const PHYSICAL: u32 = 0;
pub const TRANSLATED: u32 = 1;
pub const KSM: u32 = 3;
pub const SW_ICM: u32 = 4;
pub const CROSSING: u32 = 6;

/// The rights bits of a translation.
pub const READ: u64 = 1;
pub const WRITE: u64 = 2;
/// A key has both again for peers, this much higher.
pub const REMOTE_SHIFT: u32 = 2;
pub const LINK: usize = 16;

pub struct Mkey {
    pub context: [u8; mkc::SIZE],
    /// Linux points the key of a receive ring at new pages as it goes, and unmaps the old ones
    /// without telling the card. Such a key holds no memory; DMA through it is still checked.
    pub recycled: bool,
    /// Page addresses, each with its rights. Those past the end have none.
    pub entries: Vec<u64>,
    /// The entries of a KSM key.
    pub links: Vec<Link>,
    // What the packet path needs of the context.
    pub variant: u32,
    pub pd: u32,
    pub free: bool,
    pub rights: u64,
    /// The addresses that it covers; `None` for all.
    pub bounds: Option<Range<u64>>,
    /// `None` unless it has translations.
    pub paging: Option<Paging>,
    pub layer: Layer,
}

/// What a key leads to.
#[derive(Clone, Copy, PartialEq)]
pub enum Layer {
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
pub struct Paging {
    pub log_page: u32,
    /// The address at which the first page starts.
    pub base: u64,
}

pub fn access_mode(context: &[u8]) -> u32 {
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

    pub fn new(context: [u8; mkc::SIZE]) -> Mkey {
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

    pub fn is_ksm(&self) -> bool {
        matches!(self.layer, Layer::Ksm { .. })
    }

    /// The length of each page that an enabled KSM key covers.
    pub fn page_lengths(&self) -> impl Iterator<Item = u64> + use<> {
        let (size, len) = match self.layer {
            Layer::Ksm { log_page } if !self.free => (1 << log_page, mkc::len.get64(&self.context)),
            _ => (1, 0),
        };
        (0..len.div_ceil(size)).map(move |page| size.min(len - page * size))
    }

    /// The distinct keys that its entries in use name.
    pub fn entry_keys(&self) -> Vec<u32> {
        let used = self.links.iter().zip(self.page_lengths());
        let keys: BTreeSet<u32> = used.map(|(link, _)| link.key).collect();
        keys.into_iter().filter(|&key| key != 0).collect()
    }

    pub fn crossed(&self) -> Option<u32> {
        match self.layer {
            Layer::Crossing { key } => Some(key),
            _ => None,
        }
    }

    /// What cannot be destroyed before it.
    pub fn uses(&self) -> Vec<Object> {
        let keys = self.entry_keys().into_iter().chain(self.crossed());
        keys.map(|key| (Kind::Mkey, key >> 8))
            .chain([(Kind::Pd, self.pd)])
            .collect()
    }
}

/// An entry of a KSM key. One with key 0 is a hole.
#[derive(Clone, Copy, Default)]
pub struct Link {
    pub key: u32,
    pub address: u64,
}

impl Link {
    pub fn parse(entry: &[u8]) -> Result<Link, String> {
        match be32(entry, 0) {
            0 => Ok(Link {
                key: be32(entry, 4),
                address: be64(entry, 8),
            }),
            word => Err(format!("a KSM entry has {word:#x} in its reserved word")),
        }
    }
}
