//! A frame's way through raw entries.

use super::address::{ENTRY, Target};
use super::lookup::Packet;
use crate::mlx5::flow::{Steering, Verdict};

impl Steering {
    /// Walks from a software-owned table's root. Returns the flow table at which the frame goes
    /// on, if any.
    pub(in crate::mlx5) fn walk_entries(
        &self,
        root: u64,
        packet: &Packet,
        verdict: &mut Verdict,
    ) -> Result<Option<u32>, String> {
        let mut at = root;
        // A frame that meets an entry twice does so for ever. This is Brent's way to notice.
        let (mut steps, mut landmark) = (0u64, None);
        let mut collided = false;
        loop {
            let blame = |text: &str| format!("the steering entry at {at:#x} {text}");
            if landmark == Some(at) {
                return Err(blame("is part of a loop"));
            }
            steps += 1;
            if steps.is_power_of_two() {
                landmark = Some(at);
            }
            let entry = self.icm.entry(at, self.gvmi).map_err(|text| blame(&text))?;
            let matches = entry.mask == 0 || packet.fields(entry.lookup) & entry.mask == entry.tag;
            let hit = entry.hit.as_ref().filter(|_| matches);
            verdict.missed = hit.is_none();
            let mut index = 0;
            if let Some(hit) = hit {
                verdict.collisions += u64::from(collided && entry.mask != 0);
                verdict.flow_tag = hit.flow_tag.unwrap_or(verdict.flow_tag);
                for id in hit.counters.into_iter().filter(|&id| id != 0) {
                    if self.counters.get(id).is_none() {
                        return Err(blame(&format!(
                            "names flow counter {id:#x}, which does not exist"
                        )));
                    }
                    verdict.counters.push(id);
                }
                if let Some((lookup, byte_mask)) = hit.hash {
                    index = u64::from(packet.hash(lookup, byte_mask));
                }
            }
            collided = hit.is_none() && entry.hit.is_some();
            match hit.map(|hit| hit.target).or(entry.miss) {
                Some(Target::Entries { start, count }) => {
                    verdict.largest_table = verdict.largest_table.max(count);
                    at = start + index % count * ENTRY;
                }
                Some(Target::Table(id)) if self.tables.get(id).is_none() => {
                    return Err(blame(&format!(
                        "leads to flow table {id:#x}, which does not exist"
                    )));
                }
                Some(Target::Table(id)) => return Ok(Some(id)),
                Some(Target::Tir(tirn)) => {
                    verdict.tirs.push(tirn);
                    return Ok(None);
                }
                Some(Target::Drop) | None => return Ok(None),
            }
        }
    }
}
