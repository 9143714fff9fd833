//! A striding receive queue gives the same packets as any other, and no packet holds its strides.

use mlx_pmd::model::{Fault, Model, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

fn striding(model: Model, config: &PortConfig, settings: &[(&str, &str)]) -> Result<Rig> {
    let options = options(settings).with_min_rx_queues_for_striding(1);
    Rig::open(model, config, &options)
}

fn uses_strides(profile: Profile, config: &PortConfig, settings: &[(&str, &str)]) -> bool {
    let mut rig = Rig::open(model(profile), config, &options(settings)).unwrap();
    assert!(rig.arrival(&frame(0, 64)).is_some());
    let in_strides = rig.model.counters().frames_in_strides;
    rig.finish();
    in_strides == 1
}

#[test]
fn it_is_the_default_from_eight_queues_on_unless_frames_are_jumbo() {
    let queues = |count| config(64).with_rx_queues(count);
    let by_card = ETHERNET.map(|profile| uses_strides(profile, &queues(8), &[]));
    assert_eq!(by_card, [false, false, true, true, true, true]);
    let cx7 = |config: PortConfig, settings: &[_]| uses_strides(Profile::Cx7, &config, settings);
    assert!(!cx7(queues(7), &[]) && !cx7(queues(7), &[("mprq_en", "1")]));
    assert!(!cx7(queues(8), &[("mprq_en", "0")]) && !cx7(queues(8), &[("rxqs_min_mprq", "9")]));
    assert!(!cx7(queues(8).with_mtu(9000), &[]));
    assert!(cx7(queues(2).with_mtu(9000), &[("rxqs_min_mprq", "2")]));
}

#[test]
fn frames_of_every_length_arrive_whole_under_every_setting() {
    let mut rng = fastrand::Rng::with_seed(1);
    let cases: [(_, _, &[_]); _] = [
        (Profile::Cx4, 1500, &[]),
        (Profile::Cx4, 1500, &[("mprq_log_stride_size", "11")]),
        (Profile::Cx5, 9000, &[]),
        (Profile::Cx6dx, 1500, &[]),
        (
            Profile::Cx6dx,
            1500,
            &[("rx_vec_en", "0"), ("rxq_pkt_pad_en", "1")],
        ),
        (Profile::Cx6dx, 1500, &[("rxq_cqe_comp_en", "0")]),
        (
            Profile::Cx6dx,
            1500,
            &[("mprq_log_stride_size", "11"), ("mprq_log_stride_num", "3")],
        ),
        (
            Profile::Cx7,
            1500,
            &[("mprq_log_stride_size", "6"), ("rxq_cqe_comp_en", "2")],
        ),
        (Profile::Cx7, 1500, &[("rxq_cqe_comp_en", "129")]),
        (Profile::Cx7, 9000, &[("rxq_cqe_comp_en", "0x82")]),
        (Profile::Cx7, 1500, &[("rxq_cqe_comp_en", "3")]),
    ];
    for (profile, mtu, settings) in cases {
        for wraps in [false, true] {
            let model = builder(profile).wrap_sessions(wraps).build();
            let mut rig = striding(model, &config(64).with_mtu(mtu), settings).unwrap();
            let (mut expected, mut received) = (Vec::new(), Vec::new());
            for _ in 0..150 {
                let longest = rng.choice([64, 200, 513, mtu + 14]).unwrap();
                let frames = Vec::from_iter(
                    (0..rng.usize(1..50)).map(|n| frame(n, rng.usize(60..=longest))),
                );
                rig.inject(&frames);
                let mut burst = Burst::new(rng.choice([3, 32, 64]).unwrap()).unwrap();
                rig.rx[0].receive(&mut burst).unwrap();
                received.extend(burst.drain().map(|packet| packet.to_vec()));
                expected.extend(frames);
            }
            received.extend(rig.receive_all(0));
            assert!(received == expected, "{profile} {settings:?}");
            let (counters, stats) = (rig.model.counters(), rig.rx[0].stats());
            assert_eq!(counters.frames_in_strides, stats.packets);
            assert_eq!(
                (stats.bytes, stats.errors),
                (expected.concat().len() as u64, 0)
            );
            assert!(counters.filler_cqes > 0 || settings.contains(&("mprq_log_stride_size", "11")));
            rig.finish();
        }
    }
}

#[test]
fn a_queue_holds_about_its_ring_size_of_the_longest_frames_wherever_it_stands() {
    let mut rig = striding(model(Profile::Cx7), &config(1024), &[]).unwrap();
    for ahead in [1, 340, 500] {
        rig.inject(&numbered_frames(ahead, 1514));
        assert_eq!(rig.receive_all(0).len(), ahead);
        (0..1023).for_each(|number| rig.model.offer(&frame(number, 1514)));
        assert_eq!(rig.receive_all(0).len(), 1023);
    }
    rig.finish();
}

#[test]
fn kept_packets_neither_starve_the_queue_nor_change() {
    let mut rig = striding(model(Profile::Cx7), &config(16), &[]).unwrap();
    let (mut kept, mut burst) = (Vec::new(), Burst::default());
    // One packet is kept of every four, so there would be some in every WQE.
    for round in 0..500 {
        let frames = [0, 1, 2, 3].map(|nth| frame(4 * round + nth, 700));
        frames.iter().for_each(|frame| rig.model.offer(frame));
        rig.model.settle();
        assert_eq!(rig.rx[0].receive(&mut burst), Ok(4));
        kept.extend(burst.pop_front());
        burst.clear();
    }
    for (round, packet) in kept.drain(..).enumerate() {
        assert_eq!(*packet, frame(4 * round, 700));
    }
    rig.finish();
}

#[test]
fn frames_wait_in_their_strides_while_the_pool_is_empty() {
    for compression in ["0", "1", "129"] {
        let settings = [("rxq_cqe_comp_en", compression)];
        let mut rig = striding(model(Profile::Cx7), &config(64), &settings).unwrap();
        let mut held = Vec::from_iter(std::iter::from_fn(|| rig.pool.alloc(1)));
        rig.inject(&numbered_frames(40, 64));
        let mut burst = Burst::new(64).unwrap();
        assert_eq!(rig.rx[0].receive(&mut burst), Ok(0));
        assert_eq!(rig.rx[0].stats().no_buffer, 1);
        for freed in [3, 20, 17] {
            held.truncate(held.len() - freed);
            assert_eq!(rig.rx[0].receive(&mut burst), Ok(freed));
        }
        assert!(
            burst
                .drain()
                .map(|it| it.to_vec())
                .eq(numbered_frames(40, 64))
        );
        drop(held);
        rig.finish();
    }
}

#[test]
fn recovery_counts_the_frames_that_were_lost_and_no_filler() {
    let (syndrome, vendor) = (0x04, 0x51);
    for fault in [
        Fault::ReceiveError { syndrome, vendor },
        Fault::CompletionOverrun,
    ] {
        for compression in ["1", "129"] {
            let settings = [("rxq_cqe_comp_en", compression)];
            let mut rig = striding(model(Profile::Cx7), &config(64), &settings).unwrap();
            rig.inject(&numbered_frames(50, 1500));
            rig.model.fault(fault);
            rig.inject(&[frame(50, 1500)]);
            let mut burst = Burst::new(64).unwrap();
            assert_eq!(rig.rx[0].receive(&mut burst), Ok(50));
            burst.clear();
            assert!(rig.rx[0].receive(&mut burst).is_err());
            rig.rx[0].recover().unwrap();
            rig.assert_forwards();
            let account = rig.port.account().unwrap();
            assert_eq!(account.receive.dropped(), 1, "{fault:?}: {account}");
            rig.finish();
        }
    }
}

#[test]
fn strides_that_the_card_lacks_are_refused_with_its_range() {
    let refusal = |profile, setting| {
        let error = striding(model(profile), &config(64), &[setting])
            .err()
            .unwrap();
        assert!(matches!(
            error,
            Error::Unsupported {
                feature: Feature::Strides,
                ..
            }
        ));
        error.to_string()
    };
    let text = refusal(Profile::Cx4, ("mprq_log_stride_num", "8"));
    assert!(
        text.contains("mprq_log_stride_num can be 9 to 16"),
        "{text}"
    );
    let text = refusal(Profile::Cx7, ("mprq_log_stride_num", "4"));
    assert!(
        text.contains("mprq_log_stride_num can be 5 to 16"),
        "{text}"
    );
    let text = CardOptions::default()
        .set("mprq_log_stride_size", "5")
        .unwrap_err()
        .to_string();
    assert!(text.contains("from 6 to 13"), "{text}");
}
