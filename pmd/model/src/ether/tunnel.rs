//! The tunnels that the card's parser looks into: VXLAN and GRE.

use super::frame::{Headers, IpPacket, UDP, l2_header};
use crate::layout::{be16, be32};

const GRE: u8 = 47;
/// Transparent Ethernet bridging: a GRE header with this protocol is followed by a whole frame.
const ETH_P_TEB: u16 = 0x6558;
/// The standard VXLAN port, which a card recognises without being configured.
const VXLAN_PORT: u16 = 4789;
/// The length of a UDP header and a VXLAN header.
const VXLAN_HEADERS: usize = 16;
/// The length of an Ethernet header with two VLAN tags.
const MAX_L2_HEADER: usize = 22;

#[derive(Clone, Copy)]
pub struct Tunnel {
    /// The offset of the tunnel's payload in the frame.
    start: usize,
    /// The payload's EtherType, or `None` if the payload is an Ethernet frame.
    ethertype: Option<u16>,
    pub vni: Option<u32>,
}

/// The packet inside a tunnel. The offsets in `headers` count from the start of `bytes`.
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
                // The optional checksum, key and sequence number each add four bytes.
                start: outer.payload + 4 + 4 * (payload[0] & 0xb0).count_ones() as usize,
                ethertype: Some(be16(payload, 2)).filter(|&protocol| protocol != ETH_P_TEB),
                vni: None,
            }),
            _ => None,
        }
    }

    /// Returns the EtherType of the inner packet, and its offset in the frame.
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
