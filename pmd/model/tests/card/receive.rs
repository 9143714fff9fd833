//! CQE compression and striding RQs.

use mlx_pmd_model::Profile::Cx6dx;

use crate::host::*;
use crate::queues::*;

const COMPRESSED: u8 = 0x0c;
const BYTE_COUNT: usize = 0x2c;

fn arrive(nic: &Nic, lengths: impl IntoIterator<Item = usize>) {
    for len in lengths {
        nic.host.model.inject(&frame(len));
    }
    nic.host.model.settle();
}

/// Makes a NIC that has received a compressed session of 12 frames, of 60 to 71 bytes.
fn after_a_session() -> Nic {
    let mut nic = Nic::compressing();
    assert_eq!(nic.open_sq(0), 0);
    nic.start_receiving();
    arrive(&nic, 60..72);
    nic
}

#[test]
fn a_session_has_arrays_after_its_title_and_at_every_eighth_slot() {
    let nic = after_a_session();
    let title = nic.entry(0);
    assert_eq!(
        (title[63] & COMPRESSED, word(&title, BYTE_COUNT)),
        (COMPRESSED, 12)
    );
    let minis = [nic.entry(1), nic.entry(8)].concat();
    assert!((0..12).map(|at| word(&minis, at * 8 + 4)).eq(60..72));
}

#[test]
fn every_slot_of_a_session_needs_its_owner_byte_rewritten() {
    for rewrites in [true, false] {
        let nic = after_a_session();
        for slot in (0..12).filter(|_| rewrites) {
            nic.host.memory.write(nic.cq.ring + slot * 64 + 63, &[0]);
        }
        for index in 0..SIZE {
            nic.consumed(12 + index);
            nic.submit(&nic.nop(index, 1));
        }
        if rewrites {
            nic.host.assert_no_violation();
        } else {
            nic.host.assert_violation("a stale owner byte");
        }
    }
}

/// Makes a cyclic striding RQ whose WQEs have 8 strides of 256 bytes, in alternate halves of the
/// buffer.
fn striding(posted: u32) -> (Nic, Queue) {
    let mut nic = Nic::new(Cx6dx);
    let (input, rq) = nic.work_queue(CREATE_RQ, 5);
    let input = input.set(0x50, 3 << 28).set(0x74, 10 << 8 | 2);
    let halves = [0, 2048].map(|start| nic.data(Words::new(32), 16, start, start + 2048).0);
    let root = nic.receive_into(input, rq, &halves.concat(), posted);
    nic.host.run(root);
    nic.promiscuous(true);
    (nic, rq)
}

#[test]
fn a_filler_gives_up_the_strides_that_are_too_few_and_brings_no_frame() {
    let (nic, _) = striding(2);
    arrive(&nic, [300, 1000, 600]);
    let seen = [0, 1, 2, 3].map(|at| {
        let entry = nic.entry(at);
        (
            word(&entry, 0),
            nic.completion(at).2,
            word(&entry, BYTE_COUNT),
        )
    });
    let expected = [
        (0, 0, 2 << 16 | 300),
        (0, 2, 4 << 16 | 1000),
        (0, 6, 1 << 31 | 2 << 16),
        (1, 0, 3 << 16 | 600),
    ];
    assert_eq!(seen, expected);
    let memory = &nic.host.memory;
    assert_eq!(memory.read(nic.buffer + 512, 1000), frame(1000));
    assert_eq!(memory.read(nic.buffer + 1536, 512), [0; 512]);
    assert_eq!(memory.read(nic.buffer + 2048, 600), frame(600));
    nic.host.assert_no_violation();
}

#[test]
fn a_striding_wqe_cannot_be_posted_again_while_the_card_has_it() {
    let (nic, rq) = striding(1);
    arrive(&nic, [1024, 1024]);
    nic.host
        .memory
        .write(rq.doorbell_record, &(SIZE + 2).to_be_bytes());
    arrive(&nic, [64]);
    nic.host.assert_violation("more than the ring holds");
}

#[test]
fn end_padding_fills_the_last_cache_line_even_past_the_data_segment() {
    for (mode, len, written) in [(0, 60, 60), (1, 60, 66), (1, 66, 66), (1, 67, 130)] {
        let mut nic = Nic::new(Cx6dx);
        let (input, rq) = nic.work_queue(CREATE_RQ, 4);
        // The frame starts two bytes before the end of a line.
        let wqe = nic.data(Words::new(16), 0, 1022, 1022 + len as u32);
        let root = nic.receive_into(input.set(0x50, 1 << 28 | mode << 25), rq, &wqe.0, 1);
        nic.host.run(root);
        nic.promiscuous(true);
        arrive(&nic, [len]);
        let mut expected = frame(len);
        expected.resize(written, 0xa5);
        expected.resize(256, 0);
        assert_eq!(nic.host.memory.read(nic.buffer + 1022, 256), expected);
        assert_eq!(word(&nic.entry(0), BYTE_COUNT), len as u32);
        nic.host.assert_no_violation();
    }
}

#[test]
fn an_unknown_end_padding_mode_is_refused() {
    let mut nic = Nic::new(Cx6dx);
    let input = nic.work_queue(CREATE_RQ, 4).0.set(0x50, 1 << 28 | 2 << 25);
    nic.host
        .assert_refused(input, BAD_PARAMETER, "no end padding mode 2");
}
