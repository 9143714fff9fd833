//! Frames whose every byte can be checked.
//!
//! ```text
//! the flow's headers | serial number | noise that depends on it
//! ```

use std::net::{Ipv4Addr, SocketAddrV4};

use etherparse::PacketBuilder;
use mlx_pmd::MacAddress;

use crate::dice::Dice;

pub const FLOWS: usize = 64;
pub const OWN: MacAddress = MacAddress([2, 0, 0, 0, 9, 1]);
pub const VLANS: [u16; 3] = [1, 100, 4094];
/// The longest frame that the port takes.
pub const LONGEST: usize = 1518;
/// Room for the headers of a tagged frame.
const HEADERS: usize = 46;
const NOISE: usize = HEADERS + 8;

pub struct Stream {
    pub to: MacAddress,
    pub vlan: Option<u16>,
    pub source: SocketAddrV4,
    pub destination: SocketAddrV4,
    headers: Vec<u8>,
}

/// All that it takes to write a frame again.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub serial: u64,
    pub flow: usize,
    pub len: usize,
}

pub struct Frames {
    pub streams: Vec<Stream>,
    noise: Vec<u8>,
    serial: u64,
}

/// The addresses that a port takes only when told to.
pub fn other_address(nth: usize) -> MacAddress {
    match nth % 8 {
        nth @ 0..4 => MacAddress([2, 0, 0, 0, 8, nth as u8]),
        nth => MacAddress([1, 0, 0x5e, 0, 0, nth as u8]),
    }
}

fn stream(nth: usize, dice: &mut Dice) -> Stream {
    let to = match nth {
        0..8 => other_address(nth),
        8 => MacAddress::BROADCAST,
        _ => OWN,
    };
    let vlan = nth.is_multiple_of(7).then(|| dice.pick(&VLANS));
    let mut end = || SocketAddrV4::new(Ipv4Addr::from(dice.roll() as u32), 5000 + nth as u16);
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
    Stream {
        to,
        vlan,
        source,
        destination,
        headers,
    }
}

pub fn serial_of(frame: &[u8]) -> u64 {
    u64::from_le_bytes(frame[HEADERS..NOISE].try_into().unwrap())
}

/// The destination of a frame that is sent, which names its queue.
pub fn sent_by(queue: usize) -> [u8; 6] {
    [2, 0, 0, 0, 6, queue as u8]
}

impl Frames {
    pub fn new(dice: &mut Dice) -> Frames {
        Frames {
            streams: (0..FLOWS).map(|nth| stream(nth, dice)).collect(),
            noise: (0..4096).map(|_| dice.roll() as u8).collect(),
            serial: 0,
        }
    }

    pub fn next(&mut self, dice: &mut Dice) -> Ticket {
        self.serial += 1;
        let longest = if dice.one_in(32) { 1514 } else { 128 };
        Ticket {
            serial: self.serial,
            flow: dice.below(FLOWS),
            len: dice.within(60..=longest),
        }
    }

    fn noise(&self, ticket: Ticket) -> &[u8] {
        &self.noise[ticket.serial as usize % 2039..][..ticket.len - NOISE]
    }

    pub fn write(&self, ticket: Ticket, frame: &mut Vec<u8>) {
        frame.clear();
        frame.extend_from_slice(&self.streams[ticket.flow].headers);
        frame.extend_from_slice(&ticket.serial.to_le_bytes());
        frame.extend_from_slice(self.noise(ticket));
    }

    /// Compares a frame that has the ticket's serial number.
    #[track_caller]
    pub fn check(&self, ticket: Ticket, to: [u8; 6], frame: &[u8]) {
        let whole = frame[..6] == to
            && frame[6..HEADERS] == self.streams[ticket.flow].headers[6..]
            && frame[NOISE..] == *self.noise(ticket);
        assert!(whole, "{ticket:?} became {frame:02x?}");
    }
}
