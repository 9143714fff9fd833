//! Lone packets and bursts take different ways through a queue. Any mix of them has to work.

use mlx_pmd::*;
use mlx_pmd_testing::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
struct Turn {
    /// The lengths of the frames that arrive before it.
    arrivals: Vec<usize>,
    /// Whether the card gets to work first.
    settle: bool,
    send: bool,
    flush: bool,
}

fn turn() -> impl Strategy<Value = Turn> {
    let len = || prop_oneof![60..=130usize, 60..=1518usize];
    let arrivals = prop_oneof![
        12 => prop::collection::vec(len(), 1),
        2 => prop::collection::vec(len(), 0..3),
        1 => prop::collection::vec(len(), 3..40),
    ];
    let chances = [0.9, 0.9, 0.02].map(prop::bool::weighted);
    (arrivals, chances).prop_map(|(arrivals, [settle, send, flush])| Turn {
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
        stamped in prop::bool::weighted(0.2),
        turns in prop::collection::vec(turn(), 1..400),
    ) {
        let mut config = config(ring);
        config.timestamps = (stamped && profile != ETHERNET[0]).then_some(ClockFormat::FreeRunning);
        let options = options(&[("txq_inline_max", inline)]);
        let mut rig = Rig::open(model(profile), &config, &options).unwrap();
        let (mut burst, mut frames) = (Burst::new(capacity).unwrap(), Vec::new());
        for turn in turns {
            for len in turn.arrivals {
                frames.push(frame(frames.len(), len));
                rig.model.inject(&frames[frames.len() - 1]);
            }
            if turn.settle {
                rig.model.settle();
            }
            let waiting = rig.model.counters().frames_received - rig.rx[0].stats().packets;
            let expected = (waiting as usize).min(capacity - burst.len());
            prop_assert_eq!(rig.rx[0].receive(&mut burst), Ok(expected));
            if turn.send {
                rig.tx[0].send(&mut burst).unwrap();
            }
            if turn.flush {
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
