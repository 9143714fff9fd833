//! Where a compressed session ends, its enhanced layout, and the formats of a mini CQE.

use mlx_pmd_model::Profile::{Cx5, Cx6dx, Cx7};
use mlx_pmd_model::{Builder, Model};

use crate::host::*;
use crate::queues::*;
use crate::steering::udp;

const COMPRESSED: u8 = 0x0c;
const BYTE_COUNT: usize = 0x2c;
/// Bits of the first word of a CQ context.
const COMPRESS: u32 = 1 << 14;
const ENHANCED: u32 = 1;

/// Builds a CREATE_CQ with compression. The upper bits of `format` have a field of their own.
fn compressing_cq(nic: &mut Nic, layout: u32, format: u32) -> (Words, Queue) {
    let (input, cq) = nic.completion_queue(INVALID);
    for slot in 0..u64::from(SIZE) {
        nic.host.memory.write(cq.ring + slot * 64 + 62, &[0xff]);
    }
    let input = input.set(0x10, COMPRESS | (format & 3) << 12 | layout);
    (input.set(0x18, format & 0xc), cq)
}

fn compressing(builder: Builder, layout: u32, format: u32) -> Nic {
    let mut nic = Nic::on(Host::running_on(builder.build()), 4096);
    let (input, cq) = compressing_cq(&mut nic, layout, format);
    let number = nic.host.run(input);
    nic.cq = Queue { number, ..cq };
    assert_eq!(nic.open_sq(0), 0);
    nic
}

fn arrive(nic: &Nic, frames: impl IntoIterator<Item = Vec<u8>>) {
    for frame in frames {
        nic.host.model.inject(&frame);
    }
    nic.host.model.settle();
}

#[test]
fn a_session_ends_at_the_last_slot_unless_the_card_wraps() {
    for wraps in [false, true] {
        let mut nic = compressing(Model::builder(Cx5).wrap_sessions(wraps), 0, 0);
        nic.start_receiving();
        (0..SIZE - 4).for_each(|index| nic.submit(&nic.nop(index, 1)));
        nic.consumed(SIZE - 4);
        arrive(&nic, (60..70).map(frame));
        let title = |at| {
            let entry = nic.entry(at);
            (entry[63] & COMPRESSED == COMPRESSED).then(|| word(&entry, BYTE_COUNT))
        };
        let expected = if wraps {
            [Some(10), None]
        } else {
            [Some(4), Some(6)]
        };
        assert_eq!([title(SIZE - 4), title(SIZE)], expected);
        let counters = nic.host.model.counters();
        assert_eq!(counters.long_sessions_across_ring_end, u64::from(wraps));
        assert_eq!(counters.sessions_cut_at_ring_end, u64::from(!wraps));
        nic.host.assert_no_violation();
    }
}

#[test]
fn an_enhanced_session_goes_on_in_a_later_step_until_another_cqe_comes() {
    let mut nic = compressing(Model::builder(Cx7), ENHANCED, 0);
    nic.start_receiving();
    // A slot's validity count, whether it is an array, and its opcode or number of minis less one.
    let slot = |at| {
        let entry = nic.entry(at);
        (entry[62], entry[63] & COMPRESSED != 0, entry[63] >> 4)
    };
    arrive(&nic, [frame(60)]);
    assert_eq!(slot(0), (0, false, 2));
    arrive(&nic, (61..70).map(frame));
    assert_eq!([slot(1), slot(8)], [(0, true, 6), (0, true, 1)]);
    assert!((2..8).all(|skipped| slot(skipped).0 != 0));
    let minis = [&nic.entry(1)[..56], &nic.entry(8)[..16]].concat();
    assert!((0..9).map(|at| word(&minis, at * 8 + 4)).eq(61..70));
    nic.submit(&nic.nop(0, 1));
    arrive(&nic, [frame(60)]);
    assert_eq!(slot(11), (0, false, 2));
    assert_eq!(nic.host.model.counters().enhanced_sessions, 1);
    nic.host.assert_no_violation();
}

#[test]
fn a_mini_cqe_with_header_types_lets_them_differ_within_a_session() {
    let mut nic = compressing(Model::builder(Cx6dx), 0, 4);
    nic.start_receiving();
    let mut datagram = udp(9, &[0; 30]);
    // Both frames get wrong checksums, because a session shares its verdicts.
    (datagram[24], datagram[40]) = (1, 1);
    let mut segment = datagram.clone();
    segment[23] = 6;
    segment[46..48].copy_from_slice(&[0x50, 0x02]);
    arrive(&nic, [datagram.clone(), segment]);
    assert_eq!(word(&nic.entry(0), BYTE_COUNT), 2);
    let (minis, len) = (nic.entry(1), datagram.len() as u32);
    // The L4 type is 2 for UDP and 1 for TCP, and the L3 type is 2 for IPv4.
    let expected = [0x28 << 24, len, 0x18 << 24 | 1, len];
    assert_eq!([0, 4, 8, 12].map(|at| word(&minis, at)), expected);
}

#[test]
fn a_mini_cqe_with_a_flow_tag_has_a_stride_index_but_no_stride_count() {
    let mut nic = compressing(Model::builder(Cx6dx), 0, 2);
    let (input, rq) = nic.work_queue(CREATE_RQ, 5);
    let input = input.set(0x50, 3 << 28).set(0x74, 10 << 8 | 2);
    let wqe = nic.data(Words::new(32), 16, 0, 2048);
    nic.receive_into(input, rq, &wqe.0, 1);
    let host = &mut nic.host;
    let table = host.run(command(CREATE_FLOW_TABLE, 0, 0x40));
    let group = host.run(command(CREATE_FLOW_GROUP, 0, 0x400).set(0x14, table));
    let entry = command(SET_FLOW_TABLE_ENTRY, 0, 0x348).set(0x14, table);
    let entry = entry.set(0x44, group).set(0x48, 0x12_3456).set(0x4c, 4);
    host.run(entry.set(0x50, 1).set(0x340, 2 << 24 | nic.tir));
    host.run(set_root(table));
    arrive(&nic, [300, 100].map(frame));
    let minis = nic.entry(1);
    let expected = [
        0x3456_0000,
        0x1200_0000 | 300,
        0x3456_0002,
        0x1200_0000 | 100,
    ];
    assert_eq!([0, 4, 8, 12].map(|at| word(&minis, at)), expected);
    nic.host.assert_no_violation();
}

#[test]
fn a_mini_cqe_format_needs_its_capability() {
    for (format, cause) in [
        (2, "no flow tag"),
        (3, "no stride index"),
        (4, "no header types"),
        (5, "no mini CQE format 5"),
    ] {
        let mut nic = Nic::new(Cx5);
        let (input, _) = compressing_cq(&mut nic, 0, format);
        nic.host.assert_refused(input, BAD_PARAMETER, cause);
    }
}
