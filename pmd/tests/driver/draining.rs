//! When a send queue is dropped or its port stops, the frames in it are sent or counted as errors.

use mlx_pmd::model::{Fault, Model, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

/// The two ways in which a send queue's work ends.
const ENDINGS: [fn(&mut Rig); 2] = [|rig| rig.tx.clear(), |rig| rig.port.stop().unwrap()];

/// The port's counts of packets sent, bytes sent and send errors.
fn tx_counts(rig: &Rig) -> [u64; 3] {
    let stats = rig.port.stats().unwrap();
    [stats.tx_packets, stats.tx_bytes, stats.tx_errors]
}

#[test]
fn what_send_accepted_leaves_before_the_queue_is_dropped_or_the_port_stops() {
    for profile in ETHERNET {
        // With only three frames, no WQE is signalled.
        for (end, count) in ENDINGS.into_iter().flat_map(|end| [(end, 32), (end, 3)]) {
            let mut rig = Rig::new(profile, &config(1024));
            rig.send(&numbered_frames(count, 100));
            end(&mut rig);
            assert_eq!(
                rig.model.take_sent(),
                numbered_frames(count, 100),
                "{profile}"
            );
            assert_eq!(tx_counts(&rig), [count as u64, 100 * count as u64, 0]);
            rig.finish();
        }
    }
}

#[test]
fn frames_that_cannot_leave_count_as_errors_and_those_before_them_as_sent() {
    for profile in ETHERNET {
        for end in ENDINGS {
            let mut rig = Rig::new(profile, &config(1024));
            rig.send(&numbered_frames(3, 100));
            rig.model.settle();
            rig.model.fault(SEND_ERROR);
            rig.send(&numbered_frames(5, 100));
            let before = rig.model.waited();
            end(&mut rig);
            assert!((rig.model.waited() - before).as_secs() < 2);
            assert_eq!(rig.model.take_sent(), numbered_frames(3, 100));
            assert_eq!(tx_counts(&rig), [3, 300, 5], "{profile}");
            rig.tx.clear();
            assert_eq!(tx_counts(&rig), [3, 300, 5], "{profile}");
            let account = rig.port.account().unwrap().send;
            assert_eq!((account.delivered, account.dropped()), (3, 5));
            rig.finish();
        }
    }
}

/// Posts five frames of 100 bytes that cannot leave.
fn post_doomed_frames(rig: &mut Rig) {
    rig.model.fault(SEND_ERROR);
    rig.send(&numbered_frames(5, 100));
    rig.model.settle();
    assert!(rig.tx[0].flush().is_err());
}

fn queue_packets(rig: &Rig, queue: usize) -> u64 {
    let (xstats, name) = (rig.port.xstats().unwrap(), format!("tx_q{queue}_packets"));
    xstats.iter().find(|it| it.0 == name).unwrap().1
}

#[test]
fn frames_posted_before_a_reset_and_lost_after_it_are_not_taken_from_later_ones() {
    for profile in ETHERNET {
        let mut rig = Rig::new(profile, &config(64).with_tx_queues(2));
        post_doomed_frames(&mut rig);
        rig.port.reset_stats().unwrap();
        let mut burst = rig.burst_of(&numbered_frames(10, 100));
        assert_eq!(rig.tx[1].send(&mut burst), Ok(10));
        rig.model.settle();
        rig.tx[0].recover().unwrap();
        rig.send(&numbered_frames(3, 100));
        assert_eq!(rig.sent().len(), 13);
        assert_eq!(tx_counts(&rig), [13, 1300, 5], "{profile}");
        assert_eq!([0, 1].map(|queue| queue_packets(&rig, queue)), [3, 10]);
        rig.finish();
    }
}

#[test]
fn what_a_stop_lost_is_charged_once_and_to_its_queue() {
    for profile in ETHERNET {
        for (reset, loopback) in [(false, false), (true, false), (false, true)] {
            let mut rig = Rig::new(
                profile,
                &config(64).with_tx_queues(2).with_loopback(loopback),
            );
            let mut burst = rig.burst_of(&numbered_frames(3, 100));
            assert_eq!(rig.tx[1].send(&mut burst), Ok(3));
            rig.model.settle();
            post_doomed_frames(&mut rig);
            rig.port.stop().unwrap();
            if reset {
                rig.port.reset_stats().unwrap();
            }
            // The queue that lost nothing goes first.
            rig.tx.reverse();
            rig.tx.clear();
            let expected = if reset { [0; 3] } else { [3, 300, 5] };
            assert_eq!(tx_counts(&rig), expected, "{profile}, loopback {loopback}");
            assert_eq!(
                [0, 1].map(|queue| queue_packets(&rig, queue)),
                [0, expected[0]]
            );
            rig.finish();
        }
    }
}

#[test]
fn a_virtual_function_counts_its_lost_frames_too() {
    for end in ENDINGS {
        let model = Model::builder(Profile::Cx6dx).vf(true).build();
        let mut rig = Rig::open(model, &config(64), &CardOptions::default()).unwrap();
        post_doomed_frames(&mut rig);
        end(&mut rig);
        assert_eq!(tx_counts(&rig), [0, 0, 5]);
        rig.finish();
    }
}

#[test]
fn lost_frames_of_every_kind_of_wqe_leave_the_counts_whole() {
    let mut tcp = Vec::new();
    let headers = etherparse::PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([1; 4], [2; 4], 64);
    headers.tcp(1, 2, 3, 4).write(&mut tcp, &[7; 1000]).unwrap();
    for profile in ETHERNET {
        for inline in ["0", "128"] {
            let options = options(&[("txq_inline_max", inline)]);
            let mut rig = Rig::open(model(profile), &config(64), &options).unwrap();
            rig.model.fault(SEND_ERROR);
            let mut burst = rig.burst_of(&[64, 1000, 61, 200].map(|len| frame(0, len)));
            let mut packet = rig.pool.alloc(tcp.len()).unwrap();
            packet.copy_from_slice(&tcp);
            let (mut offloads, tso) = (Offloads::default(), rig.card.capabilities().tso);
            (offloads.vlan, offloads.segment_size) = (Some(5), tso.then_some(300));
            packet.set_offloads(offloads);
            burst[3] = packet;
            assert_eq!(rig.tx[0].send(&mut burst), Ok(4));
            rig.tx.clear();
            assert_eq!(tx_counts(&rig), [0, 0, if tso { 7 } else { 4 }]);
            rig.finish();
        }
    }
}

#[test]
fn dropping_a_queue_of_a_card_that_has_gone_waits_only_for_a_while() {
    let mut rig = Rig::new(Profile::Cx6dx, &config(64));
    rig.send(&numbered_frames(4, 100));
    rig.model.fault(Fault::AllOnes);
    let before = rig.model.waited();
    rig.tx.clear();
    assert_eq!((rig.model.waited() - before).as_secs_f64().round(), 1.0);
}

#[test]
fn a_send_queue_of_an_earlier_start_takes_no_packet() {
    for profile in ETHERNET {
        let mut jumbo = config(16);
        jumbo.mtu = 9000;
        let mut rig = Rig::new(profile, &jumbo);
        rig.port.stop().unwrap();
        let queues = rig.port.start(&config(16), &rig.pool).unwrap();
        let mut burst = rig.burst_of(&[frame(0, 60), frame(1, 4000)]);
        for _ in 0..2 {
            assert_eq!(rig.tx[0].send(&mut burst), Err(QueueError::PortStopped));
            rig.tx[0].recover().unwrap();
        }
        assert_eq!((burst.len(), rig.sent().len()), (2, 0));
        assert_eq!(tx_counts(&rig), [0; 3]);
        burst.clear();
        assert_eq!(rig.tx[0].send(&mut burst), Ok(0));
        (rig.rx, rig.tx) = (queues.rx, queues.tx);
        rig.assert_forwards();
        rig.finish();
    }
}
