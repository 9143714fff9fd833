//! Turning the host's copy into the card's entries.

use super::{Hit, Id, NONE, Tree};
use crate::error::Result;
use crate::layout::{Layout, Value};
use crate::mlx5::flow::software::icm::Icm;
use crate::mlx5::flow::software::tuple::{byte_mask, mask};
use crate::mlx5::layout::software::*;

impl Tree {
    fn address(&self, entry: u32) -> u64 {
        self.start + u64::from(entry) * Ste::SIZE as u64
    }

    /// An entry that matches every frame, and leads nowhere yet.
    #[inline(always)]
    pub(super) fn blank(&self, lookup: Lookup) -> Ste {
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
    pub(super) fn entry(&self, lookup: Lookup, id: Id) -> Ste {
        let (mut entry, node) = (self.blank(lookup), &self.nodes[id as usize]);
        entry = entry.missing_to(match node.next {
            NONE => self.end,
            next => self.address(self.nodes[next as usize].spill),
        });
        if id == NONE {
            // Setting one byte would make every entry's tag a slow, unaligned copy.
            entry.tag = (u128::from(NEVER) << 120).to_be_bytes();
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

    pub(super) fn write_at(&self, place: u32, lookup: Lookup, id: Id, icm: &mut Icm) -> Result<()> {
        icm.write(place, 1, |_| self.entry(lookup, id).to_array())
    }

    pub(super) fn write(&self, owner: Id, id: Id, icm: &mut Icm) -> Result<()> {
        let (table, node) = (self.table(owner), &self.nodes[id as usize]);
        let place = match node.spill {
            0 => table.first + table.bucket(node.hash) as u32,
            spill => spill,
        };
        self.write_at(place, table.lookup, id, icm)
    }
}
