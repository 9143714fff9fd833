//! Every order of dropping, and every choice of what to forget.

use std::sync::atomic::Ordering::Relaxed;

use mlx_pmd::model::Profile;
use mlx_pmd_testing::child::in_forked_child;

use crate::set::{KINDS, Kind, Set};

fn order_count(len: usize) -> usize {
    (1..=len).product()
}

/// The `nth` order of `0..len`.
fn order(len: usize, mut nth: usize) -> Vec<usize> {
    let mut rest: Vec<_> = (0..len).collect();
    let next = |left| {
        let place = nth % left;
        nth /= left;
        rest.remove(place)
    };
    (1..=len).rev().map(next).collect()
}

/// Ends the values in the `nth` order, and forgets those whose bit is set. The moments at which the
/// held packets go and the frames in flight may leave vary with the order.
fn end(mut set: Set, nth: usize, forgotten: usize, case: &str) -> Set {
    let len = set.values.len();
    for (step, index) in order(len, nth).into_iter().enumerate() {
        if step == nth % 11 {
            set.packets = None;
        }
        let value = set.values[index].take();
        match forgotten >> index & 1 {
            0 => drop(value),
            _ => std::mem::forget(value),
        }
        set.gate.open.fetch_or(step == nth % 13 % len, Relaxed);
        set.provoke(case);
        set.assert_no_violation(case);
    }
    set
}

fn drop_in_orders(kind: Kind, stride: usize) {
    for nth in (0..order_count(Set::new(kind).values.len())).step_by(stride) {
        end(Set::new(kind), nth, 0, &format!("{kind:?}, order {nth}")).finish();
    }
}

#[test]
fn every_drop_order_is_clean_on_mlx5() {
    drop_in_orders(Kind::Plain(Profile::Cx6dx), 1);
}

#[test]
fn every_drop_order_is_clean_on_connectx3() {
    drop_in_orders(Kind::Plain(Profile::Cx3), 1);
}

#[test]
fn every_drop_order_is_clean_on_infinihost() {
    drop_in_orders(Kind::Plain(Profile::Tavor), 1);
    drop_in_orders(Kind::Plain(Profile::Arbel), 1);
}

#[test]
fn some_drop_orders_are_clean_with_bonds_data_direct_and_software_steering() {
    drop_in_orders(Kind::Bond, 101);
    drop_in_orders(Kind::DataDirect, 101);
    drop_in_orders(Kind::SoftwareSteering, 29);
}

#[test]
fn forgetting_any_choice_of_values_only_leaks() {
    for kind in KINDS {
        // What is forgotten keeps its pool's number, and a process has only 256.
        in_forked_child(|| {
            let len = Set::new(kind).values.len();
            for forgotten in 1..1 << len {
                let case = format!("{kind:?}, forgetting {forgotten:#b}");
                let nth = forgotten * 997 % order_count(len);
                let set = end(Set::new(kind), nth, forgotten, &case);
                if forgotten % 3 == 0 {
                    std::mem::forget(set.packets);
                }
            }
        });
    }
}

/// Without this the tests above could pass with nothing in flight.
#[test]
fn the_set_holds_its_frames_until_the_gate_opens() {
    for profile in [Profile::Cx6dx, Profile::Cx3] {
        let mut set = Set::new(Kind::Plain(profile));
        for (open, passed) in [(false, 0), (true, 6)] {
            set.gate.open.store(open, Relaxed);
            set.provoke("");
            assert_eq!(set.gate.passed.load(Relaxed), passed);
        }
        set.finish();
    }
}
