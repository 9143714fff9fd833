//! A bond's send queues move off a link that fails, and move back when it returns.

use super::*;

fn changed(port: usize) -> Event {
    Event::LinkChanged { port }
}

#[test]
fn a_link_cut_in_mid_traffic_loses_only_counted_frames_and_gets_its_queues_back() {
    for (profile, cut) in [
        (Profile::Cx5, 0),
        (Profile::Cx6dx, 1),
        (Profile::Cx7, 0),
        (Profile::Cx8, 1),
    ] {
        let pair = Pair::of(two_functions(profile));
        let (bond, mut queues) = pair.start_senders(4);
        let (mut expected, mut lost) = ([vec![], vec![]], 0);
        for number in 0..400 {
            match number {
                100 | 250 => pair.set_cable(cut, number == 250),
                140 | 300 => assert_eq!(pair.events(&bond), [changed(cut)]),
                _ => {}
            }
            pair.send(&mut queues.tx[number % 4], &frame(number, 64));
            match number {
                100..140 if number % 2 == cut => lost += 1,
                140..300 => expected[1 - cut].push(frame(number, 64)),
                _ => expected[number % 2].push(frame(number, 64)),
            }
        }
        assert_eq!(pair.take_sent(), expected);
        assert_eq!(pair.wires_of(&mut queues.tx), [0, 1, 0, 1]);
        let sent = bond.account().unwrap().send;
        assert_eq!((sent.offered, sent.extra, sent.delivered), (404, 0, 384));
        assert_eq!((sent.frames(Cause::LinkDown), sent.dropped()), (lost, lost));
        drop((bond, queues));
        pair.finish();
    }
}

#[test]
fn polling_the_cards_moves_the_queues_too() {
    let pair = Pair::new();
    let (bond, mut queues) = pair.start_senders(2);
    queues.tx.push(bond.open_tx_queue_on(1).unwrap());
    // The queues keep the LAG alive without the `Bond`.
    drop(bond);
    for (plugged, wires) in [(false, [0, 0, 0]), (true, [0, 1, 1])] {
        pair.set_cable(1, plugged);
        assert_eq!(pair.cards[1].poll().unwrap(), Some(changed(0)));
        assert_eq!(pair.wires_of(&mut queues.tx), wires);
        assert_eq!(homes(&queues.tx), [0, 1, 1]);
    }
    drop(queues);
    pair.finish();
}

#[test]
fn a_link_that_is_down_at_the_start_gets_no_frame_until_it_is_up() {
    for down in [0, 1] {
        let pair = Pair::new();
        pair.set_cable(down, false);
        let mut bond = pair.bond().unwrap();
        let mut queues = bond.start(&config(64), &pair.pool).unwrap();
        queues.tx.push(bond.open_tx_queue().unwrap());
        assert_eq!(pair.wires_of(&mut queues.tx), [1 - down; 2]);
        pair.set_cable(down, true);
        assert!(pair.events(&bond).contains(&changed(down)));
        assert_eq!(pair.wires_of(&mut queues.tx), [0, 1]);
        drop((bond, queues));
        pair.finish();
    }
}

#[test]
fn with_both_links_down_every_frame_is_counted_and_the_first_to_return_takes_all() {
    let pair = Pair::new();
    let (bond, mut queues) = pair.start_senders(2);
    let speed = bond.links().unwrap()[0].speed_mbps.unwrap();
    let link = || bond.link().map(|link| (link.up, link.speed_mbps)).unwrap();
    assert_eq!(link(), (true, Some(2 * speed)));
    pair.set_cable(1, false);
    pair.set_cable(0, false);
    assert_eq!(pair.events(&bond), [changed(0), changed(1)]);
    assert_eq!(link(), (false, None));
    (queues.tx.iter_mut()).for_each(|queue| pair.send(queue, &frame(0, 64)));
    assert!(pair.take_sent().iter().all(Vec::is_empty));
    assert_eq!(bond.account().unwrap().send.frames(Cause::LinkDown), 2);

    pair.set_cable(1, true);
    assert_eq!(pair.events(&bond), [changed(1)]);
    assert_eq!(link(), (true, Some(speed)));
    assert_eq!(pair.wires_of(&mut queues.tx), [1, 1]);
    drop((bond, queues));
    pair.finish();
}

#[test]
fn a_refused_remap_is_reported_once_and_tried_until_it_succeeds() {
    let pair = Pair::new();
    let (bond, mut queues) = pair.start_senders(2);
    pair.set_cable(1, false);
    let mut events = Vec::new();
    for _ in 0..4 {
        pair.models[0].clear_faults();
        (0..2).for_each(|_| pair.models[0].fault(fail_command(Some(MODIFY_LAG), 0)));
        events.extend(pair.cards[1].poll().unwrap());
        assert_eq!(queues.tx[1].affinity().unwrap().current, 1);
    }
    assert_eq!(events, [changed(0), Event::RemapFailed]);
    pair.models[0].clear_faults();
    assert_eq!(bond.poll().unwrap(), None);
    assert_eq!(pair.wires_of(&mut queues.tx), [0, 0]);
    drop((bond, queues));
    pair.finish();
}

#[test]
fn a_poll_without_events_sends_no_command() {
    let pair = Pair::new();
    let (bond, queues) = pair.start_senders(2);
    let commands = || pair.models.each_ref().map(|it| it.counters().commands);
    let before = commands();
    assert_eq!(pair.events(&bond), []);
    assert_eq!(commands(), before);
    drop((bond, queues));
    pair.finish();
}

#[test]
fn a_link_can_be_taken_down_until_the_next_start() {
    let pair = Pair::new();
    let (mut bond, mut queues) = pair.start_senders(2);
    bond.set_link(0, false).unwrap();
    assert_eq!(pair.events(&bond), [changed(0)]);
    assert_eq!(pair.wires_of(&mut queues.tx), [1, 1]);
    assert_error_says(bond.set_link(2, false), "from 0 to 1");
    bond.stop().unwrap();
    assert_error_says(bond.set_link(0, true), "not started");
    queues = bond.start(&config(64), &pair.pool).unwrap();
    assert_eq!(pair.wires_of(&mut queues.tx), [0]);
    drop((bond, queues));
    pair.finish();
}

#[test]
fn a_bond_goes_on_without_a_second_function_that_has_died() {
    let pair = Pair::new();
    let (mut bond, mut queues) = pair.start_senders(2);
    pair.models[1].fault(Fault::AllOnes);
    assert!(matches!(bond.poll(), Err(Error::Dead { .. })));
    assert_eq!(pair.wires_of(&mut queues.tx), [0, 0]);

    let commands = pair.models[0].counters().commands;
    assert!(matches!(bond.poll(), Err(Error::Dead { .. })));
    assert_eq!(pair.models[0].counters().commands, commands);
    assert_eq!(bond.links().unwrap().map(|link| link.up), [true, false]);

    let added = MacAddress([2, 0, 0, 0, 0, 9]);
    bond.add_mac(added).unwrap();
    pair.models[0].offer(&[&added.0[..], &[2; 58]].concat());
    pair.models[0].settle();
    assert_eq!(queues.rx[0].receive(&mut Burst::new(1).unwrap()), Ok(1));
    bond.stop().unwrap();
}
