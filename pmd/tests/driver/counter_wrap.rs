//! Traffic continues when the 16-bit WQE counters and the 24-bit CQ indices wrap.

use std::io;

use mlx_pmd::model::wire::Wire;
use mlx_pmd::model::{Model, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

/// Where a frame holds its number.
const NUMBER: std::ops::Range<usize> = 14..18;

/// A wire that offers numbered frames without end, and fails if they do not come back in order.
struct NumberedWire {
    next: Vec<u8>,
    offered: u32,
    returned: u32,
}

impl Wire for NumberedWire {
    fn peek(&mut self) -> io::Result<Option<&[u8]>> {
        self.next[NUMBER].copy_from_slice(&self.offered.to_be_bytes());
        Ok(Some(&self.next))
    }

    fn consume(&mut self) {
        self.offered += 1;
    }

    fn waits(&self) -> bool {
        true
    }

    fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        assert_eq!(frame[NUMBER], self.returned.to_be_bytes());
        self.returned += 1;
        Ok(())
    }
}

fn rig(profile: Profile, ring: usize) -> Rig {
    let wire = NumberedWire {
        next: frame(0, 60),
        offered: 0,
        returned: 0,
    };
    let model = Model::builder(profile).wire(Box::new(wire)).build();
    Rig::open(model, &config(ring), &CardOptions::default()).unwrap()
}

/// Forwards `rounds` full bursts, each with a send completion of its own.
fn forward(mut rig: Rig, burst: usize, rounds: u64) {
    let mut burst = Burst::new(burst).unwrap();
    for _ in 0..rounds {
        rig.model.step();
        rig.rx[0].receive(&mut burst).unwrap();
        rig.tx[0].send(&mut burst).unwrap();
        rig.tx[0].flush().unwrap();
    }
    rig.model.settle();
    let counters = rig.model.counters();
    assert_eq!(counters.frames_sent, rounds * burst.capacity() as u64);
    assert!(counters.send_completions >= rounds);
    rig.finish();
}

#[test]
fn work_queue_counters_wrap_at_16_bits() {
    for profile in ETHERNET {
        forward(rig(profile, 256), 7, (1 << 16) + 1000);
    }
}

#[test]
fn the_largest_rings_work_across_the_16_bit_wrap() {
    forward(rig(Profile::Cx6dx, 32_768), 29, 10_000);
}

#[test]
fn both_completion_counters_wrap_at_24_bits() {
    forward(rig(Profile::Cx6dx, 256), 1, (1 << 24) + 1000);
}

#[test]
fn both_completion_counters_wrap_at_24_bits_on_connectx3() {
    forward(rig(Profile::Cx3, 256), 1, (1 << 24) + 1000);
}
