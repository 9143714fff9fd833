//! Mode `icmpecho`: answers ARP requests and pings, for any IPv4 address.

use std::net::Ipv4Addr;

use mlx_pmd::MacAddress;

use super::headers::{ARP, Headers, ICMP, Ip, checksum, update_checksum};

/// The start of an ARP request: hardware type Ethernet, protocol IPv4, their address lengths, and
/// operation 1.
const ARP_REQUEST: [u8; 8] = [0, 1, 8, 0, 6, 4, 0, 1];
const ARP_REPLY: u8 = 2;
const ECHO_REQUEST: u8 = 8;
const ECHO_REPLY: u8 = 0;

/// Turns a request into its reply. Returns whether it was one.
pub fn answer(frame: &mut [u8], own: MacAddress) -> bool {
    let headers = Headers::of(frame);
    let answered = match &headers.ip {
        Some(ip) => answer_ping(frame, ip),
        None if headers.ether_type == ARP => answer_arp(&mut frame[headers.l2_len..], own),
        None => None,
    };
    if answered.is_some() {
        frame.copy_within(6..12, 0);
        frame[6..12].copy_from_slice(&own.0);
    }
    answered.is_some()
}

fn answer_arp(arp: &mut [u8], own: MacAddress) -> Option<()> {
    let (kind, stations) = arp.get_mut(..28)?.split_at_mut(8);
    let (sender, target) = stations.split_at_mut(10);
    // To answer a probe or an announcement would tell the host that its address is taken.
    if kind != ARP_REQUEST || sender[6..] == [0; 4] || sender[6..] == target[6..] {
        return None;
    }
    kind[7] = ARP_REPLY;
    sender.swap_with_slice(target);
    sender[..6].copy_from_slice(&own.0);
    Some(())
}

fn answer_ping(frame: &mut [u8], ip: &Ip) -> Option<()> {
    let icmp = ip.payload.clone()?;
    if ip.v6 || ip.fragment || ip.protocol != ICMP || icmp.len() < 8 {
        return None;
    }
    let destination = Ipv4Addr::from(*frame[ip.addresses()].last_chunk::<4>()?);
    let intact = [&ip.header, &icmp].map(|part| checksum(&[&frame[part.clone()]])) == [0, 0];
    // A group's address cannot be the source of a reply.
    let group = destination.is_multicast() || destination.is_broadcast();
    if frame[icmp.start..][..2] != [ECHO_REQUEST, 0] || !intact || group {
        return None;
    }
    // The header's checksum does not depend on the order of its words.
    frame[ip.addresses()].rotate_left(4);
    frame[icmp.start] = ECHO_REPLY;
    update_checksum(frame, icmp.clone(), icmp.start + 2);
    Some(())
}
