//! Tests reading pcap and pcapng files as other programs write them.

use std::fs;

use crate::support::*;

const COMMENT: u16 = 1;
const PACKET_FLAGS: u16 = 2;
const IF_SPEED: u16 = 8;
const IF_FCSLEN: u16 = 13;
const FCS: [u8; 4] = [0xde, 0xad, 0xbe, 0xef];

/// The longest is as long as the default MTU allows, so with its FCS it would be dropped.
fn frames() -> [Frame; 3] {
    [frame(1, 60), frame(2, 61), frame(3, 1514)]
}

fn with_fcs() -> [Frame; 3] {
    frames().map(|frame| [&frame[..], &FCS].concat())
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn aligned(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn option(code: u16, value: &[u8]) -> Vec<u8> {
    let header = words(&[u32::from(code) | (value.len() as u32) << 16]);
    [header, aligned(value)].concat()
}

/// A list of one option, with its end-of-options.
fn only(code: u16, value: &[u8]) -> Vec<u8> {
    [option(code, value), option(0, &[])].concat()
}

fn block(kind: u32, fixed: &[u32], rest: &[u8]) -> Vec<u8> {
    let len = 12 + 4 * fixed.len() as u32 + rest.len() as u32;
    [
        &words(&[kind, len])[..],
        &words(fixed),
        rest,
        &words(&[len]),
    ]
    .concat()
}

/// A pcapng section, with these options on its header, its interface and each packet.
fn pcapng(frames: &[Frame], [section, interface, packet]: [&[u8]; 3]) -> Vec<u8> {
    let mut file = block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, !0, !0], section);
    file.extend(block(1, &[1, 0], interface));
    for frame in frames {
        let (len, rest) = (frame.len() as u32, [&aligned(frame), packet].concat());
        file.extend(block(6, &[0, 0, 0, len, len], &rest));
    }
    file
}

/// A pcap file that keeps `snap_len` bytes of each frame.
fn pcap(frames: &[Frame], link: u32, snap_len: usize) -> Vec<u8> {
    let mut file = words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, snap_len as u32, link]);
    for frame in frames {
        let kept = &frame[..frame.len().min(snap_len)];
        file.extend(words(&[0, 0, kept.len() as u32, frame.len() as u32]));
        file.extend(kept);
    }
    file
}

/// Asserts that each file is forwarded as [`frames`], without a warning.
#[track_caller]
fn assert_all_give_the_frames(files: &[(&str, Vec<u8>)]) {
    let wrong = files.iter().filter_map(|(name, bytes)| {
        let scratch = Scratch::new();
        fs::write(scratch.path("in"), bytes).unwrap();
        let stderr = String::from_utf8(scratch.run(PCAP_IN_OUT).stderr).unwrap();
        (!stderr.is_empty() || !scratch.read("out").eq(frames())).then_some((name, stderr))
    });
    assert_eq!(Vec::from_iter(wrong), []);
}

#[test]
fn a_capture_with_check_sequences_gives_the_same_frames_as_one_without() {
    let (long, plain) = (with_fcs(), frames());
    let (bytes, bits) = (only(IF_FCSLEN, &[4]), only(IF_FCSLEN, &[32]));
    let flags = only(PACKET_FLAGS, &words(&[4 << 5 | 1]));
    let inbound = only(PACKET_FLAGS, &words(&[1]));
    let mut simple = pcapng(&[], [&[], &bytes, &[]]);
    for frame in &long {
        simple.extend(block(3, &[frame.len() as u32], &aligned(frame)));
    }
    let sections = [
        pcapng(&long[..1], [&[], &bytes, &[]]),
        pcapng(&plain[1..], [&[]; 3]),
    ];
    assert_all_give_the_frames(&[
        ("if_fcslen in bytes", pcapng(&long, [&[], &bytes, &[]])),
        ("if_fcslen in bits", pcapng(&long, [&[], &bits, &[]])),
        ("packet flags", pcapng(&long, [&[], &[], &flags])),
        (
            "flags without a length",
            pcapng(&long, [&[], &bits, &inbound]),
        ),
        ("simple blocks", simple),
        ("only the first section", sections.concat()),
        ("pcap", pcap(&long, 0x2400_0001, 65_535)),
        ("pcap cut inside the FCS", pcap(&long, 0x2400_0001, 1516)),
        (
            "pcap with a length of zero",
            pcap(&plain, 0x0400_0001, 65_535),
        ),
        (
            "pcap without the present bit",
            pcap(&plain, 0x2000_0001, 65_535),
        ),
    ]);
}

#[test]
fn options_that_are_not_needed_cannot_spoil_a_pcapng_file() {
    let latin1 = only(COMMENT, b"caf\xe9");
    let unended = option(COMMENT, b"no end");
    let overlong = words(&[u32::from(COMMENT) | 200 << 16, 0]);
    let short_speed = only(IF_SPEED, &[1, 2]);
    let then_fcs = [option(COMMENT, b"\xe9"), option(IF_FCSLEN, &[4])].concat();
    assert_all_give_the_frames(&[
        (
            "Latin-1",
            pcapng(&frames(), [&latin1; 3].map(Vec::as_slice)),
        ),
        (
            "no end",
            pcapng(&frames(), [&unended; 3].map(Vec::as_slice)),
        ),
        (
            "overlong",
            pcapng(&frames(), [&overlong; 3].map(Vec::as_slice)),
        ),
        (
            "short if_speed",
            pcapng(&frames(), [&[], &short_speed, &[]]),
        ),
        (
            "before if_fcslen",
            pcapng(&with_fcs(), [&[], &then_fcs, &[]]),
        ),
    ]);
}

#[test]
fn a_pcapng_file_whose_frames_are_in_doubt_is_refused() {
    let good = pcapng(&frames(), [&[]; 3]);
    let short_flags = only(PACKET_FLAGS, &[0x80]);
    let then = |block: Vec<u8>| [&good[..], &block].concat();
    for (bytes, cause) in [
        (pcapng(&frames(), [&[], &[], &short_flags]), "FCS length"),
        (then(block(6, &[0, 0, 0, 64, 64], &[])), "too short"),
        (then(block(6, &[1, 0, 0, 0, 0], &[])), "interface"),
        (then(words(&[6, !3, 0])), "impossible length"),
        (then(words(&[6, 8, 8])), "impossible length"),
        (then(words(&[9, 12, 16])), "two lengths differ"),
    ] {
        let scratch = Scratch::new();
        fs::write(scratch.path("in"), bytes).unwrap();
        let text = String::from_utf8(scratch.run(PCAP_IN_OUT).stderr).unwrap();
        assert!(text.contains("damaged") && text.contains(cause), "{text}");
        assert!(!scratch.path("out").exists());
    }
}
