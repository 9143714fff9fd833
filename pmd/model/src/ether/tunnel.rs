//! The tunnels that a card's parser looks into: VXLAN and GRE.

use super::frame::{Headers, IpPacket, UDP, l2_header};
use crate::layout::{be16, be32};

const GRE: u8 = 47;
/// The protocol in a GRE header that a whole frame follows.
const ETH_P_TEB: u16 = 0x6558;
/// The UDP port that a card takes for VXLAN unasked.
const VXLAN_PORT: u16 = 4789;
/// A UDP header and a VXLAN header.
const VXLAN_HEADERS: usize = 16;
/// An Ethernet header with two tags.
const MAX_L2_HEADER: usize = 22;

#[derive(Clone, Copy)]
pub struct Tunnel {
    /// Where its load starts in the frame.
    start: usize,
    /// The load's type, unless it is a whole frame.
    ethertype: Option<u16>,
    pub vni: Option<u32>,
}

/// What a tunnel carries. The offsets in `headers` count from the start of `bytes`.
pub struct Inner<'a> {
    pub bytes: &'a [u8],
    pub headers: Headers,
    pub has_ethernet: bool,
}

impl Tunnel {
    pub fn find(frame: &[u8], outer: &IpPacket, vxlan_ports: &[u16]) -> Option<Tunnel> {
        let payload = &frame[outer.payload..outer.end];
        match outer.protocol {
            UDP if outer.has_ports && payload.len() >= VXLAN_HEADERS => {
                let port = be16(payload, 2);
                (port == VXLAN_PORT || vxlan_ports.contains(&port)).then(|| Tunnel {
                    start: outer.payload + VXLAN_HEADERS,
                    ethertype: None,
                    vni: Some(be32(payload, 12) >> 8),
                })
            }
            GRE if !outer.fragment && payload.len() >= 4 => Some(Tunnel {
                // A checksum, a key and a sequence number take a word each.
                start: outer.payload + 4 + 4 * (payload[0] & 0xb0).count_ones() as usize,
                ethertype: Some(be16(payload, 2)).filter(|&protocol| protocol != ETH_P_TEB),
                vni: None,
            }),
            _ => None,
        }
    }

    /// The type of the inner packet, and its offset in the frame.
    pub fn packet(self, frame: &[u8]) -> Option<(u16, usize)> {
        if let Some(ethertype) = self.ethertype {
            return Some((ethertype, self.start));
        }
        let (_, ethertype, len) = l2_header(self.inner(frame)?.bytes);
        Some((ethertype, self.start + len))
    }

    pub fn inner(self, frame: &[u8]) -> Option<Inner<'_>> {
        let bytes = frame.get(self.start..)?;
        let headers = match self.ethertype {
            Some(ethertype) => Headers {
                vlan: None,
                ethertype,
                ip: IpPacket::parse(bytes, ethertype, 0),
            },
            None if bytes.len() < MAX_L2_HEADER => return None,
            None => Headers::parse(bytes),
        };
        Some(Inner {
            bytes,
            headers,
            has_ethernet: self.ethertype.is_none(),
        })
    }
}
