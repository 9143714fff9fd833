//! The library's values can be dropped in any order, and forgetting any of them only leaks.

use std::sync::atomic::Ordering::Relaxed;

use mlx_pmd::model::Profile;
use mlx_pmd_testing::child::in_forked_child;

use crate::busy_card::{BusyCard, KINDS, Kind};

fn order_count(len: usize) -> usize {
    (1..=len).product()
}

/// The `nth` permutation of `0..len`.
fn order(len: usize, mut nth: usize) -> Vec<usize> {
    let mut rest: Vec<_> = (0..len).collect();
    let next = |left| {
        let place = nth % left;
        nth /= left;
        rest.remove(place)
    };
    (1..=len).rev().map(next).collect()
}

/// Drops the values in the `nth` order, but forgets those whose bit is set in `forgotten`. The
/// order also decides when the held packets are dropped and when the wire opens.
fn drop_values(mut busy: BusyCard, nth: usize, forgotten: usize, case: &str) -> BusyCard {
    let len = busy.values.len();
    for (step, index) in order(len, nth).into_iter().enumerate() {
        if step == nth % 11 {
            busy.packets = None;
        }
        let value = busy.values[index].take();
        match forgotten >> index & 1 {
            0 => drop(value),
            _ => std::mem::forget(value),
        }
        busy.wire_state
            .open
            .fetch_or(step == nth % 13 % len, Relaxed);
        busy.assert_dma_is_safe(case);
        busy.assert_no_violation(case);
    }
    busy
}

/// Tries every `stride`th order.
fn drop_in_orders(kind: Kind, stride: usize) {
    for nth in (0..order_count(BusyCard::new(kind).values.len())).step_by(stride) {
        drop_values(
            BusyCard::new(kind),
            nth,
            0,
            &format!("{kind:?}, order {nth}"),
        )
        .finish();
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
        // A forgotten value keeps its pool's ID in use, and a process has only 256 of those.
        in_forked_child(|| {
            let len = BusyCard::new(kind).values.len();
            for forgotten in 1..1 << len {
                let case = format!("{kind:?}, forgetting {forgotten:#b}");
                let nth = forgotten * 997 % order_count(len);
                let busy = drop_values(BusyCard::new(kind), nth, forgotten, &case);
                if forgotten % 3 == 0 {
                    std::mem::forget(busy.packets);
                }
            }
        });
    }
}

/// Without this the tests above could pass with nothing in flight.
#[test]
fn frames_stay_in_flight_until_the_wire_opens() {
    for profile in [Profile::Cx6dx, Profile::Cx3] {
        let mut busy = BusyCard::new(Kind::Plain(profile));
        for (open, frames_sent) in [(false, 0), (true, 6)] {
            busy.wire_state.open.store(open, Relaxed);
            busy.assert_dma_is_safe("");
            assert_eq!(busy.wire_state.frames_sent.load(Relaxed), frames_sent);
        }
        busy.finish();
    }
}
