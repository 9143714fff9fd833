//! Each format and layout of mini-CQEs gives packets the metadata that full CQEs give them.

use etherparse::PacketBuilder;
use mlx_pmd::model::{Counters, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

const SOURCE: [u8; 4] = [10, 0, 0, 1];
const MARKS: [u32; 3] = [1, 0xffff, 0xab_cdef];

type Seen = (Vec<u8>, Option<u32>, Option<u32>, PacketType, Checksum);

/// UDP flows that have each of the marks in turn.
fn marked(number: usize) -> Vec<u8> {
    udp_frame(SOURCE, [10, 0, 0, 2], (number as u16 % 3, 80))
}

/// UDP flows without a rule, whose hashes differ.
fn hashed(number: usize) -> Vec<u8> {
    udp_frame(SOURCE, [10, 0, 1, number as u8], (9, 80))
}

/// TCP and UDP over both versions of IP in turn, now and then with a bad checksum or several strides.
fn mixed(number: usize) -> Vec<u8> {
    let ethernet = PacketBuilder::ethernet2([2; 6], [4; 6]);
    let ip = match number % 2 {
        0 => ethernet.ipv4(SOURCE, [10, 0, 0, 3], 64),
        _ => ethernet.ipv6([1; 16], [2; 16], 64),
    };
    let (mut frame, payload) = (Vec::new(), vec![7; if number % 9 == 4 { 900 } else { 30 }]);
    match number % 4 {
        0 | 1 => ip.udp(9, 80).write(&mut frame, &payload).unwrap(),
        _ => ip.tcp(9, 80, 1, 100).write(&mut frame, &payload).unwrap(),
    }
    if number % 50 == 49 {
        damaged(&frame, frame.len() - 1)
    } else {
        frame
    }
}

/// Receives 600 frames that arrive 30 at a time, in bursts of seven.
fn receive(
    config: &PortConfig,
    settings: &[(&str, &str)],
    traffic: fn(usize) -> Vec<u8>,
) -> (Vec<Seen>, Counters) {
    let mut rig = Rig::open(model(Profile::Cx7), config, &options(settings)).unwrap();
    for (flow, mark) in (0..).zip(MARKS).filter(|_| config.rx_mark) {
        let pattern = udp_pattern(SOURCE, [10, 0, 0, 2], (flow, 80));
        let rule = Rule::new(pattern, vec![Action::Mark(mark), Action::Queue(0)]);
        rig.port.create_rule(&rule).unwrap();
    }
    let (mut seen, mut burst) = (Vec::new(), Burst::new(7).unwrap());
    for round in 0..20 {
        rig.inject(&Vec::from_iter((30 * round..30 * round + 30).map(traffic)));
        for rx in &mut rig.rx {
            while rx.receive(&mut burst).unwrap() > 0 {
                let of = |it: Packet| {
                    (
                        it.to_vec(),
                        it.rss_hash(),
                        it.mark(),
                        it.packet_type(),
                        it.l4_checksum(),
                    )
                };
                seen.extend(burst.drain().map(of));
            }
        }
    }
    assert_eq!(seen.len(), 600);
    let counters = rig.model.counters();
    rig.finish();
    (seen, counters)
}

#[test]
fn the_field_that_the_application_reads_does_not_end_compression() {
    type Case = (PortConfig, fn(usize) -> Vec<u8>, fn(&Counters) -> u64);
    let cases: [Case; _] = [
        (
            config(64).with_rx_queues(2).with_rx_hash(true),
            hashed,
            |it| it.mini_cqes_with_hash,
        ),
        (config(64).with_rx_mark(true), marked, |it| {
            it.mini_cqes_with_flow_tag
        }),
        (
            config(64).with_rx_queues(8).with_rx_mark(true),
            marked,
            |it| it.mini_cqes_with_flow_tag,
        ),
        (config(64).with_rx_packet_type(true), mixed, |it| {
            it.mini_cqes_with_header_types
        }),
    ];
    for (config, traffic, mini_cqes) in cases {
        let (expected, _) = receive(&config, &[("rxq_cqe_comp_en", "0")], traffic);
        assert!(
            expected
                .windows(2)
                .filter(|it| (it[0].1, it[0].2, it[0].3) != (it[1].1, it[1].2, it[1].3))
                .count()
                > 500
        );
        let (seen, counters) = receive(&config, &[], traffic);
        assert!(seen == expected);
        assert!(mini_cqes(&counters) > 550, "{counters:?}");
    }
}

#[test]
fn no_format_or_layout_changes_what_a_packet_carries() {
    let typed = config(64)
        .with_rx_queues(2)
        .with_rx_packet_type(true)
        .with_rx_checksum(true)
        .with_rx_mark(true);
    let traffic = |number: usize| [hashed, marked, mixed][number / 30 % 3](number);
    for config in [config(64), typed.clone(), typed.with_rx_hash(true)] {
        let (expected, _) = receive(&config, &[("rxq_cqe_comp_en", "0")], traffic);
        for value in ["1", "2", "3", "4", "128", "130", "131", "132"] {
            for min_queues in ["1", "8"] {
                let settings = [("rxq_cqe_comp_en", value), ("rxqs_min_mprq", min_queues)];
                let (seen, counters) = receive(&config, &settings, traffic);
                assert!(seen == expected, "{settings:?}");
                assert!(counters.compressed_sessions > 0);
                assert_eq!(counters.enhanced_sessions > 0, value.len() == 3);
            }
        }
    }
}

#[test]
fn enhanced_compression_outlasts_the_count_of_passes() {
    let options = options(&[("rxq_cqe_comp_en", "129")]);
    let mut rig = Rig::open(model(Profile::Cx7), &config(16), &options).unwrap();
    for round in 0..1000 {
        let frames = numbered_frames(1 + round % 11, 64 + round % 5);
        rig.inject(&frames);
        assert_eq!(rig.receive_all(0), frames);
    }
    assert!(rig.rx[0].stats().compressed > 256 * 16);
    rig.finish();
}

#[test]
fn a_card_without_a_format_or_layout_compresses_as_it_can() {
    let options = options(&[("rxq_cqe_comp_en", "130")]);
    let mut rig = Rig::open(model(Profile::Cx5), &config(64), &options).unwrap();
    rig.assert_forwards();
    let counters = rig.model.counters();
    assert!(counters.mini_cqes_with_hash > 0 && counters.enhanced_sessions == 0);
    rig.finish();
    let error = CardOptions::default()
        .set("rxq_cqe_comp_en", "9")
        .unwrap_err();
    assert!(error.to_string().contains("0 to 4, plus 128"), "{error}");
}
