//! Free keys, kept for the next registration by UMR.

use std::collections::VecDeque;

use super::context::Mkey;
use crate::reg::RelaxedOrdering;

const MAX_KEYS: usize = 64;

/// What UMR cannot change about a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Class {
    /// The size of its table in bytes: a power of two.
    pub table: usize,
    pub mode: u8,
    pub relaxed: RelaxedOrdering,
}

/// A key that UMR may fill.
pub(super) struct Slot {
    pub mkey: Mkey,
    pub class: Class,
}

pub(super) struct Pool {
    /// The longest unused first.
    free: VecDeque<Slot>,
    /// The most bytes of firmware's memory that their tables take.
    max_tables: usize,
}

impl Pool {
    pub fn new(max_tables: usize) -> Pool {
        Pool {
            free: VecDeque::new(),
            max_tables,
        }
    }

    /// The longest unused key of a class, so that stale keys take long to come round.
    pub fn take(&mut self, class: Class) -> Option<Slot> {
        let position = self.free.iter().position(|slot| slot.class == class)?;
        self.free.remove(position)
    }

    pub fn take_all(&mut self) -> Vec<Slot> {
        self.free.drain(..).collect()
    }

    /// Keeps a revoked key, and returns those for which there is no more room.
    #[must_use]
    pub fn put(&mut self, slot: Slot) -> Vec<Slot> {
        if slot.class.table > self.max_tables {
            return vec![slot];
        }
        self.free.push_back(slot);
        let mut tables = 0;
        let newest_first = self.free.iter().rev().take(MAX_KEYS);
        let kept = newest_first.take_while(|slot| {
            tables += slot.class.table;
            tables <= self.max_tables
        });
        let surplus = self.free.len() - kept.count();
        self.free.drain(..surplus).collect()
    }
}
