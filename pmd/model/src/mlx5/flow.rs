//! The receive flow tables, and a frame's walk through them.

use super::layout::match_headers as key;
use super::objects::Slab;
use super::statistics::Traffic;
use super::tir::Pick;
use crate::frame::{CUSTOMER_VLAN, Headers, SERVICE_VLAN, TCP};
use crate::layout::{array, be16, be32};

/// The outer headers of a frame, a mask or a value, in words that are quick to compare.
pub type Key = [u64; key::SIZE / 8];

pub fn to_key(bytes: &[u8]) -> Key {
    std::array::from_fn(|word| u64::from_ne_bytes(array(bytes, word * 8)))
}

pub struct Table {
    pub level: u32,
    pub size: u32,
    /// Where frames that match nothing go; `None` drops them.
    pub miss: Option<u32>,
    pub groups: Vec<Group>,
    /// By rising index, which is falling priority.
    pub entries: Vec<Entry>,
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
    counters: Vec<u32>,
}

#[derive(Default)]
pub struct Steering {
    pub root: Option<u32>,
    pub tables: Slab<Table>,
    pub counters: Slab<Traffic>,
}

impl Steering {
    /// Whether a root table is set and can lead anywhere.
    #[inline]
    pub fn has_rules(&self) -> bool {
        let root = self.root.and_then(|id| self.tables.get(id));
        root.is_some_and(|table| !table.entries.is_empty() || table.miss.is_some())
    }

    /// Changes nothing, so that a frame which then has to wait is counted once.
    #[inline]
    pub fn walk(&self, frame: &[u8], headers: &Headers, verdict: &mut Verdict) {
        verdict.tirs.clear();
        verdict.counters.clear();
        (verdict.flow_tag, verdict.missed) = (0, true);
        let fields = extract(frame, headers);
        // Every jump leads to a higher level, so the walk ends.
        let mut next = self.root;
        while let Some(table) = next.and_then(|id| self.tables.get(id)) {
            let matches = |entry: &&Entry| {
                (0..fields.len()).fold(0, |any, i| {
                    any | (fields[i] & entry.mask[i]) ^ entry.value[i]
                }) == 0
            };
            let entry = table.entries.iter().find(matches);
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

#[inline]
fn extract(frame: &[u8], headers: &Headers) -> Key {
    let fields = &mut [0; key::SIZE];
    key::dmac_47_16.set(fields, be32(frame, 0));
    key::dmac_15_0.set(fields, be16(frame, 4).into());
    key::smac_47_16.set(fields, be32(frame, 6));
    key::smac_15_0.set(fields, be16(frame, 10).into());
    key::ethertype.set(fields, headers.ethertype.into());
    if let Some((kind, tag)) = headers.vlan {
        key::cvlan_tag.set(fields, (kind == CUSTOMER_VLAN).into());
        key::svlan_tag.set(fields, (kind == SERVICE_VLAN).into());
        key::first_prio.set(fields, u32::from(tag) >> 13);
        key::first_cfi.set(fields, u32::from(tag) >> 12);
        key::first_vid.set(fields, tag.into());
    }
    if let Some(ip) = &headers.ip {
        key::ip_version.set(fields, if ip.v6 { 6 } else { 4 });
        key::ip_protocol.set(fields, ip.protocol.into());
        key::ip_dscp.set(fields, u32::from(ip.traffic_class) >> 2);
        key::ip_ecn.set(fields, ip.traffic_class.into());
        key::frag.set(fields, ip.fragment.into());
        key::ttl_hoplimit.set(fields, ip.ttl.into());
        let addresses = &frame[ip.addresses()];
        if ip.v6 {
            key::src_ip
                .bytes_mut(fields)
                .copy_from_slice(&addresses[..16]);
            key::dst_ip
                .bytes_mut(fields)
                .copy_from_slice(&addresses[16..]);
        } else {
            key::src_ip.bytes_mut(fields)[12..].copy_from_slice(&addresses[..4]);
            key::dst_ip.bytes_mut(fields)[12..].copy_from_slice(&addresses[4..]);
        }
        let word = |at| u32::from(be16(frame, ip.payload + at));
        if ip.has_ports && ip.protocol == TCP {
            key::tcp_sport.set(fields, word(0));
            key::tcp_dport.set(fields, word(2));
            key::tcp_flags.set(fields, word(12));
        } else if ip.has_ports {
            key::udp_sport.set(fields, word(0));
            key::udp_dport.set(fields, word(2));
        }
    }
    to_key(fields)
}
