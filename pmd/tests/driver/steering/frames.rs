//! Random frames for the property tests, both as header values and as bytes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use mlx_pmd::{Flow, Rss};
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const VXLAN_PORT: u16 = 4789;

#[derive(Clone, Debug)]
pub struct Frame {
    /// The source and the destination. Addresses and ports below are in the same order.
    pub macs: [u64; 2],
    /// The VLAN tag's TPID and TCI.
    pub tag: Option<(u16, u16)>,
    pub ip: Option<Ip>,
}

#[derive(Clone, Debug)]
pub struct Ip {
    pub v6: bool,
    pub addresses: [u128; 2],
    pub class: u8,
    pub hops: u8,
    pub protocol: u8,
    pub fragment: bool,
    pub ports: [u16; 2],
    pub flags: u8,
    /// The VNI and the inner frame.
    pub tunnel: Option<(u32, Box<Frame>)>,
}

/// Each field takes few values, so that rules and frames often agree.
fn ip() -> impl Strategy<Value = Ip> {
    let address = || {
        select(
            &[
                0x0a00_0001,
                0x0a00_0102,
                0x2001 << 112 | 0x0a00_0001,
                !0u128,
            ][..],
        )
    };
    let port = || select(&[0, 53, 80, 0x8050][..]);
    let bytes = (
        select(&[0, 0x01, 0xb8][..]),
        select(&[1, 64][..]),
        select(&[0x02, 0x12, 0x90][..]),
    );
    let protocol = select(&[TCP, TCP, UDP, UDP, 1][..]);
    let kind = (any::<bool>(), protocol, prop::bool::weighted(0.1));
    (kind, [address(), address()], bytes, [port(), port()]).prop_map(
        |((v6, protocol, fragment), addresses, (class, hops, flags), ports)| Ip {
            v6,
            addresses: addresses.map(|bits| if v6 { bits } else { bits & 0xffff_ffff }),
            class,
            hops,
            protocol,
            fragment,
            ports,
            flags,
            tunnel: None,
        },
    )
}

/// Frames without a tunnel.
pub fn plain() -> impl Strategy<Value = Frame> {
    let mac = || select(&[0x0200_0000_00aa, 0x0200_0100_00ab, 0x0100_5e00_0001][..]);
    let tag = (
        select(&[0x8100, 0x8100, 0x88a8][..]),
        select(&[0, 5, 0x1005, 0xe105][..]),
    );
    ([mac(), mac()], weighted(0.3, tag), weighted(0.9, ip())).prop_map(|(macs, tag, ip)| Frame {
        macs,
        tag,
        ip,
    })
}

/// Frames of which about half are VXLAN.
pub fn any_frame() -> impl Strategy<Value = Frame> {
    let tunnel = (select(&[0, 7, 0x80_0107][..]), plain().prop_map(Box::new));
    (plain(), weighted(0.5, tunnel)).prop_map(|(mut frame, tunnel)| {
        if let Some(ip) = frame.ip.as_mut().filter(|_| tunnel.is_some()) {
            (ip.protocol, ip.fragment, ip.ports[1], ip.tunnel) = (UDP, false, VXLAN_PORT, tunnel);
        }
        frame
    })
}

impl Frame {
    /// The EtherType after any VLAN tag.
    pub fn ether_type(&self) -> u16 {
        (self.ip.as_ref()).map_or(0x88b5, |ip| if ip.v6 { 0x86dd } else { 0x0800 })
    }

    pub fn bytes(&self) -> Vec<u8> {
        let [source, destination] = self.macs.map(u64::to_be_bytes);
        let mut bytes = [&destination[2..], &source[2..]].concat();
        let tag = self.tag.into_iter().flat_map(|(kind, tci)| [kind, tci]);
        bytes.extend(tag.chain([self.ether_type()]).flat_map(u16::to_be_bytes));
        bytes.extend(self.ip.iter().flat_map(Ip::bytes));
        bytes.resize(bytes.len().max(60), 0);
        bytes
    }

    /// What RSS hashes of this frame, if it is IP.
    pub fn flow(&self) -> Option<Flow> {
        let ip = self.ip.as_ref()?;
        let [source, destination] = ip.addresses.map(|bits| match ip.v6 {
            true => IpAddr::from(Ipv6Addr::from_bits(bits)),
            false => Ipv4Addr::from_bits(bits as u32).into(),
        });
        let (from, to) = (
            (source, ip.ports[0]).into(),
            (destination, ip.ports[1]).into(),
        );
        let flow = match (ip.protocol, ip.fragment) {
            (TCP, false) => Flow::tcp(from, to),
            (UDP, false) => Flow::udp(from, to),
            _ => Flow::ip(source, destination),
        };
        Some(flow.unwrap())
    }
}

impl Ip {
    fn payload(&self) -> Vec<u8> {
        let mut bytes = self.ports.map(u16::to_be_bytes).concat();
        bytes.resize(if self.tunnel.is_some() { 8 } else { 20 }, 0);
        if let Some((vni, inner)) = &self.tunnel {
            bytes.extend([0x0800_0000, vni << 8].map(u32::to_be_bytes).concat());
            bytes.extend(inner.bytes());
        }
        let len = (bytes.len() as u16).to_be_bytes();
        match self.protocol {
            TCP => bytes[12..14].copy_from_slice(&[0x50, self.flags]),
            _ => bytes[4..6].copy_from_slice(&len),
        }
        bytes
    }

    /// A fragment is one from the middle of a packet. No checksum is filled in.
    fn bytes(&self) -> Vec<u8> {
        let (mut payload, mut protocol) = (self.payload(), self.protocol);
        let [source, destination] = self.addresses.map(u128::to_be_bytes);
        if !self.v6 {
            let [high, low] = (20 + payload.len() as u16).to_be_bytes();
            let offset = self.fragment.into();
            let start = [
                0x45, self.class, high, low, 0, 0, 0, offset, self.hops, protocol, 0, 0,
            ];
            return [&start, &source[12..], &destination[12..], &payload].concat();
        }
        if self.fragment {
            payload.splice(..0, [protocol, 0, 0, 8, 0, 0, 0, 1]);
            protocol = 44;
        }
        let [high, low] = (payload.len() as u16).to_be_bytes();
        let first = (6 << 28 | u32::from(self.class) << 20).to_be_bytes();
        let second = [high, low, protocol, self.hops];
        [&first[..], &second, &source, &destination, &payload].concat()
    }
}

/// The queue that the default hash picks from `table`.
pub fn rss_queue(table: &[usize], frame: &Frame) -> usize {
    let hash = frame.flow().and_then(|flow| Rss::default().hash(&flow));
    table[hash.unwrap_or(0) as usize % 512 % table.len()]
}
