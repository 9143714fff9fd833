//! Flow rules take a bounded number of firmware commands, in any order of priorities. The model
//! counts them exactly.

use super::*;

/// A five-tuple, which overlaps no other.
pub fn five_tuple(n: u32) -> Rule {
    let pattern = udp_pattern((0x0a00_0000 + n).to_be_bytes(), [10, 0, 0, 2], (1000, 7));
    Rule::new(pattern, [Action::Queue(1), Action::Mark(n)])
}

/// The frame that `five_tuple(n)` matches.
pub fn frame_of(n: u32) -> Vec<u8> {
    udp_frame((0x0a00_0000 + n).to_be_bytes(), [10, 0, 0, 2], (1000, 7))
}

/// A rule with a mask of its own, which matches every `frame_of`.
fn overlapping(n: u32) -> Rule {
    let udp = Item::new(Header::Udp).masked(Field::Source, 1000, n + 1);
    let actions = [Action::Queue(1), Action::Mark(n)];
    Rule::new([Item::new(Header::Ipv4), udp], actions)
}

/// A random number of 24 bits that depends only on `n`.
fn scatter(n: u32) -> u32 {
    fastrand::Rng::with_seed(n.into()).u32(..1 << 24)
}

/// Returns how many commands it takes to create `count` rules. Also checks that they steer, that
/// validation takes no command, and that a flush takes at most two for each rule.
fn commands_to_create(count: u32, rule: fn(u32) -> Rule, priority: impl Fn(u32) -> u32) -> u64 {
    let mut rig = rig(Profile::Cx6dx, 2);
    let before = rig.model.counters().commands;
    for n in 0..count {
        let (rule, before) = (rule(n).with_priority(priority(n)), rig.model.counters());
        rig.port.validate_rule(&rule).unwrap();
        assert_eq!(rig.model.counters().commands, before.commands);
        rig.port.create_rule(&rule).unwrap();
    }
    let created = rig.model.counters().commands;
    let overlap = rule(0) == overlapping(0);
    let first = (0..count).min_by_key(|&n| priority(n));
    for n in (0..count).step_by(count as usize / 50) {
        let winner = if overlap { first } else { Some(n) };
        assert_eq!(rig.arrival(&frame_of(n)).unwrap().mark, winner);
    }
    rig.port.flush_rules().unwrap();
    // The queue's TIR and RQT go too.
    assert!(rig.model.counters().commands - created <= 2 * u64::from(count) + 2);
    rig.finish();
    created - before
}

#[test]
fn five_tuples_of_any_one_priority_never_move() {
    for priority in [0, 14, 100, u32::MAX] {
        // An FTE each, 157 flow groups, and the queue's RQT and TIR.
        assert_eq!(commands_to_create(10_000, five_tuple, |_| priority), 10_159);
    }
    assert_eq!(
        commands_to_create(65_472, five_tuple, |_| 100),
        65_472 + 1023 + 2
    );
}

#[test]
fn five_tuples_among_other_priorities_take_under_two_commands_each() {
    let orders: [fn(u32) -> u32; 5] = [
        |n| scatter(n) % 16,
        |n| scatter(n) % 50,
        |n| 100 + n % 3,
        |n| [99, 101, 100][n.min(2) as usize],
        |n| 100 + n / 9990,
    ];
    for (nth, order) in orders.into_iter().enumerate() {
        let commands = commands_to_create(10_000, five_tuple, order);
        assert!(commands < 20_000, "order {nth}: {commands}");
    }
}

#[test]
fn a_thousand_priorities_take_few_commands_in_any_order() {
    type Order = fn(u32) -> u32;
    let orders: [(&str, Order, u64); 7] = [
        ("rising", |n| n, 7),
        ("rising from 100", |n| 100 + 7 * n, 7),
        ("rising before a default", |n| n.wrapping_sub(1), 10),
        ("falling", |n| 999 - n, 7),
        ("outward", |n| [5000 + n, 5000 - n][n as usize % 2], 12),
        ("inward", |n| [100 + n, 5000 - n][n as usize % 2], 20),
        ("scattered", scatter, 25),
    ];
    for (name, order, each) in orders {
        for rule in [five_tuple, overlapping] {
            let commands = commands_to_create(1000, rule, order);
            assert!(commands <= 1000 * each, "{name}: {commands}");
        }
    }
}

#[test]
fn falling_priorities_move_nothing_until_they_reach_the_start_of_the_table() {
    assert_eq!(
        commands_to_create(960, five_tuple, |n| 959 - n),
        2 * 960 + 2
    );
}

#[test]
fn overlapping_rules_of_any_one_priority_take_few_commands() {
    for priority in [0, 14, 100, u32::MAX] {
        let commands = commands_to_create(1000, overlapping, |_| priority);
        assert!(commands <= 7000, "priority {priority}: {commands}");
    }
}
