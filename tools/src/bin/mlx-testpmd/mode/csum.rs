//! Mode `csum`: judges the checksums that arrive, and renews those that leave.

use std::ops::Range;

use mlx_pmd::{Checksum, Offloads, Packet};

use super::headers::{Headers, Ip, TCP, UDP, checksum, seal, set_word, word};
use crate::config::Sending;

/// A TCP or UDP packet whose checksum can be worked out.
struct Segment {
    bytes: Range<usize>,
    header_len: usize,
    field: usize,
}

impl Segment {
    fn of(frame: &[u8], ip: &Ip) -> Option<Self> {
        let header_len = ip.l4_len(frame).filter(|_| !ip.readdressed)?;
        let mut bytes = ip.payload.clone()?;
        // A UDP datagram may end before its IP packet does.
        let udp_len = word(frame, bytes.start + 4)?.into();
        if ip.protocol == UDP && (header_len..bytes.len()).contains(&udp_len) {
            bytes.end = bytes.start + udp_len;
        }
        let field = bytes.start + if ip.protocol == TCP { 16 } else { 6 };
        // UDP may do without a checksum, in tunnels over IPv6 too (RFC 6935).
        let absent = ip.protocol == UDP && word(frame, field) == Some(0);
        (!absent).then_some(Self {
            bytes,
            header_len,
            field,
        })
    }

    fn sum(&self, frame: &[u8], ip: &Ip) -> u16 {
        let [high, low] = (self.bytes.len() as u16).to_be_bytes();
        let pseudo = [0, ip.protocol, high, low];
        checksum(&[&frame[ip.addresses()], &pseudo, &frame[self.bytes.clone()]])
    }
}

/// Whether the IPv4 and the TCP or UDP checksum are wrong. Software checks what the card did not.
pub fn faults(packet: &Packet) -> [bool; 2] {
    let Some(ip) = Headers::of(packet).ip else {
        return [false; 2];
    };
    let bad_ip = match packet.ip_checksum() {
        Checksum::Unknown => !ip.v6 && checksum(&[&packet[ip.header.clone()]]) != 0,
        verdict => verdict == Checksum::Bad,
    };
    let bad_l4 = match packet.l4_checksum() {
        Checksum::Unknown => Segment::of(packet, &ip).is_some_and(|l4| l4.sum(packet, &ip) != 0),
        verdict => verdict == Checksum::Bad,
    };
    [bad_ip, bad_l4]
}

/// Writes the checksums that are software's, clears those that are the card's, and says which.
pub fn renew(packet: &mut Packet, sending: &Sending) -> Offloads {
    let (headers, mut offloads) = (Headers::of(packet), Offloads::default());
    let Some(ip) = &headers.ip else {
        return offloads;
    };
    // Cards are not asked to find their way through two tags or IPv6 extension headers.
    let tags = headers.vlans + usize::from(sending.vlan.is_some());
    let simple = tags < 2 && !(ip.v6 && ip.extended) && ip.payload.is_some();
    if let Some(l4) = Segment::of(packet, ip) {
        let (tcp, data) = (ip.protocol == TCP, l4.bytes.len() - l4.header_len);
        // Padding would be cut up with the data.
        let cuttable = simple && tcp && l4.bytes.end == packet.len();
        offloads.segment_size = (sending.tso).filter(|&size| cuttable && data > size.into());
        let asked = if tcp { sending.tcp } else { sending.udp };
        // A card would sum to the end of the IP packet.
        let fills_packet = ip.payload.as_ref() == Some(&l4.bytes);
        offloads.l4_checksum = simple && fills_packet && asked || offloads.segment_size.is_some();
        set_word(packet, l4.field, 0);
        if !offloads.l4_checksum {
            let sum = match l4.sum(packet, ip) {
                0 if !tcp => 0xffff,
                sum => sum,
            };
            set_word(packet, l4.field, sum);
        }
    }
    if !ip.v6 {
        let field = ip.header.start + 10;
        offloads.ip_checksum = simple && sending.ip || offloads.segment_size.is_some();
        match offloads.ip_checksum {
            true => set_word(packet, field, 0),
            false => seal(packet, ip.header.clone(), field),
        }
    }
    offloads
}
