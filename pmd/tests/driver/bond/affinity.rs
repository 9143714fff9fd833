//! A bond spreads the send queues of each context evenly over its two ports.

use std::sync::Barrier;
use std::thread;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::*;

const CREATE_SQ: u16 = 0x904;

fn queues_per_port(ports: &[usize]) -> [usize; 2] {
    [0, 1].map(|port| ports.iter().filter(|&&it| it == port).count())
}

/// Creates two contexts. Each item of `order` names the one that opens the next queue.
fn open_in(bond: &Bond, order: impl IntoIterator<Item = usize>) -> [Vec<TxQueue>; 2] {
    let (contexts, mut queues) = ([bond.context(), bond.context()], [vec![], vec![]]);
    for who in order {
        queues[who].push(contexts[who].open_tx_queue().unwrap());
    }
    queues
}

/// Picture a grid of how many queues each context has opened: an interleaving is a path through it.
/// This test reaches every point of the grid from both directions, which covers all paths because
/// the ports depend only on the point.
#[test]
fn two_contexts_get_five_queues_on_each_port_through_every_step_of_every_interleaving() {
    let pair = Pair::new();
    let (bond, queues) = pair.start_senders(2);
    for (early, late) in (0..=10).flat_map(|early| (0..=10).map(move |late| (early, late))) {
        for who in [0, 1] {
            let runs = [early, late, 10 - early, 10 - late].into_iter().enumerate();
            let order = runs.flat_map(|(nth, len)| vec![(who + nth) % 2; len]);
            let [one, other] = open_in(&bond, order);
            assert_eq!(homes(&one), [0, 1].repeat(5));
            assert_eq!(homes(&other), [1, 0].repeat(5));
        }
    }
    drop((bond, queues));
    pair.finish();
}

