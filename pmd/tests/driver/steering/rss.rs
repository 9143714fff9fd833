//! Receive-side scaling.

use std::net::SocketAddr;

use etherparse::PacketBuilder;
use mlx_pmd::model::Profile;
use mlx_pmd::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::*;

/// Microsoft's verification suite: the ends, and the hashes without and with the ports.
const VECTORS: [(&str, &str, u32, u32); 3] = [
    (
        "66.9.149.187:2794",
        "161.142.100.80:1766",
        0x323e_8fc2,
        0x51cc_c178,
    ),
    (
        "199.92.111.2:14230",
        "65.69.140.83:4739",
        0xd718_262a,
        0xc626_b0ea,
    ),
    (
        "24.19.198.95:12898",
        "12.22.207.184:38024",
        0xd2d0_a5de,
        0x5c2b_394a,
    ),
];

const KINDS: [RssFields; 6] = [
    RssFields::IPV4,
    RssFields::IPV4_TCP,
    RssFields::IPV4_UDP,
    RssFields::IPV6,
    RssFields::IPV6_TCP,
    RssFields::IPV6_UDP,
];

fn packet(tcp: bool, from: SocketAddr, to: SocketAddr) -> (Flow, Vec<u8>) {
    let (ethernet, mut frame) = (PacketBuilder::ethernet2([2; 6], [4; 6]), Vec::new());
    let ip = match (from, to) {
        (SocketAddr::V4(a), SocketAddr::V4(b)) => {
            ethernet.ipv4(a.ip().octets(), b.ip().octets(), 9)
        }
        (SocketAddr::V6(a), SocketAddr::V6(b)) => {
            ethernet.ipv6(a.ip().octets(), b.ip().octets(), 9)
        }
        _ => unreachable!(),
    };
    let (source, destination, payload) = (from.port(), to.port(), [0; 32]);
    let (flow, written) = match tcp {
        true => (
            Flow::tcp(from, to),
            ip.tcp(source, destination, 0, 0)
                .write(&mut frame, &payload),
        ),
        false => (
            Flow::udp(from, to),
            ip.udp(source, destination).write(&mut frame, &payload),
        ),
    };
    written.unwrap();
    (flow.unwrap(), frame)
}

#[test]
fn the_prediction_and_the_card_both_give_microsofts_hashes() {
    for (profile, queues) in [(Profile::Cx3, 16), (Profile::Cx4, 7), (Profile::Cx6dx, 16)] {
        for fields in [RssFields::IP, RssFields::ALL] {
            let mut config = steered(profile, queues);
            config.rss.fields = fields;
            let mut rig = Rig::new(profile, &config);
            for (tcp, (from, to, short, long)) in
                VECTORS.iter().flat_map(|&v| [(false, v), (true, v)])
            {
                let hash = if fields == RssFields::IP { short } else { long };
                let queue = hash as usize % 512 % queues;
                let (flow, frame) = packet(tcp, from.parse().unwrap(), to.parse().unwrap());
                assert_eq!(config.rss.hash(&flow), Some(hash));
                assert_eq!(rig.port.queue_for(&flow).unwrap(), queue);
                let (mark, hash) = (None, config.rx_hash.then_some(hash));
                assert_eq!(rig.arrival(&frame), Some(Arrival { queue, mark, hash }));
            }
            assert_eq!(rig.queue_of(&frame(0, 64)), Some(0));
            rig.finish();
        }
    }
}

