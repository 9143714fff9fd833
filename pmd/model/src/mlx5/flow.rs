//! The receive flow tables, and a frame's walk through them.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use super::matching::{Key, agrees, deep_fields, header_fields};
use super::objects::Slab;
use super::software::icm::Icm;
use super::software::lookup::Packet;
use super::statistics::Traffic;
use super::tir::Pick;
use crate::ether::frame::Headers;

pub struct Table {
    pub level: u32,
    pub size: u32,
    /// Where frames that match nothing go; `None` drops them.
    pub miss: Option<u32>,
    /// Its first steering entry, if software owns it. Then it has no groups.
    pub icm_root: Option<u64>,
    /// By id.
    pub groups: BTreeMap<u32, Group>,
    /// By rising index, which is falling priority.
    pub entries: BTreeMap<u32, Entry>,
}

pub struct Group {
    pub id: u32,
    pub indices: std::ops::RangeInclusive<u32>,
    pub mask: Key,
}

#[derive(Clone)]
pub struct Entry {
    pub index: u32,
    /// Its number in the registry.
    pub id: u32,
    pub group: u32,
    pub mask: Key,
    pub value: Key,
    /// Whether the mask reaches beyond the outer headers.
    pub deep: bool,
    pub action: u32,
    pub flow_tag: u32,
    pub tirs: Vec<u32>,
    pub next_table: Option<u32>,
    pub counters: Vec<u32>,
}

/// Where one frame goes. It is reused from frame to frame.
#[derive(Default)]
pub struct Verdict {
    pub tirs: Vec<u32>,
    /// What the TIRs make of it.
    pub picks: Vec<Pick>,
    pub flow_tag: u32,
    /// Whether the walk ended without a matching entry.
    pub missed: bool,
    /// Whether it ended at [`Steering::exit`].
    pub exited: bool,
    pub counters: Vec<u32>,
    /// What software's entries added to `steering_collisions` and `largest_steering_table`.
    pub collisions: u64,
    pub largest_table: u64,
    /// What was wrong with them. The frame is then dropped.
    pub fault: Option<String>,
}

impl Verdict {
    #[cold]
    fn fail(&mut self, text: String) {
        (self.fault, self.missed, self.exited) = (Some(text), false, false);
    }
}

#[derive(Default)]
pub struct Steering {
    pub icm: Icm,
    /// The function's number, as software's entries must have it.
    pub gvmi: u32,
    pub root: Option<u32>,
    pub tables: Slab<Table>,
    pub counters: Slab<Traffic>,
    /// A table at which a walk ends.
    pub exit: Option<u32>,
}

impl Steering {
    /// Whether a root table is set and can lead anywhere.
    #[inline]
    pub fn has_rules(&self) -> bool {
        let root = self.root.and_then(|id| self.tables.get(id));
        root.is_some_and(|table| {
            !table.entries.is_empty() || table.miss.is_some() || table.icm_root.is_some()
        })
    }

    /// Changes nothing, so that a frame which then has to wait is counted once.
    #[inline]
    pub fn walk(
        &self,
        frame: &[u8],
        headers: &Headers,
        vxlan_ports: &[u16],
        verdict: &mut Verdict,
    ) {
        verdict.tirs.clear();
        verdict.counters.clear();
        (verdict.flow_tag, verdict.missed) = (0, true);
        (verdict.collisions, verdict.largest_table, verdict.fault) = (0, 0, None);
        let outer = header_fields(frame, headers, true);
        let deep = LazyCell::new(|| deep_fields(frame, headers, vxlan_ports));
        let mut visited = 0;
        let mut next = self.root;
        while next != self.exit
            && let Some(table) = next.and_then(|id| self.tables.get(id))
        {
            visited += 1;
            if visited > self.tables.numbers().len() {
                return verdict.fail("the flow tables form a loop".into());
            }
            if let Some(root) = table.icm_root {
                match self.walk_entries(root, &Packet::new(frame, headers, vxlan_ports), verdict) {
                    Ok(table) => next = table,
                    Err(text) => return verdict.fail(text),
                }
                continue;
            }
            let matches = |entry: &&Entry| {
                let Entry { mask, value, .. } = entry;
                agrees(&outer, &mask[0], &value[0])
                    && (!entry.deep
                        || (1..3).all(|part| agrees(&deep[part - 1], &mask[part], &value[part])))
            };
            let entry = table.entries.values().find(matches);
            verdict.missed = entry.is_none();
            next = entry.map_or(table.miss, |entry| entry.next_table);
            if let Some(entry) = entry {
                entry.tirs.iter().for_each(|&tirn| verdict.tirs.push(tirn));
                entry
                    .counters
                    .iter()
                    .for_each(|&id| verdict.counters.push(id));
                if entry.flow_tag != 0 {
                    verdict.flow_tag = entry.flow_tag;
                }
            }
        }
        verdict.exited = next.is_some() && next == self.exit;
    }

    #[inline]
    pub fn count(&mut self, verdict: &Verdict, len: usize) {
        for &id in &verdict.counters {
            if let Some(counter) = self.counters.get_mut(id) {
                counter.add(len);
            }
        }
    }
}
