//! Five-tuples: the patterns that software steering takes, and the lookups that find them.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::ether::flow::{Depth, IPV4, IPV6, Match, Part, TCP, UDP};
use crate::ether::{Field, Header, Item};
use crate::layout::Layout;
use crate::mlx5::layout::software::*;

/// Each pair is the source and the destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tuple {
    addresses: [[u8; 16]; 2],
    ports: [u16; 2],
    protocol: u8,
    ipv6: bool,
}

/// One table on a frame's way, and what it must find there.
pub(super) type Step = (Lookup, Tag);
pub(super) const MAX_STEPS: usize = 5;

impl Tuple {
    /// `None` unless `matches` compares all of each of the five, and nothing else.
    pub fn of(matches: &Match) -> Option<Tuple> {
        let whole = |part, width: u32| {
            let bits = matches.get(Depth::Outer, part);
            (bits.mask == u128::MAX >> (128 - width)).then_some(bits.value)
        };
        let (ipv6, width) = match whole(Part::EtherType, 16)? as u16 {
            IPV4 => (false, 32),
            IPV6 => (true, 128),
            _ => return None,
        };
        let protocol = whole(Part::Protocol, 8)? as u8;
        let ports = match protocol {
            TCP => [Part::TcpSource, Part::TcpDestination],
            UDP => [Part::UdpSource, Part::UdpDestination],
            _ => return None,
        };
        let addresses = [
            whole(Part::SourceIp, width)?,
            whole(Part::DestinationIp, width)?,
        ];
        let tuple = Tuple {
            addresses: addresses.map(u128::to_be_bytes),
            ports: [whole(ports[0], 16)? as u16, whole(ports[1], 16)? as u16],
            protocol,
            ipv6,
        };
        // With the type, and with the ports' demand that it is no fragment.
        (matches.parts() == 7).then_some(tuple)
    }

    pub fn pattern(&self) -> [Item; 2] {
        let [source, destination] = self.addresses.map(u128::from_be_bytes);
        let ip = match self.ipv6 {
            true => Item::new(Header::Ipv6)
                .is(Field::Source, Ipv6Addr::from_bits(source))
                .is(Field::Destination, Ipv6Addr::from_bits(destination)),
            false => Item::new(Header::Ipv4)
                .is(Field::Source, Ipv4Addr::from_bits(source as u32))
                .is(Field::Destination, Ipv4Addr::from_bits(destination as u32)),
        };
        let header = match self.protocol {
            TCP => Header::Tcp,
            _ => Header::Udp,
        };
        let transport = Item::new(header)
            .is(Field::Source, self.ports[0])
            .is(Field::Destination, self.ports[1]);
        [ip, transport]
    }

    /// Calls `work` with the steps from the root to the tuple's own entry.
    #[inline]
    pub fn follow<T>(&self, work: impl FnOnce(&[Step]) -> T) -> T {
        let l3_ethertype = if self.ipv6 { IPV6 } else { IPV4 };
        let root = (Lookup::Nothing, [0; 16]);
        let kind = (Lookup::Ethernet, EthernetTag { l3_ethertype }.to_array());
        match self.ipv6 {
            false => work(&[root, kind, (Lookup::Ipv4Tuple, self.ipv4_tag(false))]),
            true => work(&[
                root,
                kind,
                (Lookup::Ipv6Destination, self.addresses[1]),
                (Lookup::Ipv6Source, self.addresses[0]),
                (Lookup::Transport, self.transport_tag(false)),
            ]),
        }
    }

    #[inline(always)]
    fn ipv4_tag(&self, fragmented: bool) -> Tag {
        let [source, destination] = self.addresses.map(u128::from_be_bytes);
        let tag = Ipv4TupleTag {
            source_address: source as u32,
            destination_address: destination as u32,
            source_port: self.ports[0],
            destination_port: self.ports[1],
            fragmented,
            protocol: self.protocol,
        };
        tag.to_array()
    }

    #[inline(always)]
    fn transport_tag(&self, fragmented: bool) -> Tag {
        let tag = TransportTag {
            protocol: self.protocol,
            src_port: self.ports[0],
            dst_port: self.ports[1],
            fragmented,
        };
        tag.to_array()
    }
}

/// The bits that entries of a lookup compare.
#[inline]
pub(super) fn mask(lookup: Lookup) -> Tag {
    const ALL: Tuple = Tuple {
        addresses: [[!0; 16]; 2],
        ports: [!0; 2],
        protocol: !0,
        ipv6: true,
    };
    match lookup {
        Lookup::Nothing => [0; 16],
        Lookup::Ethernet => EthernetTag { l3_ethertype: !0 }.to_array(),
        Lookup::Ipv4Tuple => ALL.ipv4_tag(true),
        Lookup::Ipv6Destination | Lookup::Ipv6Source => [!0; 16],
        Lookup::Transport => ALL.transport_tag(true),
    }
}

/// The bytes that a lookup's tables hash: those that it compares whole. Tags have no bit in others.
#[inline]
pub(super) fn byte_mask(lookup: Lookup) -> u16 {
    let of =
        |lookup| (mask(lookup).iter()).fold(0, |bytes, &bits| bytes << 1 | u16::from(bits == !0));
    // Spelled out, so that each is a constant.
    match lookup {
        Lookup::Nothing => of(Lookup::Nothing),
        Lookup::Ethernet => of(Lookup::Ethernet),
        Lookup::Ipv4Tuple => of(Lookup::Ipv4Tuple),
        Lookup::Ipv6Destination | Lookup::Ipv6Source => of(Lookup::Ipv6Source),
        Lookup::Transport => of(Lookup::Transport),
    }
}
