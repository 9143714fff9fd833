//! Software's part of the card's memory, and which of its entries a frame can reach.
//!
//! An entry is *linked* while a software-owned flow table leads to it. It is checked when it
//! becomes so and whenever it is then written, since a frame may come at any time. Once unlinked it
//! is *stale* until the next SYNC_STEERING: the card may still have it cached.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::ste::{RawSte, Ste, can_hit};
use crate::mlx5::icm_map::{ENTRY, SteTarget, is_entry};
use crate::range::range_at;

/// The entries in one block of an SW_ICM object. Only blocks that were touched are stored.
const PER_BLOCK: usize = 64;
const BLOCK: u64 = PER_BLOCK as u64 * ENTRY;
const REUSED: &str = "was unlinked, and is reused without a SYNC_STEERING since";

#[derive(Clone, Copy)]
struct SteSlot {
    raw: RawSte,
    /// A bit for each byte.
    written: u64,
    /// The links to it alone, and the linked hash tables that it is part of.
    links: u32,
    /// It is stale for a write that comes after fewer syncs than this.
    fresh_from: u64,
    /// Whether it was written while stale.
    rewritten: bool,
}

const EMPTY: SteSlot = SteSlot {
    raw: [0; _],
    written: 0,
    links: 0,
    fresh_from: 0,
    rewritten: false,
};

struct HashTable {
    links: u32,
    /// Whether all of it had been written, so that its entries count as linked.
    complete: bool,
}

/// One write, or the creation or end of a flow table.
struct Update {
    gvmi: u32,
    /// How many SYNC_STEERING commands came before it.
    syncs: u64,
    /// The first thing that is wrong with it.
    error: Option<String>,
}

impl Update {
    #[cold]
    fn fail(&mut self, entry: u64, text: &str) {
        self.error
            .get_or_insert_with(|| format!("the steering entry at {entry:#x} {text}"));
    }
}

#[derive(Default)]
pub struct SwIcm {
    /// The SW_ICM objects.
    pub objects: BTreeMap<u32, Range<u64>>,
    blocks: HashMap<u64, Box<[SteSlot; PER_BLOCK]>>,
    /// By start and number of entries.
    tables: HashMap<(u64, u64), HashTable>,
    syncs: u64,
    /// How many syncs came before the latest write to a linked entry.
    syncs_at_update: u64,
}

fn entries(start: u64, count: u64) -> impl Iterator<Item = u64> {
    (0..count).map(move |index| start + index * ENTRY)
}

/// Cuts an access into the address of each entry, its bytes in that entry, and those in the access.
fn pieces(address: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let bytes = range_at(address, len as u64);
    let starts = (address - address % ENTRY..bytes.end).step_by(ENTRY as usize);
    starts.filter(move |_| len != 0).map(move |entry| {
        let (start, end) = (
            entry.max(address),
            entry.saturating_add(ENTRY).min(bytes.end),
        );
        let from = |base: u64| (start - base) as usize..(end - base) as usize;
        (entry, from(entry), from(address))
    })
}

impl SwIcm {
    pub fn object_of(&self, range: &Range<u64>) -> Option<u32> {
        let holds = |object: &Range<u64>| object.start <= range.start && range.end <= object.end;
        let mut objects = self.objects.iter();
        objects.find_map(|(&id, object)| holds(object).then_some(id))
    }

    pub fn linked_entry_of(&self, id: u32) -> Option<u64> {
        let object = self.objects.get(&id)?;
        let blocks = self
            .blocks
            .iter()
            .filter(|(start, _)| object.contains(start));
        let linked = blocks.filter_map(|(start, slots)| {
            let index = slots.iter().position(|slot| slot.links != 0)?;
            Some(start + index as u64 * ENTRY)
        });
        linked.min()
    }

    pub fn free(&mut self, id: u32) {
        if let Some(object) = self.objects.remove(&id) {
            self.blocks.retain(|start, _| !object.contains(start));
        }
    }

    pub fn sync(&mut self) {
        self.syncs += 1;
    }

    fn slot(&self, entry: u64) -> &SteSlot {
        let block = self.blocks.get(&(entry - entry % BLOCK));
        block.map_or(&EMPTY, |slots| &slots[(entry % BLOCK / ENTRY) as usize])
    }

    fn slot_mut(&mut self, entry: u64) -> &mut SteSlot {
        let block = self.blocks.entry(entry - entry % BLOCK);
        &mut block.or_insert_with(|| Box::new([EMPTY; _]))[(entry % BLOCK / ENTRY) as usize]
    }

    /// The error goes on from "the entry".
    pub fn entry(&self, entry: u64, gvmi: u32) -> Result<Ste, String> {
        match self.slot(entry) {
            slot if slot.written == u64::MAX => Ste::decode(&slot.raw, gvmi),
            _ => Err(self.why_missing(entry).into()),
        }
    }

