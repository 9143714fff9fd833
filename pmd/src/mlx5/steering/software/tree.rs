//! Hash tables of steering entries, with the host's copy of each.
//!
//! An entry that matches leads to the table of the next lookup, or out of the tree. One that does
//! not leads along its bucket's chain, and the last of those to the end entry. Every change writes
//! what is new first and then the one entry that leads there, so a frame sees all of it or none.

use super::icm::Icm;
use super::tuple::{MAX_STEPS, Step, byte_mask, mask};
use crate::error::Result;
use crate::ether::RuleId;
use crate::layout::{Layout, Value};
use crate::mlx5::layout::software::*;

/// A full table is replaced by one with so many times the buckets.
const GROWTH: usize = 4;

/// Where a rule sends its frames.
#[derive(Clone, Copy)]
pub(super) struct Leaf {
    pub rule: RuleId,
    pub address: u64,
    /// Zero for none.
    pub flow_tag: u32,
}

enum Hit {
    Table(Table),
    Leaf(Leaf),
}

/// A node's place in the tree's list. The first is in no chain: it only owns the root table.
type Id = u32;
const NONE: Id = 0;

struct Node {
    tag: Tag,
    hash: u32,
    /// Its entry, or zero for the first of a chain, which lies in the table itself.
    spill: u32,
    next: Id,
    hit: Hit,
}

struct Table {
    /// The first of each chain. They are a power of two, and no fewer than the nodes.
    heads: Box<[Id]>,
    first: u32,
    nodes: u32,
    lookup: Lookup,
}

/// Where a search in the table of `owner` ended: at `node`, or if that is none, past the chain.
#[derive(Clone, Copy, Default)]
struct Spot {
    owner: Id,
    before: Id,
    node: Id,
}

/// The card's CRC-32 starts from zero and is not inverted at the end.
fn hash(tag: &Tag) -> u32 {
    let mut crc = crc32fast::Hasher::new_with_initial(!0);
    crc.update(tag);
    (!crc.finalize()).swap_bytes()
}

impl Table {
    fn bucket(&self, hash: u32) -> usize {
        hash as usize & (self.heads.len() - 1)
    }
}

pub(super) struct Tree {
    nodes: Vec<Node>,
    unused: Vec<Id>,
    /// The address of entry 0, and that of the end entry.
    start: u64,
    end: u64,
    /// The function's number on the card, which is the top of every address.
    gvmi: u16,
}

/// The host's copy.
impl Tree {
    fn node(&mut self, id: Id) -> &mut Node {
        &mut self.nodes[id as usize]
    }

    fn table(&self, owner: Id) -> &Table {
        match &self.nodes[owner as usize].hit {
            Hit::Table(table) => table,
            Hit::Leaf(_) => unreachable!("only a path's last step has a leaf"),
        }
    }

    fn table_mut(&mut self, owner: Id) -> &mut Table {
        match &mut self.node(owner).hit {
            Hit::Table(table) => table,
            Hit::Leaf(_) => unreachable!("only a path's last step has a leaf"),
        }
    }

    fn keep(&mut self, tag: Tag, hit: Hit) -> Id {
        let node = Node {
            tag,
            hash: hash(&tag),
            spill: 0,
            next: NONE,
            hit,
        };
        let Some(id) = self.unused.pop() else {
            self.nodes.push(node);
            return self.nodes.len() as Id - 1;
        };
        *self.node(id) = node;
        id
    }

    #[inline(always)]
    fn seek(&self, owner: Id, tag: &Tag) -> Spot {
        let table = self.table(owner);
        let (mut before, mut node) = match *table.heads {
            [only] => (NONE, only),
            _ => (NONE, table.heads[table.bucket(hash(tag))]),
        };
        while node != NONE && self.nodes[node as usize].tag != *tag {
            (before, node) = (node, self.nodes[node as usize].next);
        }
        Spot {
            owner,
            before,
            node,
        }
    }

    /// Searches each table of `path`, up to the first that lacks its tag.
    pub fn find<'a>(&self, path: &'a [Step]) -> Trail<'a> {
        let (mut spots, mut last, mut owner) = ([Spot::default(); MAX_STEPS], 0, NONE);
        loop {
            spots[last] = self.seek(owner, &path[last].1);
            owner = spots[last].node;
            if owner == NONE || last + 1 == path.len() {
                return Trail { path, spots, last };
            }
            last += 1;
        }
    }

    pub fn leaf(&self, trail: &Trail) -> Option<&Leaf> {
        match &self.nodes[trail.spots[trail.last].node as usize].hit {
            Hit::Leaf(leaf) => Some(leaf),
            Hit::Table(_) => None,
        }
    }
}

