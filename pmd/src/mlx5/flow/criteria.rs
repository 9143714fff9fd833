//! A rule's match in firmware's terms, and whether a card can compare it.

use crate::ether::flow::{Bits, Depth, Match, Part};
use crate::mlx5::layout::caps::{FlowTableProperties, MatchSupport};
use crate::mlx5::layout::steering::{Criteria, Headers};

fn low<const N: usize>(bits: u128) -> [u8; N] {
    std::array::from_fn(|index| bits.to_be_bytes()[16 - N + index])
}

fn encode(matches: &Match, side: fn(Bits) -> u128) -> Criteria {
    let headers = |depth| {
        let get = |part| side(matches.get(depth, part));
        let (tci, class) = (get(Part::Tci) as u16, get(Part::TrafficClass) as u8);
        Headers {
            smac: low(get(Part::SourceMac)),
            dmac: low(get(Part::DestinationMac)),
            ethertype: get(Part::EtherType) as u16,
            cvlan_tag: get(Part::CustomerTag) != 0,
            svlan_tag: get(Part::ServiceTag) != 0,
            first_prio: (tci >> 13) as u8,
            first_cfi: tci & 0x1000 != 0,
            first_vid: tci & 0xfff,
            src_ip: low(get(Part::SourceIp)),
            dst_ip: low(get(Part::DestinationIp)),
            ip_dscp: class >> 2,
            ip_ecn: class & 3,
            ttl_hoplimit: get(Part::HopLimit) as u8,
            ip_protocol: get(Part::Protocol) as u8,
            frag: get(Part::Fragment) != 0,
            tcp_sport: get(Part::TcpSource) as u16,
            tcp_dport: get(Part::TcpDestination) as u16,
            tcp_flags: get(Part::TcpFlags) as u16,
            udp_sport: get(Part::UdpSource) as u16,
            udp_dport: get(Part::UdpDestination) as u16,
        }
    };
    Criteria {
        outer: headers(Depth::Outer),
        vxlan_vni: side(matches.get(Depth::Outer, Part::Vni)) as u32,
        inner: headers(Depth::Inner),
    }
}

pub(super) fn mask(matches: &Match) -> Criteria {
    encode(matches, |bits| bits.mask)
}

pub(super) fn value(matches: &Match) -> Criteria {
    encode(matches, |bits| bits.value)
}

/// A field's name, its mask, the mask of all of it, and whether a card offers it.
type Use = (&'static str, u128, u128, bool);

#[rustfmt::skip]
fn header_uses(mask: &Headers, depth: Depth, card: &MatchSupport) -> [Use; 18] {
    let has = |outer, inner| if depth == Depth::Outer { outer } else { inner };
    // The inner hop limit has no capability. Linux's tc offload goes by the outer one for both.
    let hop_limit = card.outer_ipv4_ttl;
    let mac = |octets: [u8; 6]| (octets.iter()).fold(0, |bits, &octet| bits << 8 | octet as u128);
    let ip = |name, octets, offered| {
        let mask = u128::from_be_bytes(octets);
        let ipv4 = u128::from(u32::MAX);
        (name, mask, if mask > ipv4 { !0 } else { ipv4 }, offered)
    };
    [
        ("source MAC address", mac(mask.smac), mac([!0; 6]), has(card.outer_smac, card.inner_smac)),
        ("destination MAC address", mac(mask.dmac), mac([!0; 6]), has(card.outer_dmac, card.inner_dmac)),
        ("Ethernet type", mask.ethertype.into(), 0xffff, has(card.outer_ether_type, card.inner_ether_type)),
        ("VLAN priority", mask.first_prio.into(), 7, has(card.outer_first_prio, card.inner_first_prio)),
        ("VLAN drop bit", mask.first_cfi.into(), 1, has(card.outer_first_cfi, card.inner_first_cfi)),
        ("VLAN ID", mask.first_vid.into(), 0xfff, has(card.outer_first_vid, card.inner_first_vid)),
        ip("source IP address", mask.src_ip, has(card.outer_sip, card.inner_sip)),
        ip("destination IP address", mask.dst_ip, has(card.outer_dip, card.inner_dip)),
        ("DSCP", mask.ip_dscp.into(), 0x3f, has(card.outer_ip_dscp, card.inner_ip_dscp)),
        ("ECN bits", mask.ip_ecn.into(), 3, has(card.outer_ip_ecn, card.inner_ip_ecn)),
        ("hop limit", mask.ttl_hoplimit.into(), 0xff, hop_limit),
        ("IP protocol", mask.ip_protocol.into(), 0xff, has(card.outer_ip_protocol, card.inner_ip_protocol)),
        ("fragment flag", mask.frag.into(), 1, has(card.outer_frag, card.inner_frag)),
        ("TCP source port", mask.tcp_sport.into(), 0xffff, has(card.outer_tcp_sport, card.inner_tcp_sport)),
        ("TCP destination port", mask.tcp_dport.into(), 0xffff, has(card.outer_tcp_dport, card.inner_tcp_dport)),
        ("TCP flags", mask.tcp_flags.into(), 0x1ff, has(card.outer_tcp_flags, card.inner_tcp_flags)),
        ("UDP source port", mask.udp_sport.into(), 0xffff, has(card.outer_udp_sport, card.inner_udp_sport)),
        ("UDP destination port", mask.udp_dport.into(), 0xffff, has(card.outer_udp_dport, card.inner_udp_dport)),
    ]
}

fn uses(mask: &Criteria, card: &MatchSupport) -> impl Iterator<Item = (&'static str, Use)> {
    let outer = header_uses(&mask.outer, Depth::Outer, card);
    let inner = header_uses(&mask.inner, Depth::Inner, card);
    let vni = (
        "VNI",
        mask.vxlan_vni.into(),
        0xff_ffff,
        card.outer_vxlan_vni,
    );
    (outer.into_iter().chain([vni]).map(|used| ("", used)))
        .chain(inner.map(|used| ("inner ", used)))
}

/// Says what a card lacks to compare the bits of `mask`, if anything.
pub(super) fn lack(mask: &Criteria, card: &FlowTableProperties) -> Option<String> {
    let absent = uses(mask, &card.fields)
        .find(|&(_, (_, mask, _, offered))| mask != 0 && !offered)
        .map(|(depth, (name, ..))| format!("this card cannot match the {depth}{name}"));
    absent.or_else(|| {
        uses(mask, &card.maskable)
            .find(|&(_, (_, mask, whole, offered))| mask != 0 && mask != whole && !offered)
            .map(|(depth, (name, ..))| format!("this card cannot match part of the {depth}{name}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::Value;

    #[test]
    fn a_field_and_a_mask_on_it_each_need_their_own_capability() {
        let (mut mask, mut card) = (Criteria::ZERO, FlowTableProperties::ZERO);
        (mask.inner.tcp_dport, card.fields.outer_tcp_dport) = (0xffff, true);
        let absent = "this card cannot match the inner TCP destination port";
        assert_eq!(lack(&mask, &card).unwrap(), absent);
        card.fields.inner_tcp_dport = true;
        assert_eq!(lack(&mask, &card), None);
        mask.inner.tcp_dport = 0xff00;
        assert!(lack(&mask, &card).unwrap().contains("part of the inner"));
        card.maskable.inner_tcp_dport = true;
        assert_eq!(lack(&mask, &card), None);
    }
}
