//! The table of a function's mkeys, and the checks that involve more than one of them.

use std::ops::Range;

use super::key::{Backing, KsmEntry, Mkey};
use crate::iommu::dma::DmaPath;
use crate::key_info::KeyInfo;
use crate::mlx5::layout::mkc;
use crate::mlx5::table::ObjectTable;
use crate::range::{overlap, range_at};

/// The mkeys of a function, by index. The index is the upper 24 bits of a key.
#[derive(Default)]
pub struct MkeyTable(pub(super) ObjectTable<Mkey>);

impl MkeyTable {
    pub fn list(&self) -> Vec<KeyInfo> {
        let describe = |index| {
            let mkey = self.0.get(index)?;
            let bounds = mkey.bounds.clone().unwrap_or(0..u64::MAX);
            Some(KeyInfo {
                key: index << 8 | mkey.variant,
                start: bounds.start,
                len: bounds.end - bounds.start,
                page_size: match mkey.backing {
                    Backing::Ksm { log_page } => 1 << log_page,
                    _ => mkey.paging.map_or(0, |paging| 1 << paging.log_page),
                },
                local_write: mkc::lw.is_set(&mkey.context),
                remote_read: mkc::rr.is_set(&mkey.context),
                remote_write: mkc::rw.is_set(&mkey.context),
                relaxed_read: mkc::relaxed_ordering_read.is_set(&mkey.context),
                relaxed_write: mkc::relaxed_ordering_write.is_set(&mkey.context),
                free: mkey.free,
                data_direct: mkey.backing == Backing::Direct,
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

    /// Finds an mkey whose translations point into `range` of the bus addresses on `path`.
    pub fn dma_user(&self, path: DmaPath, range: &Range<u64>) -> Option<u32> {
        self.0.find(|mkey| {
            if mkey.is_ksm() || path == DmaPath::Direct {
                return !mkey.recycled && self.ksm_entries_overlap(mkey, path, range);
            }
            let (Some(table), Some(bounds), false) =
                (mkey.paging, &mkey.bounds, mkey.free || mkey.recycled)
            else {
                return false;
            };
            let size = 1u64 << table.log_page;
            let covered = bounds.start - table.base..bounds.end - table.base;
            (0..).zip(&mkey.mtts).any(|(index, entry)| {
                // The first and last pages count only as far as the mkey covers them.
                let start = covered.start.saturating_sub(index * size);
                let end = covered.end.saturating_sub(index * size).min(size);
                start < end && overlap(&range_at((entry & !(size - 1)) + start, end - start), range)
            })
        })
    }

    /// Returns the mkey that `key` names, if its low byte matches and it is not free.
    #[inline]
    pub fn valid(&self, key: u32) -> Option<&Mkey> {
        let mkey = self.0.get(key >> 8);
        mkey.filter(|mkey| mkey.variant == key & 0xff && !mkey.free)
    }

    /// Checks the entries that an enabled KSM mkey uses. Holes are allowed unless
    /// `must_be_complete` is set.
    pub fn check_ksm_entries(
        &self,
        mkey: &Mkey,
        ksm_entry: impl Fn(usize) -> KsmEntry,
        must_be_complete: bool,
    ) -> Result<(), String> {
        let (spanned, room) = (mkey.page_lengths().size_hint().0, mkey.capacity());
        if spanned > room {
            return Err(format!(
                "the key spans {spanned} pages, and has room for {room}"
            ));
        }
        for page in 0..spanned {
            let key = ksm_entry(page).key;
            let why = match self.valid(key) {
                None if key == 0 && !must_be_complete => continue,
                None => "is not valid",
                Some(named) if named.pd != mkey.pd => "belongs to another PD",
                Some(named) if named.is_ksm() || named.crossed().is_some() => {
                    "leads to other keys itself; such nesting is not modelled"
                }
                Some(_) => continue,
            };
            return Err(format!("KSM entry {page} names key {key:#x}, which {why}"));
        }
        Ok(())
    }

    /// Whether a KSM mkey's entries point into `range` of the bus addresses on `path`.
    pub fn ksm_entries_overlap(&self, mkey: &Mkey, path: DmaPath, range: &Range<u64>) -> bool {
        let on_path = |named: &Mkey| {
            named.paging.is_none()
                && (named.backing == Backing::Direct) == (path == DmaPath::Direct)
        };
        mkey.ksm_entries
            .iter()
            .zip(mkey.page_lengths())
            .any(|(ksm_entry, len)| {
                overlap(&range_at(ksm_entry.address, len), range)
                    && self.valid(ksm_entry.key).is_some_and(on_path)
            })
    }
}
