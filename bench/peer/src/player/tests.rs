//! The player passes a driver that forwards, and no other.
#![allow(unsafe_code)]

use clap::ValueEnum;

use super::{FRAME_LEN, Player};
use crate::ours::Ours;
use crate::work::{Case, Work};

/// Our driver with a burst in its hands.
fn holding_a_burst() -> (Ours, Player) {
    let (mut ours, mut player) = Ours::open(Work::warm(Case::Burst8)).unwrap();
    player.deliver(8).unwrap();
    assert_eq!(ours.rx.receive(&mut ours.burst), Ok(8));
    (ours, player)
}

#[track_caller]
fn assert_refused(player: &mut Player, reason: &str) {
    let error = player.collect().unwrap_err().to_string();
    assert!(error.contains(reason), "{error}");
}

/// Posts `request` in the place of the driver, from the send queue's next block on.
fn post(player: &mut Player, index: u16, opcode: u8, body: &[u8]) -> u16 {
    let queue = &player.layout.send;
    let segments = 1 + body.len().div_ceil(16) as u32;
    let control = [
        u32::from(index) << 8 | u32::from(opcode),
        queue.number << 8 | segments,
        0x08,
        0,
    ];
    let mut request = [control.map(u32::to_be_bytes).as_flattened(), body].concat();
    request.resize(request.len().next_multiple_of(64), 0);
    let mut head = index;
    for &block in request.as_chunks::<64>().0 {
        queue.requests.write(head.into(), block);
        head += 1;
    }
    // SAFETY: the records and the doorbell are valid, and the driver rests.
    unsafe {
        let counter = queue.requests.record.cast::<u32>().add(1);
        counter.write(u32::from(head).to_be());
        *player.layout.doorbell = request[..8].try_into().unwrap();
    }
    head
}

#[test]
fn our_driver_forwards_every_case_past_the_wrap_of_the_counters() {
    for &case in Case::value_variants() {
        let work = Work::warm(case);
        let (mut ours, mut player) = Ours::open(work).unwrap();
        let rounds = 70_000 / work.units();
        work.play(&mut player, rounds, || work.take_turns(&mut ours))
            .unwrap();
        let packets = (rounds * case.arrivals()) as u64;
        assert_eq!(ours.tx.stats().packets, packets);
        assert_eq!(ours.rx.stats().compressed > 0, work.compressed());
        ours.tx.flush().unwrap();
        player.collect().unwrap();
        assert_eq!(ours.tx.flush(), Ok(0));
    }
}

#[test]
fn frames_that_stay_are_missed() {
    let (_ours, mut player) = holding_a_burst();
    assert_refused(&mut player, "8 frames arrived, but 0 left");
}

#[test]
fn a_changed_frame_is_refused() {
    let (mut ours, mut player) = holding_a_burst();
    ours.burst[5][FRAME_LEN - 1] ^= 1;
    ours.tx.send(&mut ours.burst).unwrap();
    assert_refused(&mut player, "frame 5 did not leave as it arrived");
}

#[test]
fn a_changed_order_is_refused() {
    let (mut ours, mut player) = holding_a_burst();
    ours.burst.swap(2, 3);
    ours.tx.send(&mut ours.burst).unwrap();
    assert_refused(&mut player, "frame 2 did not leave as it arrived");
}

#[test]
fn a_wrong_key_or_doorbell_is_refused() {
    type Spoil = fn(&mut Player);
    let spoilers: [(Spoil, &str); 4] = [
        (|player| player.layout.key ^= 1, "is not the pool's"),
        (|player| player.layout.end_address = 0, "outside the pool"),
        (
            |player| _ = player.layout.take_doorbell(),
            "without a doorbell",
        ),
        (
            // SAFETY: the doorbell is valid, and the driver rests.
            |player| unsafe { (*player.layout.doorbell)[2] ^= 1 },
            "does not name the last request",
        ),
    ];
    for (spoil, reason) in spoilers {
        let (mut ours, mut player) = holding_a_burst();
        ours.tx.send(&mut ours.burst).unwrap();
        spoil(&mut player);
        assert_refused(&mut player, reason);
    }
}

#[test]
fn a_frame_without_a_buffer_is_refused() {
    let (_ours, mut player) = Ours::open(Work::warm(Case::Burst1)).unwrap();
    let error = player.deliver(257).unwrap_err().to_string();
    assert!(error.contains("buffers are posted"), "{error}");
}

#[test]
fn a_request_may_wrap_and_hold_its_frame() {
    for (len, whole) in [(FRAME_LEN, true), (FRAME_LEN - 1, false)] {
        let (_ours, mut player) = Ours::open(Work::warm(Case::Burst1)).unwrap();
        let last = player.layout.send.requests.entries as u16 - 1;
        for index in 0..last {
            post(&mut player, index, 0x00, &[]);
            player.collect().unwrap();
        }
        player.deliver(1).unwrap();
        let size = (len as u16).to_be_bytes();
        let body = [&[0; 12], &size[..], &super::frame(0)[..len]].concat();
        assert_eq!(post(&mut player, last, 0x0a, &body), last + 2);
        assert_eq!(player.collect().is_ok(), whole);
    }
}
