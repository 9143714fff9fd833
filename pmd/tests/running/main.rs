//! Faults that strike while a card runs, on every family that can have them.

mod death;
mod queues;
#[allow(dead_code, reason = "other test programs use the rest")]
#[path = "../driver/rig.rs"]
mod rig;

use mlx_pmd::*;

use rig::*;

fn events(rig: &Rig) -> Vec<Event> {
    rig.model.settle();
    std::iter::from_fn(|| rig.card.poll().unwrap()).collect()
}

fn numbered(count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|number| frame(number, 64)).collect()
}

/// Three received packets, for the application to keep.
fn hold(rig: &mut Rig) -> Burst {
    let mut held = Burst::new(3).unwrap();
    rig.inject(&numbered(3));
    assert_eq!(rig.rx[0].receive(&mut held), Ok(3));
    held
}

/// Checks that the packets of [`hold`] are as they came, and that they can be sent.
fn send_held(rig: &mut Rig, mut held: Burst) {
    assert_eq!(rig.tx[0].send(&mut held), Ok(3));
    assert_eq!(rig.sent(), numbered(3));
}