/// How far a path was found. It is good until the tree changes.
pub(super) struct Trail<'a> {
    path: &'a [Step],
    spots: [Spot; MAX_STEPS],
    last: usize,
}

/// The card's entries.
impl Tree {
    fn address(&self, entry: u32) -> u64 {
        self.start + u64::from(entry) * Ste::SIZE as u64
    }

    /// An entry that matches every frame, and leads nowhere yet.
    #[inline(always)]
    fn blank(&self, lookup: Lookup) -> Ste {
        Ste {
            entry_format: lookup.mode(),
            match_definer: lookup.index(),
            hash_definer: Lookup::Nothing.index(),
            gvmi: self.gvmi,
            hit_gvmi: self.gvmi,
            miss_gvmi: self.gvmi,
            ..Ste::ZERO
        }
    }

    /// A node's entry, or for none that of an empty bucket.
    #[inline(always)]
    fn entry(&self, lookup: Lookup, id: Id) -> Ste {
        let (mut entry, node) = (self.blank(lookup), &self.nodes[id as usize]);
        entry = entry.missing_to(match node.next {
            NONE => self.end,
            next => self.address(self.nodes[next as usize].spill),
        });
        if id == NONE {
            entry.tag[0] = NEVER;
            return entry;
        }
        (entry.tag, entry.mask) = (node.tag, mask(lookup));
        match &node.hit {
            Hit::Table(next) => {
                entry.next_entry_format = next.lookup.mode();
                entry.hash_definer = next.lookup.index();
                entry.byte_mask = byte_mask(next.lookup);
                entry.hitting(self.address(next.first), next.heads.len() as u32)
            }
            Hit::Leaf(leaf) => {
                if leaf.flow_tag != 0 {
                    (entry.action, entry.flow_tag) = (ACTION_FLOW_TAG, leaf.flow_tag);
                }
                entry.hitting(leaf.address, 1)
            }
        }
    }

    fn write_at(&self, place: u32, lookup: Lookup, id: Id, icm: &mut Icm) -> Result<()> {
        icm.write(place, 1, |_| self.entry(lookup, id).to_array())
    }

    fn write(&self, owner: Id, id: Id, icm: &mut Icm) -> Result<()> {
        let (table, node) = (self.table(owner), &self.nodes[id as usize]);
        let place = match node.spill {
            0 => table.first + table.bucket(node.hash) as u32,
            spill => spill,
        };
        self.write_at(place, table.lookup, id, icm)
    }
}

/// Changes.
impl Tree {
    /// Writes an empty tree whose root is entry 0. Frames that it has no leaf for go to `rest`.
    pub fn create(icm: &mut Icm, gvmi: u16, rest: u64) -> Result<Tree> {
        let end = icm.take(1)?;
        let mut tree = Tree {
            nodes: Vec::new(),
            unused: Vec::new(),
            start: icm.address(0),
            end: icm.address(end),
            gvmi,
        };
        let root = Table {
            heads: Box::new([NONE]),
            first: 0,
            nodes: 0,
            lookup: Lookup::Nothing,
        };
        tree.keep([0; 16], Hit::Table(root));
        icm.write(end, 1, |_| {
            tree.blank(Lookup::Nothing).hitting(rest, 1).to_array()
        })?;
        tree.write_at(0, Lookup::Nothing, NONE, icm)?;
        Ok(tree)
    }

    /// Adds a leaf at the end of the trail's path, or replaces the one there.
    pub fn set(&mut self, trail: &Trail, leaf: Leaf, icm: &mut Icm) -> Result<()> {
        icm.change(|icm| match trail.spots[trail.last] {
            Spot { node: NONE, .. } => self.add(trail, leaf, icm),
            Spot { owner, node, .. } => {
                self.node(node).hit = Hit::Leaf(leaf);
                self.write(owner, node, icm)
            }
        })
    }

    fn add(&mut self, trail: &Trail, leaf: Leaf, icm: &mut Icm) -> Result<()> {
        let Spot {
            owner, mut before, ..
        } = trail.spots[trail.last];
        let (tag, below) = (trail.path[trail.last].1, &trail.path[trail.last + 1..]);
        let full = self.table(owner).nodes as usize == self.table(owner).heads.len();
        let mut places = [0; MAX_STEPS];
        for place in &mut places[..below.len() + usize::from(full || before != NONE)] {
            *place = icm.take(1)?;
        }
        let spill = places[below.len()];
        if full {
            self.grow(owner, icm)?;
            before = self.seek(owner, &tag).before;
        }

        // Each further step gets a table of one entry, the last first.
        let mut hit = Hit::Leaf(leaf);
        for (&(lookup, tag), first) in below.iter().zip(places).rev() {
            let id = self.keep(tag, hit);
            self.write_at(first, lookup, id, icm)?;
            hit = Hit::Table(Table {
                heads: Box::new([id]),
                first,
                nodes: 1,
                lookup,
            });
        }
        let id = self.keep(tag, hit);
        let (hash, table) = (self.node(id).hash, self.table_mut(owner));
        table.nodes += 1;
        if before == NONE {
            table.heads[table.bucket(hash)] = id;
            self.write(owner, id, icm)?;
            if spill != 0 {
                icm.retire(spill, 1);
            }
        } else {
            (self.node(id).spill, self.node(before).next) = (spill, id);
            self.write(owner, id, icm)?;
            self.write(owner, before, icm)?;
        }
        match full {
            true => self.write(trail.spots[trail.last - 1].owner, owner, icm),
            false => Ok(()),
        }
    }

