//! Hash tables of steering entries, with the host's copy of each.
//!
//! An entry that matches leads to the table of the next lookup, or out of the tree. One that does
//! not leads along its bucket's chain, and the last of those to the end entry.

mod change;
mod entries;
mod heads;

use heads::Heads;

use super::tuple::{MAX_STEPS, Step};
use crate::ether::RuleId;
use crate::mem::prefetch;
use crate::mlx5::layout::software::{Lookup, Tag};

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

const CACHED_BUCKETS: usize = 1024;

struct Node {
    tag: Tag,
    hash: u32,
    /// Its entry, or zero for the first of a chain, which lies in the table itself.
    spill: u32,
    next: Id,
    hit: Hit,
}

struct Table {
    /// They are a power of two, and no fewer than the nodes.
    heads: Heads,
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
    /// The first of a chain of nodes that no table has.
    unused: Id,
    /// The address of entry 0, and that of the end entry.
    start: u64,
    end: u64,
    /// The function's number on the card, which is the top of every address.
    gvmi: u16,
}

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
        let id = self.unused;
        if id == NONE {
            self.nodes.push(node);
            return self.nodes.len() as Id - 1;
        }
        self.unused = std::mem::replace(self.node(id), node).next;
        id
    }

    fn discard(&mut self, id: Id) {
        self.node(id).next = std::mem::replace(&mut self.unused, id);
    }

    /// A node can lie across two cache lines.
    #[inline(always)]
    fn prefetch_node(&self, id: Option<&Id>) {
        let node = &self.nodes[id.map_or(0, |&id| id as usize)];
        prefetch::<0>(node);
        prefetch::<1>(node);
    }

    /// Starts to fetch the bucket of `path` in the first of its tables that is too large to be cached.
    pub fn prefetch(&self, path: &[Step]) {
        let mut owner = NONE;
        for (_, tag) in path {
            let table = self.table(owner);
            if table.heads.len() > CACHED_BUCKETS {
                return prefetch::<0>(&table.heads[table.bucket(hash(tag))]);
            }
            owner = self.seek(owner, tag).node;
            if owner == NONE {
                return;
            }
        }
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
