//! The driver recovers from faults that occur while a card runs, on every family that can have
//! them, and packets that the application holds stay valid.

mod dead_card;
mod queues;

use mlx_pmd::*;
use mlx_pmd_testing::*;

/// Receives three packets, for the application to keep across a fault.
fn receive_and_hold(rig: &mut Rig) -> Burst {
    let mut held = Burst::new(3).unwrap();
    rig.inject(&numbered_frames(3, 64));
    assert_eq!(rig.rx[0].receive(&mut held), Ok(3));
    held
}

/// Checks that the packets of [`receive_and_hold`] are unchanged, and that they can be sent.
fn send_held(rig: &mut Rig, mut held: Burst) {
    assert_eq!(rig.tx[0].send(&mut held), Ok(3));
    assert_eq!(rig.sent(), numbered_frames(3, 64));
}
