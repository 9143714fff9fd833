//! Which frames travel inside their WQEs, that their buffers are free at once, and that a short send CQ suffices.

use mlx_pmd::model::{Fault, Model, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

fn rig(profile: Profile, ring: usize, queues: usize, settings: &[(&str, &str)]) -> Rig {
    let config = config(ring).with_tx_queues(queues);
    Rig::open(model(profile), &config, &options(settings)).unwrap()
}

/// Sends frames of these lengths in one burst, and returns how many the card got whole in a WQE.
fn inlined(rig: &mut Rig, lengths: &[usize]) -> usize {
    let frames = Vec::from_iter(lengths.iter().map(|&len| frame(len, len)));
    let available = rig.pool.available();
    rig.send(&frames);
    // The card has not run yet, so only the buffers that it will never read can be back.
    assert_eq!(rig.tx[0].flush(), Ok(frames.len()));
    let held = available - rig.pool.available();
    assert_eq!(rig.sent(), frames);
    frames.len() - held
}

#[test]
fn with_few_queues_only_a_lone_small_frame_is_inlined() {
    for profile in Profile::MLX5 {
        let mut rig = rig(profile, 64, 7, &[]);
        let counts = [&[60][..], &[98], &[99], &[60, 60]].map(|lengths| inlined(&mut rig, lengths));
        assert_eq!(counts, [1, 1, 0, 0], "{profile}");
        rig.finish();
    }
}

#[test]
fn from_eight_queues_on_bursts_are_inlined_as_in_dpdk() {
    for (profile, in_burst) in [(Profile::Cx4, 4), (Profile::Cx6dx, 2), (Profile::Cx7, 2)] {
        let mut rig = rig(profile, 64, 8, &[]);
        assert_eq!(inlined(&mut rig, &[60; 32]), 32);
        assert_eq!(inlined(&mut rig, &[64, 268, 269, 290, 291, 1500]), in_burst);
        assert_eq!([290, 291].map(|len| inlined(&mut rig, &[len])), [1, 0]);
        rig.finish();
    }
}

#[test]
fn the_options_override_the_defaults() {
    let cases: [(usize, &[_], _); _] = [
        (8, &[("txq_inline_max", "0")], [0, 0]),
        (8, &[("txqs_min_inline", "9")], [1, 0]),
        (1, &[("txqs_min_inline", "1")], [1, 3]),
        (1, &[("txq_inline_mpw", "128")], [1, 0]),
        (8, &[("txq_inline_mpw", "128")], [1, 2]),
        (
            8,
            &[("txq_inline_mpw", "64"), ("txq_inline_max", "0")],
            [0, 0],
        ),
        (
            1,
            &[("txq_inline_max", "128"), ("txqs_min_inline", "2")],
            [1, 0],
        ),
    ];
    for (queues, settings, expected) in cases {
        let mut rig = rig(Profile::Cx6dx, 64, queues, settings);
        let counts = [&[64][..], &[64, 128, 129]].map(|lengths| inlined(&mut rig, lengths));
        assert_eq!(counts, expected, "{queues} queues, {settings:?}");
        rig.finish();
    }
}

#[test]
fn a_lone_small_frame_with_offloads_needs_no_read_of_its_buffer() {
    let mut rig = rig(Profile::Cx6dx, 64, 1, &[]);
    let good = udp_frame([10, 0, 0, 1], [10, 0, 0, 2], (1, 2));
    let mut burst = rig.burst_of(&[damaged(&good, 24)]);
    let mut offloads = Offloads::default();
    (offloads.ip_checksum, offloads.vlan) = (true, Some(5));
    burst[0].set_offloads(offloads);
    assert_eq!(rig.tx[0].send(&mut burst), Ok(1));
    assert_eq!(rig.sent(), [with_vlan(&good, 5)]);
    assert_eq!(
        rig.model.counters().inline_header_bytes,
        good.len() as u64 + 4
    );
    rig.finish();
}

#[test]
fn small_frames_fill_their_wqes_and_seldom_ask_for_a_cqe() {
    for (len, wqes, largest) in [(60, 3, 14), (76, 3, 11)] {
        let mut rig = rig(Profile::Cx6dx, 1024, 8, &[]);
        for _ in 0..64 {
            rig.send(&numbered_frames(32, len));
            rig.model.settle();
        }
        let counters = rig.model.counters();
        assert_eq!(
            (counters.send_requests, counters.largest_multi_packet),
            (64 * wqes, largest)
        );
        assert_eq!((counters.doorbells, counters.send_completions), (64, 4));
        rig.finish();
    }
}

/// The card runs only when the ring is full, and reads each WQE then. So it would meet any bytes that
/// a later copy had written over.
#[test]
fn every_length_leaves_whole_wherever_the_ring_wraps() {
    let mut rng = fastrand::Rng::with_seed(1);
    let small_wqes = Model::builder(Profile::Cx5).capability("max_wqe_sz_sq", 512);
    for (model, settings) in [
        (model(Profile::Cx4), &[][..]),
        (model(Profile::Cx4), &[("txqs_min_inline", "1")]),
        (model(Profile::Cx7), &[]),
        (model(Profile::Cx7), &[("txqs_min_inline", "1")]),
        (
            model(Profile::Cx7),
            &[("txq_inline_max", "76"), ("tx_vec_en", "0")],
        ),
        (model(Profile::Cx7), &[("txq_inline_max", "924")]),
        (small_wqes.build(), &[("txqs_min_inline", "1")]),
    ] {
        let mut rig = Rig::open(model, &config(16), &options(settings)).unwrap();
        let mut expected = Vec::new();
        for _ in 0..600 {
            let (count, longest) = (
                rng.choice([1, 1, 2, 5, 13]),
                rng.choice([76, 76, 130, 1000]),
            );
            let mut frames = Vec::from_iter(
                (0..count.unwrap())
                    .map(|_| frame(rng.usize(..999), rng.usize(60..=longest.unwrap()))),
            );
            let mut burst = rig.burst_of(&frames);
            if rng.u8(..4) == 0 {
                burst[0].prepend(3).unwrap();
                frames[0].splice(..0, [0; 3]);
            }
            let mut waits = 0..3;
            while rig.tx[0].send(&mut burst).is_ok() && !burst.is_empty() {
                assert!(waits.next().is_some(), "{settings:?}: the ring stays full");
                rig.model.settle();
            }
            expected.append(&mut frames);
        }
        assert!(rig.sent() == expected, "{settings:?}");
        rig.finish();
    }
}

#[test]
fn a_ring_takes_as_many_inlined_packets_as_others() {
    for (queues, burst, len) in [(1, 1, 98), (8, 1, 290), (8, 8, 60), (8, 8, 268)] {
        let (mut rig, mut taken) = (rig(Profile::Cx7, 64, queues, &[]), 0);
        for _ in 0..100 {
            let mut burst = rig.burst_of(&numbered_frames(burst, len));
            taken += rig.tx[0].send(&mut burst).unwrap();
        }
        assert!((63..=64).contains(&taken), "{taken} of {len} bytes");
        assert_eq!(rig.sent().len(), taken);
        rig.finish();
    }
}

#[test]
fn a_card_that_keeps_up_is_never_refused_a_packet_even_where_the_ring_cannot_be_long_enough() {
    for (ring, settings, len) in [
        (32_768, &[][..], 60),
        (8192, &[("txq_inline_max", "924")], 900),
    ] {
        let mut rig = rig(Profile::Cx7, ring, 1, settings);
        for number in 0..ring {
            rig.send(&[frame(number, len)]);
            rig.model.step();
        }
        assert_eq!(rig.sent().len(), ring);
        rig.finish();
    }
}

#[test]
fn inlined_frames_that_a_failed_queue_held_are_counted_as_lost() {
    let mut rig = rig(Profile::Cx7, 1024, 8, &[]);
    rig.send(&numbered_frames(32, 60));
    rig.model.settle();
    let (syndrome, vendor) = (0x04, 0x52);
    rig.model.fault(Fault::SendError { syndrome, vendor });
    (0..30).for_each(|_| rig.send(&numbered_frames(32, 60)));
    rig.model.settle();
    assert_eq!(
        rig.tx[0].flush(),
        Err(QueueError::Stopped { syndrome, vendor })
    );
    rig.tx[0].recover().unwrap();
    let stats = rig.tx[0].stats();
    assert_eq!((stats.packets, stats.errors), (32, 960));
    assert_eq!(rig.model.take_sent().len(), 32);
    rig.assert_forwards();
    rig.finish();
}

#[test]
fn a_send_cq_of_one_page_serves_a_ring_full_of_calls_that_each_want_a_cqe() {
    let mut rig = rig(Profile::Cx7, 1024, 1, &[]);
    let send_queue = rig
        .model
        .queues()
        .into_iter()
        .find(|it| it.doorbell.is_some());
    assert_eq!(send_queue.unwrap().cq.entries, 64);
    let memory = Memory::new(&rig.domain, 4096).unwrap();
    let mut region = rig.card.register(memory, Access::LOCAL_READ).unwrap();
    region.write(0, &frame(1, 200)).unwrap();
    for _ in 0..3 {
        let mut taken = 0;
        while rig.tx[0].send_from(&region, &[0..200, 0..100][..1]) == Ok(1) {
            rig.tx[0].flush().unwrap();
            taken += 1;
        }
        assert!(taken >= 1023);
        // Without a flush, room has to come back all the same.
        for _ in 0..2 {
            rig.model.settle();
            taken += rig.tx[0].send_from(&region, &[0..200, 0..200]).unwrap();
        }
        assert_eq!(rig.sent().len(), taken);
    }
    region.deregister().unwrap();
    rig.finish();
}

#[test]
fn frames_up_to_the_inline_limit_travel_inside_their_wqe() {
    let options = options(&[("txq_inline_max", "128")]);
    let frames = [64, 128, 129, 1500, 60].map(|len| frame(len, len));
    for (profile, wqes, inline) in [(Profile::Cx4, 5, 0), (Profile::Cx6dx, 1, 3)] {
        let mut rig = Rig::open(model(profile), &config(16), &options).unwrap();
        let mut burst = rig.burst_of(&frames);
        assert_eq!(rig.tx[0].send(&mut burst), Ok(5));
        rig.model.settle();
        let counters = rig.model.counters();
        assert_eq!(rig.sent(), frames);
        assert_eq!(counters.multi_packet_inline_frames, inline);
        assert_eq!(counters.send_requests, wqes);
        rig.finish();
    }
}

#[test]
fn an_inline_limit_that_no_wqe_can_hold_is_refused() {
    let error = CardOptions::default().set("txq_inline_max", "925");
    assert!(error.unwrap_err().to_string().contains("up to 924"));
    let small = Model::builder(Profile::Cx5).capability("max_wqe_sz_sq", 512);
    let refused = Rig::open(
        small.build(),
        &config(16),
        &options(&[("txq_inline_max", "477")]),
    );
    let text = refused.err().unwrap().to_string();
    assert!(text.contains("at most 476 on this card"), "{text}");
}
