//! Tests that the emulated card accepts a driver that forwards correctly, and no other.
#![allow(unsafe_code)]

use clap::ValueEnum;

use super::{EmulatedCard, FRAME_LEN};
use crate::ours::Ours;
use crate::workload::{Case, Workload};

/// Our driver, after it has received a burst.
fn holding_a_burst() -> (Ours, EmulatedCard) {
    let (mut ours, mut emulated) = Ours::open(Workload::warm(Case::Burst8)).unwrap();
    emulated.deliver(8).unwrap();
    assert_eq!(ours.rx.receive(&mut ours.burst), Ok(8));
    (ours, emulated)
}

#[track_caller]
fn assert_refused(emulated: &mut EmulatedCard, reason: &str) {
    let error = emulated.collect().unwrap_err().to_string();
    assert!(error.contains(reason), "{error}");
}

/// Posts a WQE in the driver's place, at WQEBB `index`. Returns the index after it.
fn post(emulated: &mut EmulatedCard, index: u16, opcode: u8, body: &[u8]) -> u16 {
    let queue = &emulated.layout.send;
    let segments = 1 + body.len().div_ceil(16) as u32;
    let control = [
        u32::from(index) << 8 | u32::from(opcode),
        queue.number << 8 | segments,
        0x08,
        0,
    ];
    let mut wqe = [control.map(u32::to_be_bytes).as_flattened(), body].concat();
    wqe.resize(wqe.len().next_multiple_of(64), 0);
    let mut head = index;
    for &wqebb in wqe.as_chunks::<64>().0 {
        queue.wq.write(head.into(), wqebb);
        head += 1;
    }
    // SAFETY: the records and the doorbell are valid, and the driver is not running.
    unsafe {
        let counter = queue.wq.doorbell_record.cast::<u32>().add(1);
        counter.write(u32::from(head).to_be());
        *emulated.layout.doorbell = wqe[..8].try_into().unwrap();
    }
    head
}

#[test]
fn our_driver_forwards_every_case_past_the_wrap_of_the_counters() {
    for &case in Case::value_variants() {
        let workload = Workload::warm(case);
        let (mut ours, mut emulated) = Ours::open(workload).unwrap();
        let rounds = 70_000 / workload.units();
        workload
            .run_rounds(&mut emulated, rounds, || workload.forward_bursts(&mut ours))
            .unwrap();
        let packets = (rounds * case.arrivals()) as u64;
        assert_eq!(ours.tx.stats().packets, packets);
        assert_eq!(ours.rx.stats().compressed > 0, workload.compressed());
        ours.tx.flush().unwrap();
        emulated.collect().unwrap();
        assert_eq!(ours.tx.flush(), Ok(0));
    }
}

#[test]
fn frames_that_are_not_sent_are_reported() {
    let (_ours, mut emulated) = holding_a_burst();
    assert_refused(&mut emulated, "8 frames arrived, but 0 left");
}

#[test]
fn a_changed_frame_is_refused() {
    let (mut ours, mut emulated) = holding_a_burst();
    ours.burst[5][FRAME_LEN - 1] ^= 1;
    ours.tx.send(&mut ours.burst).unwrap();
    assert_refused(&mut emulated, "frame 5 did not leave as it arrived");
}

#[test]
fn a_changed_order_is_refused() {
    let (mut ours, mut emulated) = holding_a_burst();
    ours.burst.swap(2, 3);
    ours.tx.send(&mut ours.burst).unwrap();
    assert_refused(&mut emulated, "frame 2 did not leave as it arrived");
}

#[test]
fn a_wrong_key_or_doorbell_is_refused() {
    type Corrupt = fn(&mut EmulatedCard);
    let corruptions: [(Corrupt, &str); 4] = [
        (|emulated| emulated.layout.key ^= 1, "is not the pool's"),
        (
            |emulated| emulated.layout.end_address = 0,
            "outside the pool",
        ),
        (
            |emulated| _ = emulated.layout.take_doorbell(),
            "without a doorbell",
        ),
        (
            // SAFETY: the doorbell is valid, and the driver is not running.
            |emulated| unsafe { (*emulated.layout.doorbell)[2] ^= 1 },
            "does not name the last WQE",
        ),
    ];
    for (corrupt, reason) in corruptions {
        let (mut ours, mut emulated) = holding_a_burst();
        ours.tx.send(&mut ours.burst).unwrap();
        corrupt(&mut emulated);
        assert_refused(&mut emulated, reason);
    }
}

#[test]
fn a_frame_without_a_buffer_is_refused() {
    let (_ours, mut emulated) = Ours::open(Workload::warm(Case::Burst1)).unwrap();
    let error = emulated.deliver(257).unwrap_err().to_string();
    assert!(error.contains("buffers are posted"), "{error}");
}

#[test]
fn a_wqe_may_wrap_and_have_its_frame_inline() {
    for (len, whole) in [(FRAME_LEN, true), (FRAME_LEN - 1, false)] {
        let (_ours, mut emulated) = Ours::open(Workload::warm(Case::Burst1)).unwrap();
        let last = emulated.layout.send.wq.entries as u16 - 1;
        for index in 0..last {
            post(&mut emulated, index, 0x00, &[]);
            emulated.collect().unwrap();
        }
        emulated.deliver(1).unwrap();
        let size = (len as u16).to_be_bytes();
        let body = [&[0; 12], &size[..], &super::frame::frame(0)[..len]].concat();
        assert_eq!(post(&mut emulated, last, 0x0a, &body), last + 2);
        assert_eq!(emulated.collect().is_ok(), whole);
    }
}