    #[cold]
    fn why_missing(&self, entry: u64) -> &'static str {
        match self.object_of(&range_at(entry, ENTRY)) {
            Some(_) => "is linked, but was never written in full",
            None => "is linked, but is outside allocated ICM",
        }
    }

    /// What was never written reads as zero.
    pub fn read(&self, address: u64, data: &mut [u8]) {
        for (entry, within, piece) in pieces(address, data.len()) {
            data[piece].copy_from_slice(&self.slot(entry).raw[within]);
        }
    }

    /// Stores a write that was posted before the latest `overtaken_by` syncs, whatever is wrong
    /// with it.
    pub fn write(
        &mut self,
        address: u64,
        data: &[u8],
        gvmi: u32,
        overtaken_by: usize,
    ) -> Result<(), String> {
        let syncs = self.syncs - overtaken_by as u64;
        let mut update = Update {
            gvmi,
            syncs,
            error: None,
        };
        let mut updated = Vec::new();
        for (entry, within, piece) in pieces(address, data.len()) {
            if self.slot(entry).links != 0 {
                updated.push((entry, self.targets(entry, gvmi)));
            }
            let slot = self.slot_mut(entry);
            slot.written |= u64::MAX >> (ENTRY as usize - within.len()) << within.start;
            slot.raw[within].copy_from_slice(&data[piece]);
            if slot.links == 0 && syncs < slot.fresh_from {
                // Linux empties each entry of a rule after it has unlinked it.
                slot.rewritten = true;
                if can_hit(&slot.raw) {
                    update.fail(entry, REUSED);
                }
            }
        }
        // The new links come first, so that what stays linked is never stale.
        for &(entry, _) in &updated {
            let targets = self.checked_targets(entry, &mut update);
            self.link(targets.into_iter().flatten().collect(), &mut update);
        }
        // Both drivers free a collision entry just before they unlink it, and that may be what
        // makes them sync. So the first update after a sync leaves no miss chain stale.
        let races = !updated.is_empty() && self.syncs_at_update < syncs;
        for (_, [hit, miss]) in updated {
            self.syncs_at_update = self.syncs_at_update.max(syncs);
            self.unlink(miss, gvmi, if races { syncs } else { syncs + 1 });
            self.unlink(hit, gvmi, syncs + 1);
        }
        update.error.map_or(Ok(()), Err)
    }

    /// Links the root of a new flow table, unless something is wrong with what it leads to.
    pub fn add_root(&mut self, root: u64, gvmi: u32) -> Result<(), String> {
        if !is_entry(root) {
            return Err(format!("the root {root:#x} is no entry of steering ICM"));
        }
        let mut update = Update {
            gvmi,
            syncs: self.syncs,
            error: None,
        };
        self.link(vec![SteTarget::entry(root)], &mut update);
        if update.error.is_some() {
            self.unlink(Some(SteTarget::entry(root)), gvmi, 0);
        }
        update.error.map_or(Ok(()), Err)
    }

    /// Drivers destroy a table without waiting for their last writes to it. While those are
    /// `writes_pending`, they could not be told from reuse.
    pub fn remove_root(&mut self, root: u64, gvmi: u32, writes_pending: bool) {
        let fresh_from = if writes_pending { 0 } else { self.syncs + 1 };
        self.unlink(Some(SteTarget::entry(root)), gvmi, fresh_from);
    }

    /// An entry that makes no sense leads nowhere.
    fn targets(&self, entry: u64, gvmi: u32) -> [Option<SteTarget>; 2] {
        self.entry(entry, gvmi)
            .map_or([None; 2], |entry| entry.targets())
    }

    /// As `targets`, for an entry that has to make sense.
    fn checked_targets(&self, entry: u64, update: &mut Update) -> [Option<SteTarget>; 2] {
        let decoded = self.entry(entry, update.gvmi);
        let decoded = decoded.inspect_err(|text| update.fail(entry, text));
        decoded.map_or([None; 2], |entry| entry.targets())
    }

    /// Counts a link to a hash table. Returns whether its entries gain one.
    fn link_table(&mut self, start: u64, count: u64, update: &mut Update) -> bool {
        if let Some(table) = self.tables.get_mut(&(start, count)) {
            table.links += 1;
            return false;
        }
        let hole = entries(start, count).find(|&entry| self.slot(entry).written != u64::MAX);
        if let Some(entry) = hole {
            update.fail(entry, self.why_missing(entry));
        }
        let complete = hole.is_none();
        self.tables
            .insert((start, count), HashTable { links: 1, complete });
        complete
    }

    /// Returns whether its entries lose a link.
    fn unlink_table(&mut self, start: u64, count: u64) -> bool {
        let Entry::Occupied(mut table) = self.tables.entry((start, count)) else {
            return false;
        };
        table.get_mut().links -= 1;
        table.get().links == 0 && table.remove().complete
    }

    fn link(&mut self, mut pending: Vec<SteTarget>, update: &mut Update) {
        while let Some(target) = pending.pop() {
            let SteTarget::Entries { start, count } = target else {
                continue;
            };
            if count > 1 && !self.link_table(start, count, update) {
                continue;
            }
            for entry in entries(start, count) {
                let slot = self.slot_mut(entry);
                slot.links += 1;
                if slot.links == 1 {
                    if slot.rewritten && update.syncs < slot.fresh_from {
                        update.fail(entry, REUSED);
                    }
                    pending.extend(self.checked_targets(entry, update).into_iter().flatten());
                }
            }
        }
    }

    fn unlink(&mut self, target: Option<SteTarget>, gvmi: u32, fresh_from: u64) {
        let mut pending = Vec::from_iter(target);
        while let Some(target) = pending.pop() {
            let SteTarget::Entries { start, count } = target else {
                continue;
            };
            if count > 1 && !self.unlink_table(start, count) {
                continue;
            }
            for entry in entries(start, count) {
                let slot = self.slot_mut(entry);
                slot.links -= 1;
                if slot.links == 0 {
                    (slot.fresh_from, slot.rewritten) = (fresh_from, false);
                    pending.extend(self.targets(entry, gvmi).into_iter().flatten());
                }
            }
        }
    }
}
