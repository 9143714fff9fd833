//! Faults that strike while a card runs, on every family that can have them.

mod death;
mod queues;

use mlx_pmd::*;
use mlx_pmd_testing::*;

/// Three received packets, for the application to keep.
fn hold(rig: &mut Rig) -> Burst {
    let mut held = Burst::new(3).unwrap();
    rig.inject(&numbered_frames(3, 64));
    assert_eq!(rig.rx[0].receive(&mut held), Ok(3));
    held
}

/// Checks that the packets of [`hold`] are as they came, and that they can be sent.
fn send_held(rig: &mut Rig, mut held: Burst) {
    assert_eq!(rig.tx[0].send(&mut held), Ok(3));
    assert_eq!(rig.sent(), numbered_frames(3, 64));
}
