//! The port's account gives every frame a cause, and agrees with what the test offered and what the
//! model saw.

use mlx_pmd::model::{Fault, Model, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

const RING: usize = 16;
/// A completion error that does not stop the queue.
const LENGTH_ERROR: Fault = Fault::ReceiveError {
    syndrome: 1,
    vendor: 0,
};

fn open(profile: Profile, vf: bool) -> Rig {
    let model = builder(profile).vf(vf).build();
    Rig::open(model, &filtering(RING), &CardOptions::default()).unwrap()
}

fn frame_for_port(rig: &Rig, len: usize) -> Vec<u8> {
    frame_to(rig.port.mac(), len)
}

/// Puts `count` copies of `frame` on the wire. Those that find no receive buffer are dropped.
fn offer(rig: &Rig, frame: &[u8], count: usize) {
    (0..count).for_each(|_| rig.model.offer(frame));
    rig.model.settle();
}

/// Checks the frames offered and delivered, and every entry that is not zero. No frame may be
/// extra.
#[track_caller]
fn assert_ledger(ledger: &Ledger, offered: u64, delivered: u64, expected: &[(Cause, u64)]) {
    let entries = ledger.entries.iter().map(|it| (it.cause, it.frames));
    let nonzero = |&(_, frames): &(Cause, u64)| frames != 0;
    assert_eq!(
        (
            ledger.offered,
            ledger.extra,
            ledger.delivered,
            entries.filter(nonzero).collect()
        ),
        (
            offered,
            0,
            delivered,
            expected.iter().copied().filter(nonzero).collect::<Vec<_>>()
        ),
        "\n{ledger}"
    );
    let elsewhere: u64 = expected.iter().map(|(_, frames)| frames).sum();
    assert_eq!(offered, delivered + elsewhere);
}

/// What a test put on the wire and took from the queue.
#[derive(Default)]
struct Counts {
    offered: u64,
    foreign: u64,
    oversized: u64,
    errors: u64,
    delivered: u64,
}

/// Offers rounds of up to three rings' worth of frames, of which the application receives only a
/// few.
fn overload(rig: &mut Rig, counts: &mut Counts, oversized: bool) {
    let mut burst = Burst::new(5).unwrap();
    for round in 0..40 {
        if round % 8 == 0 {
            // The ring is emptied first, so that the fault is sure to hit a frame.
            counts.delivered += rig.receive_all(0).len() as u64;
            rig.model
                .fault([LENGTH_ERROR, Fault::ReceiveLength(9)][round / 8 % 2]);
            counts.errors += 1;
        }
        for nth in 0..1 + round * 13 % (3 * RING) {
            let frame = match nth % 7 {
                3 => {
                    counts.foreign += 1;
                    frame(nth, 64)
                }
                5 if oversized => {
                    counts.oversized += 1;
                    frame_for_port(rig, 1519 + nth)
                }
                _ => frame_for_port(rig, 60 + nth * 30),
            };
            rig.model.offer(&frame);
            counts.offered += 1;
        }
        rig.model.settle();
        counts.delivered += rig.rx[0].receive(&mut burst).unwrap() as u64;
        burst.clear();
    }
    counts.delivered += rig.receive_all(0).len() as u64;
}

/// Overloads a port twice, with a restart between, and checks its account and statistics each time.
/// Frames for other addresses must count as `foreign`.
fn assert_overload_adds_up(model: Model, vf: bool, oversized: bool, foreign: Cause) {
    let mut rig = Rig::open(model, &filtering(RING), &CardOptions::default()).unwrap();
    let mut counts = Counts::default();
    for _ in 0..2 {
        overload(&mut rig, &mut counts, oversized);
        let missed = rig.model.counters().dropped_no_buffer;
        assert!(missed > counts.delivered / 2);
        // The card's eSwitch does not pass frames for other addresses to a virtual function.
        let unseen = if vf { counts.foreign } else { 0 };
        let (mut too_long, mut errors) = (counts.oversized, counts.errors);
        if vf {
            // The port has the host's MTU, so oversized frames compete for buffers.
            (too_long, errors) = (0, counts.offered - unseen - counts.delivered - missed);
            assert!((counts.errors + 1..counts.oversized).contains(&errors));
        }
        let ledger = rig.port.account().unwrap().receive;
        let expected = [
            (Cause::TooLong, too_long),
            (foreign, counts.foreign - unseen),
            (Cause::NoBuffer, missed),
            (Cause::QueueError, errors),
        ];
        assert_ledger(
            &ledger,
            counts.offered - unseen,
            counts.delivered,
            &expected,
        );
        assert_eq!(ledger.offered, ledger.delivered + ledger.dropped());
        let stats = rig.port.stats().unwrap();
        assert_eq!(
            stats.rx_packets + stats.rx_missed + stats.rx_errors,
            counts.offered - counts.foreign
        );
        rig.restart(&filtering(RING));
    }
    rig.finish();
}

#[test]
fn under_overload_every_frame_is_delivered_or_dropped_for_its_cause() {
    for profile in &ETHERNET[1..] {
        for (filters, foreign) in [(true, Cause::Filtered), (false, Cause::Unmatched)] {
            let model = builder(*profile).vport_filter(filters).build();
            assert_overload_adds_up(model, false, true, foreign);
        }
    }
    let vf = builder(Profile::Cx6dx).vf(true).build();
    assert_overload_adds_up(vf, true, true, Cause::Filtered);
    assert_overload_adds_up(model(Profile::Cx3), false, false, Cause::Filtered);
}

#[test]
fn connectx3_accounts_for_oversized_frames_too() {
    assert_overload_adds_up(model(Profile::Cx3), false, true, Cause::Filtered);
}

#[test]
fn frames_in_a_ring_wait_until_their_queue_is_gone() {
    let mut rig = open(Profile::Cx6dx, false);
    let check = |rig: &Rig, offered, delivered, [abandoned, waiting]: [u64; 2]| {
        let expected = [
            (Cause::NoBuffer, 4),
            (Cause::Abandoned, abandoned),
            (Cause::Waiting, waiting),
        ];
        assert_ledger(
            &rig.port.account().unwrap().receive,
            offered,
            delivered,
            &expected,
        );
    };
    let take = |queue: &mut RxQueue, count| {
        assert_eq!(queue.receive(&mut Burst::new(count).unwrap()), Ok(count))
    };
    offer(&rig, &frame_for_port(&rig, 64), 20);
    check(&rig, 20, 0, [0, 16]);
    rig.port.stop().unwrap();
    take(&mut rig.rx[0], 3);
    check(&rig, 20, 3, [0, 13]);

    let queues = rig.port.start(&filtering(RING), &rig.pool).unwrap();
    let mut old = std::mem::replace(&mut rig.rx, queues.rx);
    rig.tx = queues.tx;
    offer(&rig, &frame_for_port(&rig, 64), 5);
    check(&rig, 25, 3, [13, 5]);
    take(&mut old[0], 2);
    drop(old);
    check(&rig, 25, 5, [11, 5]);
    rig.rx.clear();
    check(&rig, 25, 5, [16, 0]);
    rig.restart(&filtering(RING));
    check(&rig, 25, 5, [16, 0]);
    rig.finish();
}

#[test]
fn frames_that_wait_at_a_reset_are_carried_over() {
    let mut rig = open(Profile::Cx6dx, false);
    offer(&rig, &frame_for_port(&rig, 64), 20);
    let mut burst = rig.burst_of(&vec![frame(0, 64); 3]);
    rig.port.reset_xstats().unwrap();
    assert_ledger(
        &rig.port.account().unwrap().receive,
        16,
        0,
        &[(Cause::Waiting, 16)],
    );
    rig.receive_all(0);
    rig.tx[0].send(&mut burst).unwrap();
    rig.sent();
    let account = rig.port.account().unwrap();
    assert_ledger(&account.receive, 16, 16, &[]);
    assert_ledger(&account.send, 3, 3, &[]);
    rig.finish();
}

#[test]
fn every_packet_that_send_takes_leaves_or_has_a_cause() {
    for profile in [Profile::Cx3, Profile::Cx4, Profile::Cx7] {
        let mut rig = open(profile, false);
        let send = |rig: &mut Rig, lengths: &[usize]| {
            let frames: Vec<_> = lengths.iter().map(|&len| frame(0, len)).collect();
            let mut burst = rig.burst_of(&frames);
            assert_eq!(rig.tx[0].send(&mut burst), Ok(lengths.len()));
            rig.sent().len()
        };
        assert_eq!(send(&mut rig, &[64, 10, 1518, 1519, 100]), 3);
        rig.model.fault(Fault::PauseFrames {
            received: 7,
            sent: 9,
        });
        rig.restart(&filtering(RING));
        rig.model.fault(Fault::Link(false));
        rig.model.settle();
        assert_eq!(send(&mut rig, &[64; 4]), 0);
        let account = rig.port.account().unwrap();
        assert_ledger(
            &account.send,
            9,
            3,
            &[(Cause::Rejected, 2), (Cause::LinkDown, 4)],
        );
        assert_ledger(&account.receive, 0, 0, &[]);
        rig.finish();
    }
}

/// A port whose send queue has stopped with four packets in it.
fn with_stopped_tx_queue() -> Rig {
    let mut rig = open(Profile::Cx6dx, false);
    rig.model.fault(SEND_ERROR);
    let mut burst = rig.burst_of(&vec![frame(0, 64); 4]);
    assert_eq!(rig.tx[0].send(&mut burst), Ok(4));
    rig.model.settle();
    assert_ledger(
        &rig.port.account().unwrap().send,
        4,
        0,
        &[(Cause::Waiting, 4)],
    );
    rig
}

#[test]
fn packets_in_a_failed_send_queue_are_abandoned_with_it() {
    let mut rig = with_stopped_tx_queue();
    rig.restart(&filtering(RING));
    assert_ledger(
        &rig.port.account().unwrap().send,
        4,
        0,
        &[(Cause::Abandoned, 4)],
    );
    rig.finish();
}

#[test]
fn packets_that_a_recovery_frees_count_once() {
    let mut rig = with_stopped_tx_queue();
    assert!(rig.tx[0].flush().is_err());
    rig.tx[0].recover().unwrap();
    assert_ledger(
        &rig.port.account().unwrap().send,
        4,
        0,
        &[(Cause::Abandoned, 4)],
    );
    rig.finish();
}

#[test]
fn frames_that_are_looped_back_are_internal_one_way_and_extra_the_other() {
    let mut config = filtering(RING);
    config.loopback = true;
    let mut rig = Rig::new(Profile::Cx6dx, &config);
    let mut burst = rig.burst_of(&vec![frame_for_port(&rig, 64); 3]);
    rig.tx[0].send(&mut burst).unwrap();
    assert_eq!((rig.sent().len(), rig.receive_all(0).len()), (0, 3));
    let Account { receive, send, .. } = rig.port.account().unwrap();
    assert_ledger(&send, 3, 0, &[(Cause::Internal, 3)]);
    assert_eq!(
        (receive.offered, receive.extra, receive.delivered),
        (0, 3, 3)
    );
    assert_eq!((receive.dropped(), send.dropped()), (0, 0));
    rig.finish();
}

#[test]
fn an_account_says_what_its_card_cannot_see() {
    use Basis::*;
    use Cause::{Abandoned, Damaged, Filtered, NoBuffer, PortOverflow, Unmatched, Waiting};
    let causes = [
        Damaged,
        PortOverflow,
        Filtered,
        Unmatched,
        Abandoned,
        Waiting,
    ];
    let (filtered, unmatched) = (Within(Filtered), Within(Unmatched));
    for (profile, vf, edge, bases) in [
        (
            Profile::Cx7,
            false,
            Edge::Wire,
            [Counted, Counted, Remainder, Counted, Remainder, Remainder],
        ),
        (
            Profile::Cx7,
            true,
            Edge::Function,
            [Unseen, Unseen, Unseen, Counted, Remainder, Remainder],
        ),
        (
            Profile::Cx4,
            false,
            Edge::Wire,
            [Counted, Counted, Remainder, Remainder, unmatched, unmatched],
        ),
        (
            Profile::Cx3,
            false,
            Edge::Wire,
            [
                Counted,
                Within(NoBuffer),
                Remainder,
                filtered,
                filtered,
                filtered,
            ],
        ),
    ] {
        let rig = open(profile, vf);
        offer(&rig, &frame_for_port(&rig, 64), 3);
        let Account { receive, send, .. } = rig.port.account().unwrap();
        assert_eq!((receive.from, send.to), (edge, edge));
        assert_eq!(
            causes.map(|cause| receive.entry(cause).unwrap().basis),
            bases
        );
        let counted_under = match bases[5] {
            Within(cause) => cause,
            _ => Waiting,
        };
        assert_ledger(&receive, 3, 0, &[(counted_under, 3)]);
        rig.finish();
    }
}

#[test]
fn the_manual_shows_an_account_as_it_prints() {
    let mut rig = open(Profile::Cx6dx, false);
    offer(&rig, &frame_for_port(&rig, 64), 100);
    offer(&rig, &frame_for_port(&rig, 2000), 2);
    offer(&rig, &frame(0, 64), 7);
    rig.rx[0].receive(&mut Burst::new(10).unwrap()).unwrap();
    let printed = rig.port.account().unwrap().receive.to_string();
    assert!(
        include_str!("../../docs/ports.md").contains(&printed),
        "{printed}"
    );
    rig.finish();
}

#[test]
fn what_rules_and_the_vlan_filter_drop_has_its_own_entries() {
    for (profile, vf) in [
        (Profile::Cx6dx, false),
        (Profile::Cx7, true),
        (Profile::Cx4, false),
    ] {
        let mut rig = open(profile, vf);
        rig.port.set_vlan_filter(true).unwrap();
        let mut udp = udp_frame([1; 4], [2; 4], (1, 2));
        udp[..6].copy_from_slice(&rig.port.mac().0);
        let tagged = with_vlan(&frame_for_port(&rig, 64), 7);
        for run in 1..=2 {
            let rule = Rule::new([Item::new(Header::Ipv4)], [Action::Drop]);
            let rule = rig.port.create_rule(&rule).unwrap();
            offer(&rig, &udp, 5);
            offer(&rig, &tagged, 3);
            offer(&rig, &frame_for_port(&rig, 64), 20);
            assert_eq!(rig.receive_all(0).len(), RING);
            // The count has to survive both the rule's destruction and the port's restart.
            if run == 2 {
                rig.port.destroy_rule(rule).unwrap();
            }
            rig.restart(&filtering(RING));
            let counted = if rig.card.capabilities().rule_counters {
                5
            } else {
                0
            };
            let expected = [
                (Cause::Unmatched, (8 - counted) * run),
                (Cause::DropRule, counted * run),
                (Cause::NoBuffer, 4 * run),
            ];
            assert_ledger(
                &rig.port.account().unwrap().receive,
                28 * run,
                16 * run,
                &expected,
            );
        }
        rig.finish();
    }
}

#[test]
fn polling_reads_the_counters_before_those_of_32_bits_can_wrap() {
    for profile in ETHERNET {
        let rig = Rig::new(profile, &config(16));
        let commands_of = |work: &dyn Fn()| {
            let before = rig.model.counters().commands;
            work();
            rig.model.counters().commands - before
        };
        rig.events();
        let of_a_reading = commands_of(&|| _ = rig.port.stats().unwrap());
        assert!(of_a_reading > 0);
        for _ in 0..2 {
            rig.model.wait(std::time::Duration::from_secs(10));
            assert_eq!(commands_of(&|| drop(rig.events())), of_a_reading);
            assert_eq!(commands_of(&|| drop(rig.events())), 0);
        }
        rig.finish();
    }
}
