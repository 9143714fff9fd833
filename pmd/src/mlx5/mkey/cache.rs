//! The mkey cache: free mkeys that are kept for the next registration by UMR, which saves it a
//! firmware command.

use std::collections::VecDeque;

use super::object::Mkey;
use crate::reg::RelaxedOrdering;

const MAX_CACHED_MKEYS: usize = 64;

/// The properties of an mkey that UMR cannot change. A cached mkey can be reused only within its
/// class.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct MkeyClass {
    /// The size of its translation table, a power of two.
    pub table_bytes: usize,
    pub mode: u8,
    pub relaxed: RelaxedOrdering,
}

/// An mkey that was created with `umr_en`.
pub(super) struct CacheEntry {
    pub mkey: Mkey,
    pub class: MkeyClass,
}

pub(super) struct MkeyCache {
    /// The least recently used comes first.
    free: VecDeque<CacheEntry>,
    /// The limit on the firmware memory that their translation tables take together.
    max_table_bytes: usize,
}

impl MkeyCache {
    pub fn new(max_table_bytes: usize) -> MkeyCache {
        MkeyCache {
            free: VecDeque::new(),
            max_table_bytes,
        }
    }

    /// Takes the least recently used mkey of a class, so that a stale key becomes valid again as
    /// late as possible.
    pub fn take(&mut self, class: MkeyClass) -> Option<CacheEntry> {
        let position = self.free.iter().position(|entry| entry.class == class)?;
        self.free.remove(position)
    }

    pub fn take_all(&mut self) -> Vec<CacheEntry> {
        self.free.drain(..).collect()
    }

    /// Caches a revoked mkey, and returns the mkeys that are evicted to stay within the limits.
    #[must_use]
    pub fn put(&mut self, entry: CacheEntry) -> Vec<CacheEntry> {
        if entry.class.table_bytes > self.max_table_bytes {
            return vec![entry];
        }
        self.free.push_back(entry);
        let mut total_bytes = 0;
        let newest_first = self.free.iter().rev().take(MAX_CACHED_MKEYS);
        let kept = newest_first.take_while(|entry| {
            total_bytes += entry.class.table_bytes;
            total_bytes <= self.max_table_bytes
        });
        let evicted = self.free.len() - kept.count();
        self.free.drain(..evicted).collect()
    }
}
