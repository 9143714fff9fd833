//! Single packets and bursts take different paths through a queue, and any mix of them works.

use mlx_pmd::*;
use mlx_pmd_testing::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// One iteration of a forwarding loop.
#[derive(Clone, Debug)]
struct Iteration {
    /// The lengths of the frames that arrive before it.
    arrivals: Vec<usize>,
    /// Whether the card gets to work first.
    settle: bool,
    send: bool,
    flush: bool,
}

fn iteration() -> impl Strategy<Value = Iteration> {
    let len = || prop_oneof![60..=130usize, 60..=1518usize];
    let arrivals = prop_oneof![
        12 => prop::collection::vec(len(), 1),
        2 => prop::collection::vec(len(), 0..3),
        1 => prop::collection::vec(len(), 3..40),
    ];
    let chances = [0.9, 0.9, 0.02].map(prop::bool::weighted);
    (arrivals, chances).prop_map(|(arrivals, [settle, send, flush])| Iteration {
        arrivals,
        settle,
        send,
        flush,
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..Default::default() })]

    #[test]
    fn a_poll_gets_all_that_has_arrived_and_all_of_it_leaves_in_order(
        profile in prop::sample::select(&ETHERNET[..4]),
        ring in prop::sample::select(&[16, 128][..]),
        capacity in prop::sample::select(&[1, 2, 32][..]),
        inline in prop::sample::select(&["0", "0", "0", "100", "924"][..]),
        timestamps in prop::bool::weighted(0.2),
        iterations in prop::collection::vec(iteration(), 1..400),
    ) {
        let mut config = config(ring);
        config.timestamps = (timestamps && profile != ETHERNET[0]).then_some(ClockFormat::FreeRunning);
        let options = options(&[("txq_inline_max", inline)]);
        let mut rig = Rig::open(model(profile), &config, &options).unwrap();
        let (mut burst, mut frames) = (Burst::new(capacity).unwrap(), Vec::new());
        for iteration in iterations {
            for len in iteration.arrivals {
                frames.push(frame(frames.len(), len));
                rig.model.inject(&frames[frames.len() - 1]);
            }
            if iteration.settle {
                rig.model.settle();
            }
            let waiting = rig.model.counters().frames_received - rig.rx[0].stats().packets;
            let expected = (waiting as usize).min(capacity - burst.len());
            prop_assert_eq!(rig.rx[0].receive(&mut burst), Ok(expected));
            if iteration.send {
                rig.tx[0].send(&mut burst).unwrap();
            }
            if iteration.flush {
                rig.tx[0].flush().unwrap();
            }
        }
        prop_assert_eq!(&rig.forward(&mut burst), &frames);
        let bytes = frames.iter().map(Vec::len).sum::<usize>() as u64;
        for stats in [rig.rx[0].stats(), rig.tx[0].stats()] {
            prop_assert_eq!((stats.packets, stats.bytes), (frames.len() as u64, bytes));
        }
        rig.finish();
    }
}