#[test]
fn both_directions_of_a_flow_share_a_queue_under_the_symmetric_preset() {
    for profile in [Profile::Cx3, Profile::Cx4, Profile::Cx7] {
        let mut config = steered(profile, 8);
        config.rss = Rss::symmetric();
        let (mut rig, mut used, mut split) = (Rig::new(profile, &config), [false; 8], 0);
        for n in 0..100u16 {
            let ends = match n % 4 {
                0 | 1 => [
                    format!("10.0.{n}.1:{}", 999 + 77 * n),
                    "192.168.7.9:443".into(),
                ],
                _ => [
                    format!("[2001:db8::{n}]:{}", 999 + 77 * n),
                    "[fd00:1::9]:53".into(),
                ],
            };
            let [a, b] = ends.map(|end| end.parse().unwrap());
            let ((flow, there), (_, back)) = (packet(n % 2 == 0, a, b), packet(n % 2 == 0, b, a));
            let queue = rig.port.queue_for(&flow).unwrap();
            assert_eq!(rig.port.queue_for(&flow.reversed()).unwrap(), queue);
            assert_eq!(
                [rig.queue_of(&there), rig.queue_of(&back)],
                [Some(queue); 2]
            );
            used[queue] = true;
            split +=
                usize::from(Rss::default().hash(&flow) != Rss::default().hash(&flow.reversed()));
        }
        assert_eq!((used, split), ([true; 8], 100));
        rig.finish();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 16, ..Default::default() })]

    #[test]
    fn any_fields_key_and_table_set_while_running_spread_as_predicted(
        profile in select(&ETHERNET[1..]),
        settings in vec((subsequence(&KINDS[..], 0..=6), vec(any::<u8>(), 40), vec(0..5usize, 0..9)), 4),
        frames in vec(frames::plain(), 40),
    ) {
        let mut rig = rig(profile, 5);
        for (kinds, key, table) in settings {
            let mut rss = over(&table);
            rss.fields = kinds.into_iter().fold(RssFields::NONE, |all, one| all | one);
            rss.set_key(&key).unwrap();
            rig.port.set_rss(&rss).unwrap();
            let now = rig.port.rss().unwrap();
            prop_assert_eq!((now.fields, now.key, now.table.len()), (rss.fields, rss.key, 512));
            prop_assert!(now.table.starts_with(&table));
            for frame in &frames {
                let queue = frame.flow().map_or(now.table[0], |flow| rig.port.queue_for(&flow).unwrap());
                let (mark, hash) = (None, frame.flow().and_then(|flow| rss.hash(&flow)));
                prop_assert_eq!(rig.arrival(&frame.bytes()), Some(Arrival { queue, mark, hash }));
            }
        }
        rig.finish();
    }
}

#[test]
fn bad_settings_are_refused_by_name_and_change_nothing() {
    let mut rss = Rss::default();
    let error = rss.set_key(&[7; 52]).unwrap_err().to_string();
    assert!(
        error.starts_with("an RSS key has 40 bytes, not 52"),
        "{error}"
    );
    assert_eq!(rss, Rss::default());
    assert!(Flow::ip([1; 4].into(), [1u8; 16].into()).is_err());

    let mut rig = rig_with("rss_ind_tbl_cap", 6);
    let before = rig.port.rss().unwrap();
    assert_eq!(
        (before.table.len(), rig.card.capabilities().rss_table_len),
        (64, 64)
    );
    for (table, cause) in [
        (vec![0, 4], "from 0 to 3, not 4"),
        (vec![0; 513], "from 0 to 512, not 513"),
        (vec![0; 65], "at most 64 receive queues, not 65"),
    ] {
        let error = rig.port.set_rss(&over(&table)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(rig.port.rss().unwrap(), before);
    rig.stop_port();
    assert!(matches!(rig.port.set_rss(&rss), Err(Error::Invalid(_))));
    rig.finish();
}

#[test]
fn connectx_3_refuses_what_it_cannot_spread() {
    let mut rig = rig(Profile::Cx3, 4);
    let mut config = steered(Profile::Cx3, 4);
    config.rss = rig.port.rss().unwrap();
    let refused = rig.port.set_rss(&Rss::symmetric());
    assert!(matches!(refused, Err(Error::Unsupported { .. })));
    rig.stop_port();
    for rss in [over(&[1, 0]), RssFields::TCP.into()] {
        let mut config = config.clone();
        config.rss = rss;
        let refused = rig.port.start(&config, &rig.pool);
        assert!(matches!(refused, Err(Error::Unsupported { .. })));
    }
    rig.start_port(&config);
    rig.finish();
}
