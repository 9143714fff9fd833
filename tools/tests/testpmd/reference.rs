//! Public captures from other projects, in the folder that `MLX_PMD_REFERENCE_DATA` names.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use pcap_file::pcapng::{Block, PcapNgReader};

use crate::support::*;

/// Each capture that passes whole, and the number of frames that tshark finds in it.
const FORWARDED_WHOLE: [(&str, usize); 16] = [
    ("wikipedia.pcap", 136),
    ("ip4-bad-chksum.pcap", 1),
    ("ip4-tcp-good-chksum.pcap", 1),
    ("ip4-tcp-bad-chksum.pcap", 1),
    ("ip4-udp-good-chksum.pcap", 1),
    ("ip4-udp-bad-chksum.pcap", 1),
    ("ip6-tcp-good-chksum.pcap", 1),
    ("ip6-tcp-bad-chksum.pcap", 1),
    ("ip6-udp-good-chksum.pcap", 1),
    ("ip6-udp-bad-chksum.pcap", 1),
    ("vlan-pcp-dei.pcapng", 9),
    ("802.1ad_QinQ.pcap", 2),
    ("pptp.pcap", 23),
    ("VlanPackets.pcap", 26),
    ("nanosecs_big_endian.pcap", 10),
    ("output_be_basic_test001.pcapng", 4),
];

fn capture(name: &str) -> PathBuf {
    let folder = std::env::var_os("MLX_PMD_REFERENCE_DATA").expect("MLX_PMD_REFERENCE_DATA is set");
    Path::new(&folder).join("captures").join(name)
}

fn frames_of(name: &str) -> Vec<Frame> {
    if name.ends_with(".pcap") {
        return read_pcap(&capture(name)).collect();
    }
    let mut reader = PcapNgReader::new(File::open(capture(name)).unwrap()).unwrap();
    let mut frames = Vec::new();
    while let Some(block) = reader.next_block() {
        if let Block::EnhancedPacket(packet) = block.unwrap() {
            frames.push(packet.data.into_owned());
        }
    }
    frames
}

fn scratch_of(name: &str) -> Scratch {
    let scratch = Scratch::new();
    fs::copy(capture(name), scratch.path("in")).unwrap();
    scratch
}

fn macswap(card: &str) -> String {
    format!("--vdev model0,card={card},rx_pcap=in,tx_pcap=out -- --forward-mode=macswap")
}

#[test]
#[ignore = "needs MLX_PMD_REFERENCE_DATA"]
fn captures_pass_through_every_card() {
    for (name, frames) in FORWARDED_WHOLE {
        let scratch = scratch_of(name);
        for card in CARDS {
            let run = scratch.json(&macswap(card));
            assert_eq!(run["total"]["tx_packets"], frames, "{name} on {card}");
            scratch.assert_capture("out", frames_of(name).into_iter().map(swapped));
        }
    }
}

#[test]
#[ignore = "needs MLX_PMD_REFERENCE_DATA"]
fn long_frames_pass_or_are_counted_as_the_mtu_says() {
    for (name, max_pkt_len, passes) in [
        ("gso-ipv4.pcap", 9018, true),
        ("gso-ipv4.pcap", 1518, false),
        ("bigtcp-ipv4.pcap", 9018, false),
        ("bigtcp-ipv4.pcap", 1518, false),
    ] {
        let scratch = scratch_of(name);
        for card in CARDS {
            let run = scratch.json(&format!("{} --max-pkt-len={max_pkt_len}", macswap(card)));
            assert_eq!(run["total"]["rx_dropped"], u64::from(!passes), "{card}");
            let passed = frames_of(name).into_iter().filter(|_| passes);
            scratch.assert_capture("out", passed.map(swapped));
        }
    }
}

#[test]
#[ignore = "needs MLX_PMD_REFERENCE_DATA"]
fn a_cooked_capture_is_refused_by_its_link_type() {
    let scratch = scratch_of("tcp-handshake-nano.pcap");
    let output = scratch.run(&macswap("cx6dx"));
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("LINUX_SLL"));
    assert!(!scratch.path("out").exists());
}

#[test]
#[ignore = "needs MLX_PMD_REFERENCE_DATA"]
fn csum_gives_tsharks_verdicts() {
    for (name, _) in FORWARDED_WHOLE
        .iter()
        .filter(|(name, _)| name.contains("chksum"))
    {
        let bad_ip = *name == "ip4-bad-chksum.pcap";
        let bad_l4 = name.contains("p-bad");
        let scratch = scratch_of(name);
        for (card, option) in CARDS
            .iter()
            .flat_map(|card| [(card, ""), (card, "--enable-rx-cksum")])
        {
            let line = format!("{PCAP_IN_OUT},card={card} -- --forward-mode=csum {option}");
            let text = scratch.script(&line, "set verbose 1\nstart\nwait\nstop");
            let counted = ["Bad-ipcsum:", "Bad-l4csum:"].map(|label| number_after(&text, label));
            let expected = [bad_ip, bad_l4].map(|bad| Some(bad.into()));
            assert_eq!(counted, expected, "{name}: {line}");
            // The flags are the card's own results. ConnectX-3 reports only good checksums.
            if !option.is_empty() && (*card != "cx3" || name.contains("good")) {
                let flag = match (bad_ip, bad_l4) {
                    (true, _) => "RX_IP_CKSUM_BAD",
                    (_, true) => "RX_L4_CKSUM_BAD",
                    _ => "RX_L4_CKSUM_GOOD",
                };
                assert!(text.contains(flag), "{name}: {line}: {text}");
            }
        }
    }
}
