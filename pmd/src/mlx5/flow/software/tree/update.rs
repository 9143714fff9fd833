//! Adding and removing the STEs of a rule, as rdma-core does in `dr_rule.c`.
//!
//! The card steers frames while the tree changes. So every change first writes the new STEs, and
//! last the one STE that links them in. A frame sees either all of the change or none of it.

use super::{Position, Search, SteTree};
use crate::error::Result;
use crate::layout::Layout;
use crate::mlx5::flow::software::five_tuple::{Lookup, MAX_LOOKUPS};
use crate::mlx5::flow::software::hash_table::{Buckets, HashTable, NONE, SteId};
use crate::mlx5::flow::software::icm::Icm;
use crate::mlx5::flow::software::reserve::reserve;
use crate::mlx5::flow::software::ste::{Hit, IN_TABLE, RuleHit, Ste};
use crate::mlx5::layout::software::LookupType;

/// A full table grows fourfold, as under Linux. From this many buckets on, which is 4 MiB of ICM,
/// it only doubles.
const LARGE_TABLE: usize = 1 << 16;

/// During a rehash, STEs are prefetched this many places ahead.
const PREFETCH_DISTANCE: usize = 32;

impl SteTree {
    /// Writes an empty tree with its start anchor at ICM index 0. Frames that match no rule go to
    /// `miss_address`.
    pub fn create(icm: &mut Icm, gvmi: u16, miss_address: u64) -> Result<SteTree> {
        let end_anchor = icm.alloc(1)?;
        let mut tree = SteTree {
            stes: Vec::new(),
            free_list: NONE,
            icm_base: icm.address(0),
            end_anchor: icm.address(end_anchor),
            gvmi,
        };
        let start_anchor = HashTable {
            buckets: Buckets::One(NONE),
            icm_index: 0,
            ste_count: 0,
            lookup_type: LookupType::DontCare,
        };
        tree.alloc_ste([0; 16], Hit::Table(start_anchor));
        let to_miss_table = tree
            .always_hit(LookupType::DontCare)
            .with_hit_address(miss_address, 1);
        icm.write(end_anchor, 1, |_| to_miss_table.to_array())?;
        tree.write_at(0, LookupType::DontCare, NONE, icm)?;
        Ok(tree)
    }

    /// Leads the five-tuple that was searched for to `hit`, in place of any rule that has it now.
    pub fn set(&mut self, search: &Search, hit: RuleHit, icm: &mut Icm) -> Result<()> {
        icm.transaction(|icm| match search.positions[search.last] {
            Position { found: NONE, .. } => self.insert(search, hit, icm),
            Position { owner, found, .. } => {
                self.ste_mut(found).hit = Hit::Rule(hit);
                self.write(owner, found, icm)
            }
        })
    }

    /// Adds an STE to the table in which the search missed, and new tables for the lookups after it.
    fn insert(&mut self, search: &Search, hit: RuleHit, icm: &mut Icm) -> Result<()> {
        let Position {
            owner,
            mut previous,
            ..
        } = search.positions[search.last];
        let (tag, remaining) = (
            search.lookups[search.last].1,
            &search.lookups[search.last + 1..],
        );
        let is_full = self.table(owner).ste_count as usize == self.table(owner).buckets.len();

        // Everything that can run out is allocated before the host's copy changes.
        reserve(&mut self.stes, MAX_LOOKUPS)?;
        let new_tables = match remaining.len() {
            0 => 0,
            len => icm.alloc(len.next_power_of_two())?,
        };
        // After a rehash the tag may collide even if it does not now.
        let collision_index = match is_full || previous != NONE {
            true => icm.alloc(1)?,
            false => IN_TABLE,
        };
        if is_full {
            self.rehash(owner, icm)?;
            previous = self.search_table(owner, &tag).previous;
        }

        let hit = self.write_new_tables(remaining, new_tables, hit, icm)?;
        let id = self.alloc_ste(tag, hit);
        let (hash, table) = (self.ste(id).hash, self.table_mut(owner));
        table.ste_count += 1;
        if previous == NONE {
            let bucket = table.bucket_of(hash);
            table.buckets[bucket] = id;
            self.write(owner, id, icm)?;
            if collision_index != IN_TABLE {
                icm.free(collision_index, 1);
            }
        } else {
            self.ste_mut(id).collision_index = collision_index;
            self.ste_mut(previous).next = id;
            self.write(owner, id, icm)?;
            self.write(owner, previous, icm)?;
        }
        if is_full {
            // Rewriting the STE that points to the table switches frames over to the new copy.
            self.write(search.positions[search.last - 1].owner, owner, icm)?;
        }
        Ok(())
    }

