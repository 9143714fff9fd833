//! What a card found out about a received packet.

/// A card's verdict on a checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Checksum {
    /// The packet has no such checksum, the card could not tell, or the port was not asked to.
    Unknown,
    /// It is right. As in DPDK, this is also the verdict on a sound IPv6 header, which has no checksum.
    Good,
    /// It is wrong, which software has confirmed.
    Bad,
}

/// A reading of a card's [`Clock`](crate::Clock), as the card gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timestamp(pub u64);

/// The headers that a card found in a packet, outside any tunnel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PacketType {
    /// `None` if it is not IP, or the port was not asked.
    pub network: Option<Network>,
    /// `None` for any other protocol.
    pub transport: Option<Transport>,
}

/// A version of IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Network {
    /// Version 4.
    Ipv4 = 1,
    /// Version 6.
    Ipv6,
}

/// What an IP packet carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// TCP, in a packet that is whole.
    Tcp = 1,
    /// UDP, likewise.
    Udp,
    /// A piece of a larger packet, whatever its protocol.
    Fragment,
}

/// The verdicts and the type as a packet carries them, and which of its notes are valid. All zeroes say nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Status(pub u16);

impl Status {
    const L4_SHIFT: u16 = 2;
    const NETWORK_SHIFT: u16 = 4;
    const TRANSPORT_SHIFT: u16 = 6;
    pub const STAMPED: u16 = 1 << 8;
    pub const HASHED: u16 = 1 << 9;
    pub const MARKED: u16 = 1 << 10;
    pub const STRIPPED: u16 = 1 << 11;

    #[inline(always)]
    pub fn new(ip: Checksum, l4: Checksum, kind: PacketType) -> Status {
        let network = kind.network.map_or(0, |network| network as u16);
        let transport = kind.transport.map_or(0, |transport| transport as u16);
        let kind = network << Status::NETWORK_SHIFT | transport << Status::TRANSPORT_SHIFT;
        Status(ip as u16 | (l4 as u16) << Status::L4_SHIFT | kind)
    }

    #[inline(always)]
    pub fn packet_type(self) -> PacketType {
        use {Network::*, Transport::*};
        let part = |shift| usize::from(self.0 >> shift) & 3;
        PacketType {
            network: [None, Some(Ipv4), Some(Ipv6), None][part(Status::NETWORK_SHIFT)],
            transport: [None, Some(Tcp), Some(Udp), Some(Fragment)][part(Status::TRANSPORT_SHIFT)],
        }
    }

    #[inline(always)]
    fn verdict(bits: u16) -> Checksum {
        match bits & 3 {
            1 => Checksum::Good,
            2 => Checksum::Bad,
            _ => Checksum::Unknown,
        }
    }

    #[inline(always)]
    pub fn ip(self) -> Checksum {
        Status::verdict(self.0)
    }

    #[inline(always)]
    pub fn l4(self) -> Checksum {
        Status::verdict(self.0 >> Status::L4_SHIFT)
    }
}
