//! The bus counts of forwarded bursts, against figures that were derived from the rules on paper.

use mlx_pmd_model::Profile::{Cx3, Cx6dx};
use mlx_pmd_model::{BusCounts, BusParameters, Model, Purpose};

use crate::host::*;
use crate::queues::*;

const BURST: u32 = 32;
/// So many bursts use up one striding WQE.
const BURSTS: u32 = 16;
/// A 64-byte frame without its FCS.
const LEN: u32 = 60;
const ENHANCED_MPSW: u8 = 0x29;

/// Builds an eMPW WQE that does not ask for a CQE.
fn multi_packet(nic: &Nic, index: u32, frames: u32, inline: bool) -> Words {
    let segments = if inline { 4 } else { 1 };
    let mut wqe = nic.nop(index, 2 + frames * segments);
    wqe = wqe.bytes(3, &[ENHANCED_MPSW]).set(8, 0);
    for at in (0..frames).map(|nth| 32 + (nth * segments * 16) as usize) {
        wqe = match inline {
            true => wqe
                .set(at, 1 << 31 | LEN)
                .bytes(at + 4, &frame(LEN as usize)),
            false => nic.data(wqe, at, 0, LEN),
        };
    }
    wqe
}

/// Receives bursts as compressed sessions, and sends each in WQEs of so many frames, with one
/// doorbell and one CQE. A striding RQ has 512 strides of 64 bytes in a WQE, and pads.
fn forward(frames_in_wqes: &[u32], inline: bool, striding: bool) -> BusCounts {
    let mut nic = Nic::new(Cx6dx);
    let (input, cq) = nic.completion_queue(INVALID);
    let number = nic.host.run(input.set(0x10, 1 << 14));
    nic.cq = Queue { number, ..cq };
    nic.buffer = nic.host.memory.alloc(512 * 64);
    let (mut input, rq) = nic.work_queue(CREATE_RQ, 4 + u32::from(striding));
    let mut wqe = nic.data(Words::new(16), 0, 0, 2048);
    if striding {
        input = input.set(0x50, 3 << 28 | 1 << 25);
        wqe = nic.data(Words::new(32), 16, 0, 512 * 64);
    }
    let root = nic.receive_into(input, rq, &wqe.0.repeat(SIZE as usize), SIZE);
    nic.host.run(root);
    nic.promiscuous(true);

    let model = nic.host.model.clone();
    assert_eq!(model.bus_counts(), None);
    model.count_bus(BusParameters::default());
    for received in (1..=BURSTS).map(|burst| burst * BURST) {
        (0..BURST).for_each(|_| model.inject(&frame(LEN as usize)));
        model.settle();
        let memory = &nic.host.memory;
        memory.write(nic.cq.ring, &[INVALID; SIZE as usize * 64]);
        nic.consumed(received);
        if !striding {
            memory.write(rq.doorbell_record, &(SIZE + received).to_be_bytes());
        }

        let (last, others) = frames_in_wqes.split_last().unwrap();
        let mut index = 0;
        for &frames in others {
            let wqe = multi_packet(&nic, index, frames, inline);
            nic.write_wqe(&wqe);
            index += wqe.0.len().div_ceil(64) as u32;
        }
        nic.submit(&multi_packet(&nic, index, *last, inline).set(8, 2 << 2));
        assert_eq!(model.take_sent().len(), BURST as usize);
        // The derived figures ignore 4 KiB splits, so every burst starts at the ring's start.
        assert_eq!(nic.move_sq(READY, RESET) | nic.move_sq(RESET, READY), 0);
    }
    nic.host.assert_no_violation();
    model.bus_counts().unwrap()
}

/// Returns the TLPs of one burst to the host and to the card, for each purpose.
fn tlps_per_burst(counts: &BusCounts) -> [[f64; 7]; 2] {
    let transfers = Purpose::ALL.map(|(purpose, _)| counts.of(purpose));
    let to_host = transfers.map(|part| part.tlps_to_host);
    let to_card = transfers.map(|part| part.tlps_to_card);
    [to_host, to_card].map(|tlps| tlps.map(|tlps| tlps as f64 / f64::from(BURSTS)))
}

/// Returns the TLPs, the bytes and the reads of one packet.
fn per_packet(counts: &BusCounts) -> String {
    let total = counts.total();
    assert_eq!(total.tlps_under_4_gib, 0);
    let mean = |count: u64| count as f64 / f64::from(BURSTS * BURST);
    format!(
        "{:.2} / {:.2}, {:.0} / {:.0}, {:.2}",
        mean(total.tlps_to_host),
        mean(total.tlps_to_card),
        mean(total.bytes_to_host).round(),
        mean(total.bytes_to_card).round(),
        mean(total.dma_reads)
    )
}

#[test]
fn frames_sent_by_pointer_cost_a_read_each() {
    let counts = forward(&[32], false, false);
    let expected = [
        [32., 3., 5., 0., 2., 32., 1.],
        [0., 3., 0., 1., 3., 32., 0.],
    ];
    assert_eq!(tlps_per_burst(&counts), expected);
    assert_eq!(per_packet(&counts), "2.34 / 1.22, 128 / 119, 1.16");
    assert_eq!(counts.serial_reads, 2);
}

#[test]
fn inlined_frames_cost_only_the_reads_of_their_wqes() {
    let counts = forward(&[14, 14, 4], true, false);
    let expected = [[32., 3., 5., 0., 5., 0., 1.], [0., 3., 0., 1., 10., 0., 0.]];
    assert_eq!(tlps_per_burst(&counts), expected);
    assert_eq!(per_packet(&counts), "1.44 / 0.44, 107 / 95, 0.25");
    assert_eq!(counts.serial_reads, 1);
}

#[test]
fn strides_save_the_reads_of_receive_wqes_and_padding_adds_only_bytes() {
    let counts = forward(&[14, 14, 4], true, true);
    let expected = [
        [32., 0.125, 5., 0., 5., 0., 1.],
        [0., 0.125, 0., 1., 10., 0., 0.],
    ];
    assert_eq!(tlps_per_burst(&counts), expected);
    assert_eq!(per_packet(&counts), "1.35 / 0.35, 108 / 77, 0.16");
}

#[test]
fn a_wqe_that_wraps_round_the_ring_takes_two_reads() {
    let nic = Nic::new(Cx6dx);
    (0..SIZE - 1).for_each(|index| nic.submit(&nic.nop(index, 1)));
    nic.host.model.count_bus(BusParameters::default());
    nic.submit(&nic.nop(SIZE - 1, 8));
    let reads = nic.host.model.bus_counts().unwrap().of(Purpose::SendWqes);
    assert_eq!((reads.dma_reads, reads.bytes_to_card), (2, 2 * (64 + 20)));
}

#[test]
fn pages_are_counted_once_in_a_run_and_once_in_each_burst() {
    let counts = forward(&[32], false, false);
    let (run, bursts) = (counts.pages, counts.pages_in_bursts);
    // The RQ, its doorbell record, the SQ and the two CQs have a page each.
    assert_eq!((run.all, run.rings, run.buffers), (6, 5, 1));
    assert_eq!((counts.bursts, bursts.rings, bursts.buffers), (16, 80, 16));
    // One striding WQE covers eight pages, and each burst half of one.
    let counts = forward(&[14, 14, 4], true, true);
    assert_eq!(
        (counts.pages.buffers, counts.pages_in_bursts.buffers),
        (8, 16)
    );
}

#[test]
fn a_card_of_another_family_gives_no_counts() {
    let model = Model::builder(Cx3).build();
    model.count_bus(BusParameters::default());
    assert_eq!(model.bus_counts(), None);
}
