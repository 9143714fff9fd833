//! The flows of a receive queue that is dropped go to the remaining queues.

use mlx_pmd::model::Profile;
use mlx_pmd::*;
use mlx_pmd_testing::*;

const FLOWS: u16 = 400;

fn four_queues(profile: Profile) -> Rig {
    let mut config = config(512);
    config.rx_queues = 4;
    Rig::new(profile, &config)
}

/// Offers every flow and one frame that is not IP, and returns the queue of each, in that order.
/// `numbers` are those of the queues that are left.
fn arrivals(rig: &mut Rig, numbers: &[usize]) -> Vec<usize> {
    let datagram = |port| udp_frame([10, 0, 0, 1], [10, 0, 0, 2], (port, 7));
    let frames: Vec<_> = (0..FLOWS).map(datagram).chain([frame(0, 64)]).collect();
    frames.iter().for_each(|frame| rig.model.offer(frame));
    let received: Vec<_> = (0..numbers.len()).map(|nth| rig.receive_all(nth)).collect();
    let queue_of = |frame| received.iter().position(|queue| queue.contains(frame));
    (frames.iter().map(queue_of))
        .map(|nth| numbers[nth.expect("a flow was lost")])
        .collect()
}

/// The queue that the port predicts for each frame of [`arrivals`].
fn predicted(rig: &Rig) -> Vec<usize> {
    let flow = |port| Flow::udp(([10, 0, 0, 1], port).into(), ([10, 0, 0, 2], 7).into());
    let queues = (0..FLOWS).map(|port| rig.port.queue_for(&flow(port).unwrap()).unwrap());
    queues.chain([rig.port.rss().unwrap().table[0]]).collect()
}

#[test]
fn the_flows_of_a_dropped_queue_go_to_the_others_in_any_order_of_drops() {
    for profile in ETHERNET {
        for order in [[0, 1, 2], [3, 0, 2], [1, 2, 3], [2, 0, 3]] {
            let (mut rig, mut numbers) = (four_queues(profile), vec![0, 1, 2, 3]);
            for dropped in order {
                let nth = numbers.iter().position(|&it| it == dropped).unwrap();
                drop((numbers.remove(nth), rig.rx.remove(nth)));
                assert_eq!(arrivals(&mut rig, &numbers), predicted(&rig), "{profile}");
            }
            assert_eq!(rig.port.account().unwrap().receive.dropped(), 0);
            rig.finish();
        }
    }
}

#[test]
fn the_other_flows_stay_where_they_were_and_the_moved_ones_spread() {
    let mut rig = four_queues(Profile::Cx6dx);
    let before = arrivals(&mut rig, &[0, 1, 2, 3]);
    rig.rx.remove(1);
    let after = arrivals(&mut rig, &[0, 2, 3]);
    let moves = || before.iter().zip(&after).filter(|(old, new)| old != new);
    assert!(moves().all(|(&old, _)| old == 1));
    for queue in [0, 2, 3] {
        assert!(moves().filter(|&(_, &new)| new == queue).count() > 15);
    }
    rig.finish();
}

#[test]
fn neither_rules_nor_later_rss_settings_lead_to_a_dropped_queue() {
    let mut rig = four_queues(Profile::Cx7);
    let mut pair = Rss::default();
    pair.table = vec![3, 2];
    for (port, action) in [(1, Action::Queue(3)), (2, Action::Rss(pair.clone()))] {
        let udp = Item::new(Header::Udp).is(Field::Source, port);
        let rule = Rule::new([Item::new(Header::Ipv4), udp], [action]);
        rig.port.create_rule(&rule).unwrap();
    }
    rig.rx.pop();
    assert_eq!(arrivals(&mut rig, &[0, 1, 2])[1..3], [0, 2]);
    rig.port.flush_rules().unwrap();
    rig.port.set_rss(&pair).unwrap();
    assert_eq!(arrivals(&mut rig, &[0, 1, 2]), [2; FLOWS as usize + 1]);
    rig.finish();
}

#[test]
fn the_other_queues_go_on_receiving_if_connectx3_refuses_to_narrow_its_rss() {
    // The RSS QP is reset by one command and started by three.
    for skip in 0..4 {
        let mut rig = four_queues(Profile::Cx3);
        let before = arrivals(&mut rig, &[0, 1, 2, 3]);
        rig.model.fault(fail_command(None, skip));
        rig.rx.pop();
        let datagram = |port| udp_frame([10, 0, 0, 1], [10, 0, 0, 2], (port, 7));
        let kept = (0..FLOWS).filter(|&port| before[usize::from(port)] != 3);
        kept.clone()
            .for_each(|port| rig.model.offer(&datagram(port)));
        let received: usize = (0..3).map(|queue| rig.receive_all(queue).len()).sum();
        assert_eq!(received, kept.count(), "command {skip} failed");
        rig.finish();
    }
}
