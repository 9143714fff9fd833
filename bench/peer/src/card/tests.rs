//! Tests that the emulated card accepts a driver that forwards correctly, and no other.
#![allow(unsafe_code)]

use clap::ValueEnum;

use super::frame::frame;
use super::sq::Sq;
use super::{EmulatedCard, FRAME_LEN, Layout, Mode};
use crate::ours::Ours;
use crate::workload::{Case, Driver, Workload};

/// Our driver, after it has received a burst.
fn holding_a_burst(case: Case) -> (Ours, EmulatedCard) {
    let (mut ours, mut emulated) = Ours::open(Workload::warm(case)).unwrap();
    emulated.deliver(8).unwrap();
    assert_eq!(ours.rx.receive(&mut ours.burst), Ok(8));
    (ours, emulated)
}

#[track_caller]
fn assert_refused(emulated: &mut EmulatedCard, reason: &str) {
    let error = emulated.collect().unwrap_err().to_string();
    assert!(error.contains(reason), "{error}");
}

/// Posts a WQE in the driver's place, at WQEBB `index`. Returns the index after it. Few are
/// signalled, because nothing reads the CQ.
fn post(emulated: &mut EmulatedCard, index: u16, opcode: u8, body: &[u8]) -> u16 {
    let queue = &emulated.layout.send;
    let segments = 1 + body.len().div_ceil(16) as u32;
    let control = [
        u32::from(index) << 8 | u32::from(opcode),
        queue.number << 8 | segments,
        if index.is_multiple_of(64) { 0x08 } else { 0 },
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
        assert_eq!(ours.rx.stats().compressed > 0, case.is_compressed());
        ours.tx.flush().unwrap();
        emulated.collect().unwrap();
        assert_eq!(ours.tx.flush(), Ok(0));
    }
}

#[test]
fn bursts_may_straddle_striding_wqes_with_either_kind_of_cqe() {
    let workload = Workload::warm(Case::Burst32Striding);
    for compressed in [false, true] {
        let mode = Mode {
            compressed,
            ..workload.mode()
        };
        let (mut ours, mut emulated) = Ours::open_in(workload, mode).unwrap();
        for count in (1..=31).cycle().take(1000) {
            emulated.deliver(count).unwrap();
            let bytes = ours.forward_burst() + ours.forward_burst();
            assert_eq!(bytes, count * FRAME_LEN);
            emulated.collect().unwrap();
        }
        assert_eq!(ours.rx.stats().compressed > 0, compressed);
    }
}

#[test]
fn strides_must_lie_in_the_posted_buffer_and_under_its_key() {
    type Corrupt = fn(&mut EmulatedCard);
    let corruptions: [(Corrupt, &str); 2] = [
        (
            |emulated| emulated.layout.receive.mkey = emulated.layout.send.mkey,
            "is not that of the queue's buffers",
        ),
        (
            |emulated| emulated.layout.strides.size *= emulated.layout.strides.count,
            "a posted buffer has only",
        ),
    ];
    for (corrupt, reason) in corruptions {
        let (_ours, mut emulated) = Ours::open(Workload::warm(Case::Burst32Striding)).unwrap();
        corrupt(&mut emulated);
        let error = emulated.deliver(2).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_driver_that_sends_in_the_other_mode_is_refused() {
    for (case, reason) in [
        (Case::Burst1, "frame 0 was not sent inline"),
        (Case::Burst32Plain, "frame 0 was not sent inline"),
        (Case::Burst1Inline, "frame 0 was not sent by pointer"),
        (Case::Burst32Inline, "frame 0 was not sent by pointer"),
    ] {
        let workload = Workload::warm(case);
        let (mut ours, mut emulated) = Ours::open(workload).unwrap();
        emulated.sq = Sq::new(&emulated.layout, !workload.mode().inline);
        workload.deliver(&mut emulated).unwrap();
        ours.forward_burst();
        assert_refused(&mut emulated, reason);
    }
}

#[test]
fn frames_that_are_not_sent_are_reported() {
    let (_ours, mut emulated) = holding_a_burst(Case::Burst8);
    assert_refused(&mut emulated, "8 frames arrived, but 0 left");
}

#[test]
fn a_changed_frame_is_refused() {
    for case in [Case::Burst8, Case::Burst32Inline, Case::Burst32Striding] {
        let (mut ours, mut emulated) = holding_a_burst(case);
        ours.burst[5][FRAME_LEN - 1] ^= 1;
        ours.tx.send(&mut ours.burst).unwrap();
        assert_refused(&mut emulated, "frame 5 did not leave as it arrived");
    }
}

#[test]
fn a_changed_order_is_refused() {
    for case in [Case::Burst8, Case::Burst32Inline, Case::Burst32Striding] {
        let (mut ours, mut emulated) = holding_a_burst(case);
        ours.burst.swap(2, 3);
        ours.tx.send(&mut ours.burst).unwrap();
        assert_refused(&mut emulated, "frame 2 did not leave as it arrived");
    }
}

#[test]
fn a_wrong_key_or_doorbell_is_refused() {
    type Corrupt = fn(&mut EmulatedCard);
    let corruptions: [(Corrupt, &str); 4] = [
        (
            |emulated| emulated.layout.send.mkey.key ^= 1,
            "is not that of the queue's buffers",
        ),
        (
            |emulated| emulated.layout.send.mkey.end_address = 0,
            "outside their key",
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
        let (mut ours, mut emulated) = holding_a_burst(Case::Burst8);
        ours.tx.send(&mut ours.burst).unwrap();
        corrupt(&mut emulated);
        assert_refused(&mut emulated, reason);
    }
}

#[test]
fn a_frame_without_a_buffer_is_refused() {
    for case in [Case::Burst1, Case::Burst32Striding] {
        let (_ours, mut emulated) = Ours::open(Workload::warm(case)).unwrap();
        let Layout {
            receive, strides, ..
        } = &emulated.layout;
        let room = receive.wq.entries * strides.count.max(1);
        let error = emulated.deliver(room as usize + 1).unwrap_err().to_string();
        assert!(error.contains("buffers are posted"), "{error}");
    }
}

#[test]
fn a_wqe_may_wrap_and_have_its_frames_inline() {
    let send = |len: usize| [&[0; 12], &(len as u16).to_be_bytes()[..], &frame(0)[..len]].concat();
    let empw = |len: usize| {
        let mut body = vec![0; 16];
        for (number, len) in [(0, FRAME_LEN), (1, len)] {
            body.extend((1 << 31 | len as u32).to_be_bytes());
            body.extend(&frame(number)[..len]);
            body.resize(body.len().next_multiple_of(16), 0);
        }
        body
    };
    for (len, whole) in [(FRAME_LEN, true), (FRAME_LEN - 1, false)] {
        for (opcode, body, frames) in [(0x0a, send(len), 1), (0x29, empw(len), 2)] {
            let (_ours, mut emulated) = Ours::open(Workload::warm(Case::Burst1Inline)).unwrap();
            let last = emulated.layout.send.wq.entries as u16 - 1;
            for index in 0..last {
                post(&mut emulated, index, 0x00, &[]);
                emulated.collect().unwrap();
            }
            emulated.deliver(frames).unwrap();
            assert!(post(&mut emulated, last, opcode, &body) > last + 1);
            assert_eq!(emulated.collect().is_ok(), whole);
        }
    }
}
