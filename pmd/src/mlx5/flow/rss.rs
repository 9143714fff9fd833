//! Spreading packets over the receive queues. A TIR hashes one kind of packet, so entries sort
//! the kinds first.

use std::sync::Arc;

use super::table::{Table, Target};
use super::targets::Targets;
use crate::error::Result;
use crate::ether::flow::{IPV4, IPV6, TCP, UDP};
use crate::ether::{Rss, RssFields};
use crate::layout::Value;
use crate::mlx5::backend::Object;
use crate::mlx5::layout::steering::{HashFields, Headers};

/// A kind of packet, with its Ethernet type and its IP protocol.
type Kind = (RssFields, u16, u8);

const WITH_PORTS: &[Kind] = &[
    (RssFields::IPV4_TCP, IPV4, TCP),
    (RssFields::IPV4_UDP, IPV4, UDP),
    (RssFields::IPV6_TCP, IPV6, TCP),
    (RssFields::IPV6_UDP, IPV6, UDP),
];
const WITHOUT_PORTS: &[Kind] = &[(RssFields::IPV4, IPV4, 0), (RssFields::IPV6, IPV6, 0)];

fn headers(ethertype: u16, ip_protocol: u8, frag: bool) -> Headers {
    Headers {
        ethertype,
        ip_protocol,
        frag,
        ..Headers::ZERO
    }
}

/// A run of entries that together take every frame.
///
/// They come in the order of their indices and go in reverse. So whichever of two runs lies first,
/// a frame meets the entry that one of them has for its kind, never a more general one.
#[derive(Default)]
pub(super) struct Spreader(Vec<Object>);

impl Spreader {
    pub const ENTRIES: u32 = (WITH_PORTS.len() + WITHOUT_PORTS.len() + 1) as u32;

    /// Fills `table` from index `first` on. The table of `rss` is written out.
    pub fn create(targets: &Targets, table: &Table, mut first: u32, rss: &Rss) -> Result<Spreader> {
        let (mut spreader, rqt) = (Spreader::default(), targets.indirection(&rss.table)?);
        for (kinds, mask, selected_fields) in [
            (
                WITH_PORTS,
                headers(!0, !0, true),
                HashFields::ADDRESSES_AND_PORTS,
            ),
            (WITHOUT_PORTS, headers(!0, 0, false), HashFields::ADDRESSES),
        ] {
            let chosen = kinds.iter().filter(|kind| rss.fields.contains(kind.0));
            let end = first + chosen.clone().count() as u32;
            if first == end {
                continue;
            }
            let group = table.group(first..end, mask)?;
            for (nth, &(_, ethertype, protocol)) in (0..).zip(chosen) {
                let hashed = HashFields {
                    ipv6: ethertype == IPV6,
                    udp: protocol == UDP,
                    selected_fields,
                };
                let tir = targets.hashing(&rqt, rss, hashed)?;
                let value = headers(ethertype, protocol, false);
                spreader.0.push(group.entry(nth, value, Target::Tir(&tir))?);
            }
            first = end;
        }
        let (any, rest) = (Headers::ZERO, targets.direct(&rss.table)?);
        let last = table.lone_entry(first, any, any, Target::Tir(&rest))?;
        spreader.0.push(last);
        Ok(spreader)
    }

    /// After a failure it still has the entries that the card has.
    fn remove(&mut self) -> Result<()> {
        while let Some(entry) = self.0.last_mut() {
            entry.destroy()?;
            self.0.pop();
        }
        Ok(())
    }
}

impl Drop for Spreader {
    fn drop(&mut self) {
        while self.0.pop().is_some() {}
    }
}

/// The port's own RSS. It has room for two spreaders, and each change moves to the other.
pub(super) struct PortRss {
    settings: Rss,
    banks: [Spreader; 2],
    current: usize,
    first: u32,
    table: Table,
    targets: Arc<Targets>,
}

impl PortRss {
    pub const ENTRIES: u32 = 2 * Spreader::ENTRIES;

    pub fn create(targets: &Arc<Targets>, table: &Table, first: u32, rss: &Rss) -> Result<PortRss> {
        let settings = targets.fill(rss)?;
        let spreader = Spreader::create(targets, table, first, &settings)?;
        Ok(PortRss {
            settings,
            banks: [spreader, Spreader::default()],
            current: 0,
            first,
            table: table.clone(),
            targets: targets.clone(),
        })
    }

    pub fn settings(&self) -> &Rss {
        &self.settings
    }

    pub fn replace(&mut self, rss: &Rss) -> Result<()> {
        let settings = self.targets.fill(rss)?;
        let (old, new) = (self.current, 1 - self.current);
        // Something is there only if the card refused to remove it last time.
        self.banks[new].remove()?;
        let first = self.first + new as u32 * Spreader::ENTRIES;
        self.banks[new] = Spreader::create(&self.targets, &self.table, first, &settings)?;
        (self.settings, self.current) = (settings, new);
        self.banks[old].remove()
    }
}
