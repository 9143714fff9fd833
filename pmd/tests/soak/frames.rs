//! Frames whose every byte can be checked.
//!
//! ```text
//! the flow's headers | sequence number | payload that depends on it
//! ```

use std::net::{Ipv4Addr, SocketAddrV4};

use etherparse::PacketBuilder;
use fastrand::Rng;
use mlx_pmd::MacAddress;

use crate::random::Choose;

pub const FLOWS: usize = 64;
/// The address that each session gives its port.
pub const OWN_MAC: MacAddress = MacAddress([2, 0, 0, 0, 9, 1]);
pub const VLANS: [u16; 3] = [1, 100, 4094];
/// The longest frame that the port takes.
pub const MAX_FRAME: usize = 1518;
/// Room for the headers of a tagged frame.
const HEADERS: usize = 46;
/// The offset of the payload, after the sequence number.
const PAYLOAD: usize = HEADERS + 8;

/// A UDP flow, and the headers of its frames.
pub struct TestFlow {
    pub to: MacAddress,
    pub vlan: Option<u16>,
    pub source: SocketAddrV4,
    pub destination: SocketAddrV4,
    headers: Vec<u8>,
}

/// All that is needed to build a frame, or to check it later.
#[derive(Clone, Copy, Debug)]
pub struct FrameSpec {
    pub sequence: u64,
    pub flow: usize,
    pub len: usize,
}

/// The source of the soak's frames.
pub struct Frames {
    pub flows: Vec<TestFlow>,
    /// Random bytes, of which each frame carries a slice.
    payload: Vec<u8>,
    sequence: u64,
}

/// One of four unicast and four multicast addresses that the port receives only after they are
/// added.
pub fn other_address(nth: usize) -> MacAddress {
    match nth % 8 {
        nth @ 0..4 => MacAddress([2, 0, 0, 0, 8, nth as u8]),
        nth => MacAddress([1, 0, 0x5e, 0, 0, nth as u8]),
    }
}

/// The `nth` flow. Most are addressed to the port, and every seventh has a VLAN tag.
fn test_flow(nth: usize, rng: &mut Rng) -> TestFlow {
    let to = match nth {
        0..8 => other_address(nth),
        8 => MacAddress::BROADCAST,
        _ => OWN_MAC,
    };
    let vlan = nth.is_multiple_of(7).then(|| rng.pick(&VLANS));
    let mut end = || SocketAddrV4::new(Ipv4Addr::from(rng.u32(..)), 5000 + nth as u16);
    let (source, destination, mut headers) = (end(), end(), Vec::new());
    PacketBuilder::ethernet2([2, 0, 0, 0, 7, 7], to.0)
        .ipv4(source.ip().octets(), destination.ip().octets(), 64)
        .udp(source.port(), destination.port())
        .write(&mut headers, &[])
        .unwrap();
    if let Some(id) = vlan {
        headers.splice(12..12, [0x81, 0].into_iter().chain(id.to_be_bytes()));
    }
    headers.resize(HEADERS, 0);
    TestFlow {
        to,
        vlan,
        source,
        destination,
        headers,
    }
}

pub fn sequence_of(frame: &[u8]) -> u64 {
    u64::from_le_bytes(frame[HEADERS..PAYLOAD].try_into().unwrap())
}

/// The destination address given to a frame that is sent, which tells which queue sent it.
pub fn tx_queue_mac(queue: usize) -> [u8; 6] {
    [2, 0, 0, 0, 6, queue as u8]
}

impl Frames {
    pub fn new(rng: &mut Rng) -> Frames {
        Frames {
            flows: (0..FLOWS).map(|nth| test_flow(nth, rng)).collect(),
            payload: (0..4096).map(|_| rng.u8(..)).collect(),
            sequence: 0,
        }
    }

    /// Chooses the flow and length of a new frame.
    pub fn next(&mut self, rng: &mut Rng) -> FrameSpec {
        self.sequence += 1;
        let longest = if rng.one_in(32) { 1514 } else { 128 };
        FrameSpec {
            sequence: self.sequence,
            flow: rng.usize(..FLOWS),
            len: rng.usize(60..=longest),
        }
    }

    fn payload(&self, spec: FrameSpec) -> &[u8] {
        &self.payload[spec.sequence as usize % 2039..][..spec.len - PAYLOAD]
    }

    /// Replaces the contents of `frame` by the frame that `spec` describes.
    pub fn write(&self, spec: FrameSpec, frame: &mut Vec<u8>) {
        frame.clear();
        frame.extend_from_slice(&self.flows[spec.flow].headers);
        frame.extend_from_slice(&spec.sequence.to_le_bytes());
        frame.extend_from_slice(self.payload(spec));
    }

    /// Asserts that `frame` is the one that `spec` describes, with `to` as its destination.
    #[track_caller]
    pub fn check(&self, spec: FrameSpec, to: [u8; 6], frame: &[u8]) {
        let whole = frame[..6] == to
            && frame[6..HEADERS] == self.flows[spec.flow].headers[6..]
            && frame[PAYLOAD..] == *self.payload(spec);
        assert!(whole, "{spec:?} became {frame:02x?}");
    }
}