    /// Creates a table of one STE for each of `lookups`, the last of which leads to `hit`. Returns
    /// the way into the first. The tables are adjacent from `icm_index` on, so one post writes them.
    #[inline(always)]
    fn write_new_tables(
        &mut self,
        lookups: &[Lookup],
        icm_index: u32,
        hit: RuleHit,
        icm: &mut Icm,
    ) -> Result<Hit> {
        let (mut hit, mut ids) = (Hit::Rule(hit), [NONE; MAX_LOOKUPS]);
        for (nth, &(lookup_type, tag)) in lookups.iter().enumerate().rev() {
            ids[nth] = self.alloc_ste(tag, hit);
            hit = Hit::Table(HashTable {
                buckets: Buckets::One(ids[nth]),
                icm_index: icm_index + nth as u32,
                ste_count: 1,
                lookup_type,
            });
        }
        if !lookups.is_empty() {
            let encode = |nth: usize| self.encode(lookups[nth].0, ids[nth]).to_array();
            icm.write(icm_index, lookups.len(), encode)?;
            for unused in lookups.len()..lookups.len().next_power_of_two() {
                icm.free(icm_index + unused as u32, 1);
            }
        }
        Ok(hit)
    }

    /// Writes a copy of a table with more buckets. Frames use the old table until the caller
    /// rewrites `owner`.
    fn rehash(&mut self, owner: SteId, icm: &mut Icm) -> Result<()> {
        let old = self.table(owner);
        let growth = if old.buckets.len() < LARGE_TABLE {
            4
        } else {
            2
        };
        let (len, lookup_type) = (growth * old.buckets.len(), old.lookup_type);

        // The first pass lists the STEs and counts the collisions, so that all ICM can be allocated
        // before anything changes. It walks the miss lists breadth first, which lets it prefetch.
        let (mut ids, mut buckets, mut collisions) = (Vec::new(), Vec::new(), 0);
        reserve(&mut ids, old.ste_count as usize)?;
        ids.extend(old.buckets.iter().filter(|&&id| id != NONE));
        reserve(&mut buckets, len)?;
        buckets.resize(len, NONE);
        for nth in 0..old.ste_count as usize {
            self.prefetch_ste(ids.get(nth + PREFETCH_DISTANCE));
            let ste = self.ste(ids[nth]);
            let head = &mut buckets[ste.hash as usize & (len - 1)];
            collisions += usize::from(std::mem::replace(head, ids[nth]) != NONE);
            ids.extend(Some(ste.next).filter(|&next| next != NONE));
        }
        let icm_index = icm.alloc(len)?;
        let mut collision_indices = Vec::new();
        reserve(&mut collision_indices, collisions)?;
        for _ in 0..collisions {
            collision_indices.push(icm.alloc(1)?);
        }

        // The second pass puts each STE at the head of its new bucket. The STE that it displaces
        // becomes a collision entry, and is written at once.
        buckets.fill(NONE);
        for (nth, &id) in ids.iter().enumerate() {
            self.prefetch_ste(ids.get(nth + PREFETCH_DISTANCE));
            let ste = self.ste_mut(id);
            let displaced = std::mem::replace(&mut buckets[ste.hash as usize & (len - 1)], id);
            if ste.collision_index != IN_TABLE {
                icm.free(ste.collision_index, 1);
            }
            (ste.next, ste.collision_index) = (displaced, IN_TABLE);
            if displaced != NONE {
                let collision_index = collision_indices.pop().expect("they were counted");
                self.ste_mut(displaced).collision_index = collision_index;
                self.write_at(collision_index, lookup_type, displaced, icm)?;
            }
        }
        let empty = self.encode(lookup_type, NONE).to_array();
        icm.write(icm_index, len, |bucket| {
            self.prefetch_ste(buckets.get(bucket + growth * PREFETCH_DISTANCE));
            match buckets[bucket] {
                NONE => empty,
                id => self.encode(lookup_type, id).to_array(),
            }
        })?;
        let table = self.table_mut(owner);
        icm.free(table.icm_index, len / growth);
        (table.buckets, table.icm_index) = (Buckets::Many(buckets.into()), icm_index);
        Ok(())
    }

    /// Removes the STE that the search found, with the tables that hold nothing else.
    pub fn remove(&mut self, search: &Search, icm: &mut Icm) -> Result<()> {
        icm.check_usable()?;
        // One write unlinks the rule from the last table that other rules use too.
        let positions = &search.positions[..=search.last];
        let is_shared = |position: &Position| self.table(position.owner).ste_count > 1;
        let last_shared = positions.iter().rposition(is_shared).unwrap_or(0);
        for position in &positions[last_shared + 1..] {
            let table = self.table_mut(position.owner);
            let buckets = std::mem::replace(&mut table.buckets, Buckets::One(NONE));
            icm.free(table.icm_index, buckets.len());
            self.free_ste(position.found);
        }
        let Position {
            owner,
            previous,
            found,
        } = positions[last_shared];
        let Ste {
            hash,
            collision_index,
            next,
            ..
        } = *self.ste(found);
        self.free_ste(found);
        let table = self.table_mut(owner);
        table.ste_count -= 1;
        if previous != NONE {
            icm.free(collision_index, 1);
            self.ste_mut(previous).next = next;
            return self.write(owner, previous, icm);
        }
        // The STE was the first of its bucket, so the second moves into the table in its place.
        let (bucket, lookup_type) = (table.bucket_of(hash), table.lookup_type);
        table.buckets[bucket] = next;
        let icm_index = table.icm_index + bucket as u32;
        if next != NONE {
            icm.free(
                std::mem::replace(&mut self.ste_mut(next).collision_index, IN_TABLE),
                1,
            );
        }
        self.write_at(icm_index, lookup_type, next, icm)
    }
}
