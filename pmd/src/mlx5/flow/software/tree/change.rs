//! Adding and removing leaves. Every change writes what is new first, and then the one entry that
//! leads there, so a frame sees all of it or none.

use super::{Heads, Hit, Id, Leaf, NONE, Node, Spot, Table, Trail, Tree};
use crate::error::Result;
use crate::layout::Layout;
use crate::mlx5::flow::software::icm::Icm;
use crate::mlx5::flow::software::reserve;
use crate::mlx5::flow::software::tuple::MAX_STEPS;
use crate::mlx5::layout::software::Lookup;

/// A full table grows fourfold, as under Linux. From so many buckets on, 4 MiB, it only doubles.
const LARGE: usize = 1 << 16;
/// While a table is copied, its nodes are fetched so many places ahead.
const AHEAD: usize = 32;

impl Tree {
    /// Writes an empty tree whose root is entry 0. Frames that it has no leaf for go to `rest`.
    pub fn create(icm: &mut Icm, gvmi: u16, rest: u64) -> Result<Tree> {
        let end = icm.take(1)?;
        let mut tree = Tree {
            nodes: Vec::new(),
            unused: NONE,
            start: icm.address(0),
            end: icm.address(end),
            gvmi,
        };
        let root = Table {
            heads: Heads::One(NONE),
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
        reserve(&mut self.nodes, MAX_STEPS)?;
        // Each further step gets a table of one entry. They lie in a row, so one post writes them.
        let row = match below.len() {
            0 => 0,
            len => icm.take(len.next_power_of_two())?,
        };
        let spill = match full || before != NONE {
            true => icm.take(1)?,
            false => 0,
        };
        if full {
            self.grow(owner, icm)?;
            before = self.seek(owner, &tag).before;
        }

        let (mut hit, mut ids) = (Hit::Leaf(leaf), [NONE; MAX_STEPS]);
        for (nth, &(lookup, tag)) in below.iter().enumerate().rev() {
            ids[nth] = self.keep(tag, hit);
            hit = Hit::Table(Table {
                heads: Heads::One(ids[nth]),
                first: row + nth as u32,
                nodes: 1,
                lookup,
            });
        }
        if !below.is_empty() {
            let entry = |nth: usize| self.entry(below[nth].0, ids[nth]).to_array();
            icm.write(row, below.len(), entry)?;
            for spare in below.len()..below.len().next_power_of_two() {
                icm.retire(row + spare as u32, 1);
            }
        }
        let id = self.keep(tag, hit);
        let (hash, table) = (self.node(id).hash, self.table_mut(owner));
        table.nodes += 1;
        if before == NONE {
            let bucket = table.bucket(hash);
            table.heads[bucket] = id;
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
        let growth = if old.heads.len() < LARGE { 4 } else { 2 };
        let (len, lookup) = (growth * old.heads.len(), old.lookup);
        // Breadth first, so that no load waits for the one before it.
        let (mut members, mut heads, mut collisions) = (Vec::new(), Vec::new(), 0);
        reserve(&mut members, old.nodes as usize)?;
        members.extend(old.heads.iter().filter(|&&id| id != NONE));
        reserve(&mut heads, len)?;
        heads.resize(len, NONE);
        for nth in 0..old.nodes as usize {
            self.prefetch_node(members.get(nth + AHEAD));
            let node = &self.nodes[members[nth] as usize];
            let head = &mut heads[node.hash as usize & (len - 1)];
            collisions += usize::from(std::mem::replace(head, members[nth]) != NONE);
            members.extend(Some(node.next).filter(|&next| next != NONE));
        }
        let first = icm.take(len)?;
        let mut spills = Vec::new();
        reserve(&mut spills, collisions)?;
        for _ in 0..collisions {
            spills.push(icm.take(1)?);
        }

        heads.fill(NONE);
        for (nth, &id) in members.iter().enumerate() {
            self.prefetch_node(members.get(nth + AHEAD));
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
        icm.write(first, len, |bucket| {
            self.prefetch_node(heads.get(bucket + growth * AHEAD));
            match heads[bucket] {
                NONE => empty,
                id => self.entry(lookup, id).to_array(),
            }
        })?;
        let table = self.table_mut(owner);
        icm.retire(table.first, len / growth);
        (table.heads, table.first) = (Heads::Many(heads.into()), first);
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
            let heads = std::mem::replace(&mut table.heads, Heads::One(NONE));
            icm.retire(table.first, heads.len());
            self.discard(spot.node);
        }
        let Node {
            hash, spill, next, ..
        } = *self.node(node);
        self.discard(node);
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