    /// Writes a copy with more buckets, beside the table that frames still use.
    fn grow(&mut self, owner: Id, icm: &mut Icm) -> Result<()> {
        let old = self.table(owner);
        let (len, lookup) = (GROWTH * old.heads.len(), old.lookup);
        // Breadth first, so that no load waits for the one before it.
        let mut members: Vec<_> = old.heads.iter().copied().filter(|&id| id != NONE).collect();
        let (mut heads, mut collisions) = (vec![NONE; len].into_boxed_slice(), 0);
        for nth in 0..old.nodes as usize {
            let node = &self.nodes[members[nth] as usize];
            let head = &mut heads[node.hash as usize & (len - 1)];
            collisions += usize::from(std::mem::replace(head, members[nth]) != NONE);
            members.extend(Some(node.next).filter(|&next| next != NONE));
        }
        let first = icm.take(len)?;
        let spills = (0..collisions).map(|_| icm.take(1));
        let mut spills = spills.collect::<Result<Vec<_>>>()?;

        heads.fill(NONE);
        for id in members {
            let node = self.node(id);
            let next = std::mem::replace(&mut heads[node.hash as usize & (len - 1)], id);
            if node.spill != 0 {
                icm.retire(node.spill, 1);
            }
            (node.next, node.spill) = (next, 0);
            if next != NONE {
                let spill = spills.pop().expect("they were counted");
                self.node(next).spill = spill;
                self.write_at(spill, lookup, next, icm)?;
            }
        }
        let empty = self.entry(lookup, NONE).to_array();
        icm.write(first, len, |bucket| match heads[bucket] {
            NONE => empty,
            id => self.entry(lookup, id).to_array(),
        })?;
        let table = self.table_mut(owner);
        icm.retire(table.first, len / GROWTH);
        (table.heads, table.first) = (heads, first);
        Ok(())
    }

    /// Removes the trail's leaf, with the tables that hold nothing else.
    pub fn remove(&mut self, trail: &Trail, icm: &mut Icm) -> Result<()> {
        icm.check()?;
        let spots = &trail.spots[..=trail.last];
        let shared = |spot: &Spot| self.table(spot.owner).nodes > 1;
        let (
            Spot {
                owner,
                before,
                node,
            },
            lone,
        ) = match spots.iter().rposition(shared) {
            Some(at) => (spots[at], &spots[at + 1..]),
            None => (spots[0], &spots[1..]),
        };
        for spot in lone {
            let table = self.table_mut(spot.owner);
            icm.retire(table.first, std::mem::take(&mut table.heads).len());
            self.unused.push(spot.node);
        }
        self.unused.push(node);
        let Node {
            hash, spill, next, ..
        } = *self.node(node);
        let table = self.table_mut(owner);
        table.nodes -= 1;
        if before != NONE {
            icm.retire(spill, 1);
            self.node(before).next = next;
            return self.write(owner, before, icm);
        }
        // The second of a chain takes the place of the first.
        let (bucket, lookup) = (table.bucket(hash), table.lookup);
        table.heads[bucket] = next;
        let place = table.first + bucket as u32;
        if next != NONE {
            icm.retire(std::mem::take(&mut self.node(next).spill), 1);
        }
        self.write_at(place, lookup, next, icm)
    }
}

#[cfg(test)]
mod tests {
    /// From Linux's `crc32(0, tag, 16)` done bit by bit, with its bytes swapped.
    #[test]
    fn the_hash_is_the_cards() {
        let by_bits = |tag: [u8; 16]| {
            let bits = tag
                .into_iter()
                .flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1));
            let step =
                |crc: u32, bit: u8| (crc >> 1) ^ (((crc ^ u32::from(bit)) & 1) * 0xedb8_8320);
            bits.fold(0, step).swap_bytes()
        };
        for tag in [[0; 16], [0xff; 16], std::array::from_fn(|i| 17 * i as u8)] {
            assert_eq!(super::hash(&tag), by_bits(tag));
        }
    }
}
