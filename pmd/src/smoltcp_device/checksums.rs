//! Which checksums the card takes over from smoltcp.
//!
//! smoltcp turns a checksum off for all frames, while a card handles one frame at a time. So two
//! checksums stay with smoltcp on every card. A UDP checksum may cover several fragments, which
//! only smoltcp sees together. And if smoltcp left out the checksum of the IPv4 headers that it
//! sends, it would also leave it out of the header that an ICMP error quotes.

use smoltcp::phy::{self, ChecksumCapabilities};
use smoltcp::wire::{
    EthernetFrame, EthernetProtocol, IpAddress, IpProtocol, Ipv4Packet, Ipv6ExtHeader, Ipv6Packet,
    TcpPacket,
};

use crate::mem::{Checksum, Offloads, Packet};

#[derive(Clone, Copy)]
pub(super) struct Checksums {
    /// Received packets carry the result of the card's checksum validation.
    pub receive: bool,
    /// The card can fill checksums in.
    pub send: bool,
}

impl Checksums {
    pub fn left_to_smoltcp(self) -> ChecksumCapabilities {
        let work = |card_verifies, card_computes| match (card_verifies, card_computes) {
            (false, false) => phy::Checksum::Both,
            (false, true) => phy::Checksum::Rx,
            (true, false) => phy::Checksum::Tx,
            (true, true) => phy::Checksum::None,
        };
        let mut left = ChecksumCapabilities::default();
        left.ipv4 = work(self.receive, false);
        left.tcp = work(self.receive, self.send);
        left
    }

    /// Whether the checksums that smoltcp will not verify are right.
    pub fn verify(self, packet: &Packet) -> bool {
        // smoltcp itself drops what cannot be parsed.
        let Some(datagram) = self.receive.then(|| Datagram::parse(packet)).flatten() else {
            return true;
        };
        let header = datagram.ipv4.as_ref().is_none_or(|header| {
            packet.ip_checksum() == Checksum::Good || header.verify_checksum()
        });
        let tcp = || {
            let (source, destination) = &datagram.addresses;
            packet.l4_checksum() == Checksum::Good
                || TcpPacket::new_unchecked(datagram.payload).verify_checksum(source, destination)
        };
        header && (!datagram.is_tcp || !datagram.is_fragment() && tcp())
    }

    /// Asks the card for the checksum that smoltcp has left out.
    pub fn request_offload(self, packet: &mut Packet) {
        let is_segment = |datagram: Datagram| datagram.is_tcp && !datagram.is_fragment();
        if self.send && Datagram::parse(packet).is_some_and(is_segment) {
            packet.set_offloads(Offloads {
                l4_checksum: true,
                ..Offloads::default()
            });
        }
    }
}

/// An IP packet, read as smoltcp reads it.
struct Datagram<'a> {
    ipv4: Option<Ipv4Packet<&'a [u8]>>,
    addresses: (IpAddress, IpAddress),
    is_tcp: bool,
    payload: &'a [u8],
}

impl<'a> Datagram<'a> {
    fn parse(frame: &'a [u8]) -> Option<Datagram<'a>> {
        let frame = EthernetFrame::new_checked(frame).ok()?;
        match frame.ethertype() {
            EthernetProtocol::Ipv4 => {
                let ip = Ipv4Packet::new_checked(frame.payload()).ok()?;
                Some(Datagram {
                    addresses: (ip.src_addr().into(), ip.dst_addr().into()),
                    is_tcp: ip.next_header() == IpProtocol::Tcp,
                    payload: ip.payload(),
                    ipv4: Some(ip),
                })
            }
            EthernetProtocol::Ipv6 => {
                let ip = Ipv6Packet::new_checked(frame.payload()).ok()?;
                let (mut protocol, mut payload) = (ip.next_header(), ip.payload());
                // This is the only extension header that smoltcp looks behind.
                if protocol == IpProtocol::HopByHop {
                    let options = Ipv6ExtHeader::new_checked(payload).ok()?;
                    protocol = options.next_header();
                    payload = payload.get(8 * (1 + usize::from(options.header_len()))..)?;
                }
                Some(Datagram {
                    ipv4: None,
                    addresses: (ip.src_addr().into(), ip.dst_addr().into()),
                    is_tcp: protocol == IpProtocol::Tcp,
                    payload,
                })
            }
            _ => None,
        }
    }

    fn is_fragment(&self) -> bool {
        let header = self.ipv4.as_ref();
        header.is_some_and(|ip| ip.more_frags() || ip.frag_offset() != 0)
    }
}
