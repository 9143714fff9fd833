//! The tree of STE hash tables: the host's copy of it, and how to search it.
//!
//! The card never reports what its tables hold, so the driver keeps this copy. `update` changes it,
//! and `write` encodes its STEs for the card.

mod update;
mod write;

use super::five_tuple::{Lookup, MAX_LOOKUPS};
use super::hash_table::{HashTable, NONE, SteId, hash};
use super::ste::{Hit, IN_TABLE, Ste};
use crate::ether::RuleId;
use crate::mem::prefetch;
use crate::mlx5::layout::software::Tag;

/// The first STE of the list exists only on the host, to own the start anchor's table. It is in no
/// miss list, which leaves its id free to mean [`NONE`].
const ROOT: SteId = NONE;

/// A table with no more buckets than this is assumed to be in the processor's cache.
const CACHED_BUCKETS: usize = 1024;

pub(super) struct SteTree {
    /// Every STE, by its id.
    stes: Vec<Ste>,
    /// The first STE of the free list, which is linked by `next`.
    free_list: SteId,
    /// The address of ICM index 0.
    icm_base: u64,
    /// The address of the STE that takes the frames which match no rule.
    end_anchor: u64,
    /// The function's number on the card, which forms the top bits of every ICM address.
    gvmi: u16,
}

/// Where the search for a tag in one hash table ended.
#[derive(Clone, Copy, Default)]
struct Position {
    /// The STE that owns the table.
    owner: SteId,
    /// The STE before `found` in the miss list. If nothing was found, it is the list's last STE.
    previous: SteId,
    /// The STE with the tag, or [`NONE`].
    found: SteId,
}

/// How far the lookups of a five-tuple lead. It is valid only until the tree changes.
pub(super) struct Search<'a> {
    lookups: &'a [Lookup],
    positions: [Position; MAX_LOOKUPS],
    /// The index of the last lookup that was made: the first that missed, or else the very last.
    last: usize,
}

impl SteTree {
    fn ste(&self, id: SteId) -> &Ste {
        &self.stes[id as usize]
    }

    fn ste_mut(&mut self, id: SteId) -> &mut Ste {
        &mut self.stes[id as usize]
    }

    fn table(&self, owner: SteId) -> &HashTable {
        match &self.ste(owner).hit {
            Hit::Table(table) => table,
            Hit::Rule(_) => unreachable!("only the last lookup leads to a rule"),
        }
    }

    fn table_mut(&mut self, owner: SteId) -> &mut HashTable {
        match &mut self.ste_mut(owner).hit {
            Hit::Table(table) => table,
            Hit::Rule(_) => unreachable!("only the last lookup leads to a rule"),
        }
    }

    /// Adds the host copy of an STE, which is in no table yet.
    fn alloc_ste(&mut self, tag: Tag, hit: Hit) -> SteId {
        let ste = Ste {
            tag,
            hash: hash(&tag),
            collision_index: IN_TABLE,
            next: NONE,
            hit,
        };
        let id = self.free_list;
        if id == NONE {
            self.stes.push(ste);
            return self.stes.len() as SteId - 1;
        }
        self.free_list = std::mem::replace(self.ste_mut(id), ste).next;
        id
    }

    fn free_ste(&mut self, id: SteId) {
        self.ste_mut(id).next = std::mem::replace(&mut self.free_list, id);
    }

    /// Prefetches both cache lines that an STE's host copy can lie in.
    #[inline(always)]
    fn prefetch_ste(&self, id: Option<&SteId>) {
        let ste = self.ste(id.map_or(ROOT, |&id| id));
        prefetch::<0>(ste);
        prefetch::<1>(ste);
    }

    /// Prefetches the bucket that `lookups` need in the first table that is too large to be cached.
    pub fn prefetch(&self, lookups: &[Lookup]) {
        let mut owner = ROOT;
        for (_, tag) in lookups {
            let table = self.table(owner);
            if table.buckets.len() > CACHED_BUCKETS {
                return prefetch::<0>(&table.buckets[table.bucket_of(hash(tag))]);
            }
            owner = self.search_table(owner, tag).found;
            if owner == NONE {
                return;
            }
        }
    }

    #[inline(always)]
    fn search_table(&self, owner: SteId, tag: &Tag) -> Position {
        let table = self.table(owner);
        let (mut previous, mut found) = match *table.buckets {
            [only] => (NONE, only),
            _ => (NONE, table.buckets[table.bucket_of(hash(tag))]),
        };
        while found != NONE && self.ste(found).tag != *tag {
            (previous, found) = (found, self.ste(found).next);
        }
        Position {
            owner,
            previous,
            found,
        }
    }

    /// Makes the lookups in turn, as the card would, up to the first that misses.
    pub fn search<'a>(&self, lookups: &'a [Lookup]) -> Search<'a> {
        let (mut positions, mut last, mut owner) = ([Position::default(); MAX_LOOKUPS], 0, ROOT);
        loop {
            positions[last] = self.search_table(owner, &lookups[last].1);
            owner = positions[last].found;
            if owner == NONE || last + 1 == lookups.len() {
                return Search {
                    lookups,
                    positions,
                    last,
                };
            }
            last += 1;
        }
    }

    /// The rule whose STE the search has reached, if any.
    pub fn found_rule(&self, search: &Search) -> Option<RuleId> {
        match &self.ste(search.positions[search.last].found).hit {
            Hit::Rule(hit) => Some(hit.rule),
            // After a miss this is `ROOT`.
            Hit::Table(_) => None,
        }
    }
}