#[test]
fn each_contexts_frames_are_seen_evenly_on_both_wires_in_any_order() {
    let pair = Pair::new();
    let (bond, queues) = pair.start_senders(1);
    let check = |order: Vec<usize>| {
        for mut queues in open_in(&bond, order) {
            assert_eq!(queues_per_port(&pair.wires_of(&mut queues)), [5, 5]);
        }
    };
    // With one round-robin counter for all contexts, strict turns would put each on a single port.
    let in_turns = [0, 1].repeat(10);
    check(in_turns.clone());
    let config = Config {
        cases: 24,
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
        .run(&Just(in_turns).prop_shuffle(), |order| {
            check(order);
            Ok(())
        })
        .unwrap();
    drop((bond, queues));
    pair.finish();
}

#[test]
fn threads_that_race_each_get_five_queues_on_each_wire() {
    let pair = Pair::new();
    let (bond, queues) = pair.start_senders(1);
    for _ in 0..8 {
        let (shared, barrier) = (bond.context(), Barrier::new(6));
        let ten = |open: &dyn Fn() -> Result<TxQueue>| {
            barrier.wait();
            Vec::from_iter((0..10).map(|_| open().unwrap()))
        };
        let own = || {
            let context = bond.context();
            ten(&|| context.open_tx_queue())
        };
        let sharing = || ten(&|| shared.open_tx_queue());
        let [mut a, mut b, mut c, mut d, _, _] = thread::scope(|scope| {
            [
                scope.spawn(own),
                scope.spawn(own),
                scope.spawn(sharing),
                scope.spawn(sharing),
                scope.spawn(|| ten(&|| bond.open_tx_queue())),
                scope.spawn(|| ten(&|| bond.open_tx_queue_on(1))),
            ]
            .map(|thread| thread.join().unwrap())
        });
        assert_eq!(queues_per_port(&pair.wires_of(&mut a)), [5, 5]);
        assert_eq!(queues_per_port(&pair.wires_of(&mut b)), [5, 5]);
        assert_eq!(
            queues_per_port(&pair.wires_of(c.iter_mut().chain(&mut d))),
            [10, 10]
        );
    }
    drop((bond, queues));
    pair.finish();
}

#[test]
fn many_contexts_with_one_queue_each_spread_evenly() {
    let pair = Pair::new();
    let (bond, queues) = pair.start_senders(1);
    let open = || bond.context().open_tx_queue().unwrap();
    let mut own = thread::scope(|scope| {
        [(); 40]
            .map(|()| scope.spawn(open))
            .map(|it| it.join().unwrap())
    });
    assert_eq!(queues_per_port(&pair.wires_of(&mut own)), [20, 20]);
    drop((bond, queues, own));
    pair.finish();
}

#[test]
fn the_cards_counter_serves_contexts_and_queues_without_one_but_not_named_ports() {
    let pair = Pair::new();
    let (bond, mut queues) = pair.start_senders(3);
    assert_eq!(pair.wires_of(&mut queues.tx), [0, 1, 0]);
    let context = bond.context();
    let mut more = [
        bond.open_tx_queue(),
        bond.open_tx_queue_on(0),
        bond.open_tx_queue(),
        context.open_tx_queue(),
        bond.open_tx_queue_on(1),
        context.open_tx_queue(),
        bond.open_tx_queue(),
    ]
    .map(Result::unwrap);
    assert_eq!(pair.wires_of(&mut more), [0, 0, 1, 1, 1, 0, 0]);
    assert_error_says(bond.open_tx_queue_on(2), "from 0 to 1, not 2");
    drop((bond, queues, more));
    pair.finish();
}

#[test]
fn a_queue_that_fails_to_open_costs_no_turn() {
    let pair = Pair::new();
    let (bond, queues) = pair.start_senders(1);
    let context = bond.context();
    let opens: [&dyn Fn() -> Result<TxQueue>; 2] =
        [&|| context.open_tx_queue(), &|| bond.open_tx_queue()];
    for (open, home) in opens.into_iter().zip([1, 0]) {
        pair.models[0].fault(fail_command(Some(CREATE_SQ), 0));
        assert_error_says(open(), "CREATE_SQ failed");
        assert_eq!(homes(&[open().unwrap()]), [home]);
    }
    drop((bond, queues));
    pair.finish();
}

#[test]
fn a_recovered_queue_keeps_its_port() {
    let pair = Pair::new();
    let (bond, mut queues) = pair.start_senders(2);
    pair.models[0].fault(SEND_ERROR);
    let mut burst = Burst::new(1).unwrap();
    burst.push(pair.pool.alloc(64).unwrap()).unwrap();
    queues.tx[1].send(&mut burst).unwrap();
    pair.settle();
    assert!(queues.tx[1].flush().is_err());
    queues.tx[1].recover().unwrap();
    assert_eq!(pair.wires_of(&mut queues.tx), [0, 1]);
    drop((bond, queues));
    pair.finish();
}

#[test]
fn later_queues_are_counted_and_limited_and_reuse_numbers() {
    let pair = Pair::new();
    let (bond, queues) = pair.start_senders(1);
    for _ in 0..5 {
        pair.wires_of([&mut bond.open_tx_queue().unwrap()]);
    }
    let mut counters = bond.xstats().unwrap();
    counters.retain(|(name, _)| name.starts_with("tx_q") && name.ends_with("packets"));
    let expected = [("tx_q0_packets".into(), 0), ("tx_q1_packets".into(), 5)];
    assert_eq!(counters, expected);
    let sent = bond.account().unwrap().send;
    assert_eq!((sent.offered, sent.delivered, sent.dropped()), (5, 5, 0));

    let mut most = Vec::from_iter((1..256).map(|_| bond.open_tx_queue().unwrap()));
    assert_error_says(bond.open_tx_queue(), "at most 256 send queues");
    most.pop();
    bond.open_tx_queue().unwrap();
    drop((bond, queues, most));
    pair.finish();
}
