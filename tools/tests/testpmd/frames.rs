//! Builds the frames that the tests give to the tool, and those that they expect from it.

use etherparse::PacketBuilder;

pub type Frame = Vec<u8>;

/// A UDP frame of `len` bytes, whose addresses and payload follow from `number`.
pub fn frame(number: u32, len: usize) -> Frame {
    let [_, a, b, c] = number.to_be_bytes();
    let payload: Vec<u8> = (0..len - 42).map(|at| (at as u8 ^ b) ^ c).collect();
    let mut frame = Vec::with_capacity(len);
    PacketBuilder::ethernet2([6, 1, 1, a, b, c], [10, 2, 2, c, b, a])
        .ipv4([10, a, b, c], [192, 0, 2, 1], 64)
        .udp(1000, 2000)
        .write(&mut frame, &payload)
        .unwrap();
    frame
}

/// Distinct frames of every length from 42 to 1514 bytes, with runs of one short length between.
pub fn mixed_frames(frames: u32) -> impl Iterator<Item = Frame> + Clone {
    (0..frames).map(|number| match number / 50 % 4 {
        0 => frame(number, 42 + number as usize * 7919 % 1473),
        1 => frame(number, 64),
        _ => frame(number, 42 + number as usize * 31 % 200),
    })
}

/// `frame` as it leaves in `io` mode.
pub fn padded(mut frame: Frame) -> Frame {
    frame.resize(frame.len().max(60), 0);
    frame
}

/// `frame` as it leaves in `macswap` mode.
pub fn swapped(frame: Frame) -> Frame {
    padded([&frame[6..12], &frame[..6], &frame[12..]].concat())
}

/// TCP or UDP with `data` bytes and good checksums.
pub fn segment(v6: bool, tcp: bool, data: usize) -> Frame {
    let ethernet = PacketBuilder::ethernet2([6, 0, 0, 0, 0, 1], [6, 0, 0, 0, 0, 2]);
    let ip = match v6 {
        true => ethernet.ipv6([0x20; 16], [0x21; 16], 64),
        false => ethernet.ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64),
    };
    let (mut frame, data) = (
        Vec::new(),
        Vec::from_iter((0..data).map(|at| (at % 251) as u8)),
    );
    match tcp {
        true => ip.tcp(1000, 2000, 7, 512).ack(9).write(&mut frame, &data),
        false => ip.udp(1000, 2000).write(&mut frame, &data),
    }
    .unwrap();
    frame
}

/// A [`segment`] with every checksum wrong.
pub fn with_bad_checksums(v6: bool, tcp: bool, data: usize) -> Frame {
    let mut frame = segment(v6, tcp, data);
    frame[if v6 { 54 } else { 34 } + if tcp { 16 } else { 6 }] ^= 0x10;
    if !v6 {
        frame[24] ^= 0x10;
    }
    frame
}

/// Both versions of IP, with TCP and with UDP.
pub const IP_AND_L4_KINDS: [(bool, bool); 4] =
    [(false, true), (false, false), (true, true), (true, false)];

/// UDP in IPv6 behind one extension header of type `kind`, with the checksum of a [`segment`].
pub fn with_ipv6_extension(kind: u8, extension: &[u8]) -> Frame {
    let mut frame = segment(true, false, 16);
    frame.splice(54..54, extension.iter().copied());
    (frame[19], frame[20]) = (frame[19] + extension.len() as u8, kind);
    frame
}
