//! Software's part of the card's memory, and which of its entries a frame can reach.
//!
//! An entry is *linked* while a software-owned flow table leads to it. It is checked when it
//! becomes so and whenever it is then written, since a frame may come at any time. Once unlinked it
//! is *stale* until the next SYNC_STEERING: the card may still have it cached.

use std::collections::hash_map::Entry as Place;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::ste::{Entry, Raw, can_hit};
use crate::mlx5::icm_map::{ENTRY, Target, is_entry};
use crate::range::range_at;

/// The entries in one block of an SW_ICM object. Only blocks that were touched are stored.
const PER_BLOCK: usize = 64;
const BLOCK: u64 = PER_BLOCK as u64 * ENTRY;
const REUSED: &str = "was unlinked, and is reused without a SYNC_STEERING since";

#[derive(Clone, Copy)]
struct Slot {
    raw: Raw,
    /// A bit for each byte.
    written: u64,
    /// The links to it alone, and the linked hash tables that it is part of.
    links: u32,
    /// It is stale for a write that comes after fewer syncs than this.
    fresh_from: u64,
    /// Whether it was written while stale.
    rewritten: bool,
}

const EMPTY: Slot = Slot {
    raw: [0; _],
    written: 0,
    links: 0,
    fresh_from: 0,
    rewritten: false,
};

struct HashTable {
    links: u32,
    /// Whether all of it had been written, so that its entries count as linked.
    whole: bool,
}

/// One write, or the creation or end of a flow table.
struct Change {
    gvmi: u32,
    /// How many SYNC_STEERING commands came before it.
    syncs: u64,
    /// The first thing that is wrong with it.
    fault: Option<String>,
}

impl Change {
    #[cold]
    fn blame(&mut self, entry: u64, text: &str) {
        self.fault
            .get_or_insert_with(|| format!("the steering entry at {entry:#x} {text}"));
    }
}

#[derive(Default)]
pub struct Icm {
    /// The SW_ICM objects.
    pub objects: BTreeMap<u32, Range<u64>>,
    blocks: HashMap<u64, Box<[Slot; PER_BLOCK]>>,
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

impl Icm {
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

    fn slot(&self, entry: u64) -> &Slot {
        let block = self.blocks.get(&(entry - entry % BLOCK));
        block.map_or(&EMPTY, |slots| &slots[(entry % BLOCK / ENTRY) as usize])
    }

    fn slot_mut(&mut self, entry: u64) -> &mut Slot {
        let block = self.blocks.entry(entry - entry % BLOCK);
        &mut block.or_insert_with(|| Box::new([EMPTY; _]))[(entry % BLOCK / ENTRY) as usize]
    }

    /// The error goes on from "the entry".
    pub fn entry(&self, entry: u64, gvmi: u32) -> Result<Entry, String> {
        match self.slot(entry) {
            slot if slot.written == u64::MAX => Entry::decode(&slot.raw, gvmi),
            _ => Err(self.absence(entry).into()),
        }
    }

    #[cold]
    fn absence(&self, entry: u64) -> &'static str {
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
        let mut change = Change {
            gvmi,
            syncs,
            fault: None,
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
                    change.blame(entry, REUSED);
                }
            }
        }
        // The new links come first, so that what stays linked is never stale.
        for &(entry, _) in &updated {
            let targets = self.inspect(entry, &mut change);
            self.link(targets.into_iter().flatten().collect(), &mut change);
        }
        // Both drivers free a collision entry just before they unlink it, and that may be what
        // makes them sync. So the first update after a sync leaves no miss chain stale.
        let races = !updated.is_empty() && self.syncs_at_update < syncs;
        for (_, [hit, miss]) in updated {
            self.syncs_at_update = self.syncs_at_update.max(syncs);
            self.unlink(miss, gvmi, if races { syncs } else { syncs + 1 });
            self.unlink(hit, gvmi, syncs + 1);
        }
        change.fault.map_or(Ok(()), Err)
    }

    /// Links the root of a new flow table, unless something is wrong with what it leads to.
    pub fn add_root(&mut self, root: u64, gvmi: u32) -> Result<(), String> {
        if !is_entry(root) {
            return Err(format!("the root {root:#x} is no entry of steering ICM"));
        }
        let mut change = Change {
            gvmi,
            syncs: self.syncs,
            fault: None,
        };
        self.link(vec![Target::entry(root)], &mut change);
        if change.fault.is_some() {
            self.unlink(Some(Target::entry(root)), gvmi, 0);
        }
        change.fault.map_or(Ok(()), Err)
    }

    /// Drivers destroy a table without waiting for their last writes to it. While those are
    /// `under_way`, they could not be told from reuse.
    pub fn remove_root(&mut self, root: u64, gvmi: u32, under_way: bool) {
        let fresh_from = if under_way { 0 } else { self.syncs + 1 };
        self.unlink(Some(Target::entry(root)), gvmi, fresh_from);
    }

    /// An entry that makes no sense leads nowhere.
    fn targets(&self, entry: u64, gvmi: u32) -> [Option<Target>; 2] {
        self.entry(entry, gvmi)
            .map_or([None; 2], |entry| entry.targets())
    }

    /// As `targets`, for an entry that has to make sense.
    fn inspect(&self, entry: u64, change: &mut Change) -> [Option<Target>; 2] {
        let decoded = self.entry(entry, change.gvmi);
        let decoded = decoded.inspect_err(|text| change.blame(entry, text));
        decoded.map_or([None; 2], |entry| entry.targets())
    }

    /// Counts a link to a hash table. Returns whether its entries gain one.
    fn link_table(&mut self, start: u64, count: u64, change: &mut Change) -> bool {
        if let Some(table) = self.tables.get_mut(&(start, count)) {
            table.links += 1;
            return false;
        }
        let hole = entries(start, count).find(|&entry| self.slot(entry).written != u64::MAX);
        if let Some(entry) = hole {
            change.blame(entry, self.absence(entry));
        }
        let whole = hole.is_none();
        self.tables
            .insert((start, count), HashTable { links: 1, whole });
        whole
    }

    /// Returns whether its entries lose a link.
    fn unlink_table(&mut self, start: u64, count: u64) -> bool {
        let Place::Occupied(mut table) = self.tables.entry((start, count)) else {
            return false;
        };
        table.get_mut().links -= 1;
        table.get().links == 0 && table.remove().whole
    }

    fn link(&mut self, mut pending: Vec<Target>, change: &mut Change) {
        while let Some(target) = pending.pop() {
            let Target::Entries { start, count } = target else {
                continue;
            };
            if count > 1 && !self.link_table(start, count, change) {
                continue;
            }
            for entry in entries(start, count) {
                let slot = self.slot_mut(entry);
                slot.links += 1;
                if slot.links == 1 {
                    if slot.rewritten && change.syncs < slot.fresh_from {
                        change.blame(entry, REUSED);
                    }
                    pending.extend(self.inspect(entry, change).into_iter().flatten());
                }
            }
        }
    }

    fn unlink(&mut self, target: Option<Target>, gvmi: u32, fresh_from: u64) {
        let mut pending = Vec::from_iter(target);
        while let Some(target) = pending.pop() {
            let Target::Entries { start, count } = target else {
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
