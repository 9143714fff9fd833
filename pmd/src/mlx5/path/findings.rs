//! From a completion to what a packet carries.

use crate::datapath::Details;
use crate::mem::{Network, Packet, PacketType, Status, Transport};
use crate::mlx5::layout::descriptors::*;

/// Writes the notes that were asked for, and returns the status that goes with them.
#[inline(always)]
pub(super) fn note(found: &Findings, wanted: Details, packet: &mut Packet) -> Status {
    let network = match found.l3_hdr_type {
        HEADER_IPV4 => Some(Network::Ipv4),
        HEADER_IPV6 => Some(Network::Ipv6),
        _ => None,
    };
    let transport = network.and(match found.l4_hdr_type {
        _ if found.ip_frag => Some(Transport::Fragment),
        HEADER_UDP => Some(Transport::Udp),
        1..=HEADER_LAST_TCP => Some(Transport::Tcp),
        _ => None,
    });
    let kind = PacketType { network, transport };
    let mut status = wanted.status(packet, kind, [found.l3_ok, found.l4_ok]);
    if wanted.hash && found.hashed_ip != 0 {
        packet.notes_mut().hash = found.rss_hash_result;
        status.0 |= Status::HASHED;
    }
    // The tag is zero without a mark.
    if let Some(mark) = found.flow_tag.checked_sub(1).filter(|_| wanted.mark) {
        packet.notes_mut().mark = mark;
        status.0 |= Status::MARKED;
    }
    if wanted.vlan && found.vlan_stripped {
        packet.notes_mut().stripped = found.vlan_info;
        status.0 |= Status::STRIPPED;
    }
    status
}
