//! The send ring on a model that completes reads as late as a card may.

use std::sync::Arc;

use mlx_pmd_model::{Model, Profile};

use super::*;
use crate::ether::CardOptions;
use crate::mem::Domain;
use crate::mlx5::Card;
use crate::mlx5::flow::software::{check, icm_pool};

const POSTS: usize = 13;

fn entry(nth: usize) -> [u8; HwSte::SIZE] {
    [nth as u8 + 1; HwSte::SIZE]
}

/// Posts one write without a read, and then pairs of a write and a read, each for an STE of its
/// own. `read_buffer` chooses between the write's staging slot and the ring's own buffer as the
/// place that a read goes to. Returns what ICM then holds.
fn card_memory_after_an_unpaired_write(
    read_buffer: fn(LocalAddress, LocalAddress) -> LocalAddress,
) -> Vec<Vec<u8>> {
    let (model, domain) = (Model::builder(Profile::Cx6dx).build(), Domain::default());
    let function = (domain.attach_model(&model).unwrap().attached.open)().unwrap();
    let backend = Arc::new(crate::mlx5::Vfio::open(function, domain).unwrap());
    let hca = Card::open(backend, &CardOptions::default()).unwrap().hca;
    let start = check(&hca.backend).unwrap().steering_sw_icm_start_address;
    let region = icm_pool::create_region(&hca, start, 20).unwrap();
    let remote = |nth: usize| RemoteAddress {
        raddr: (nth * HwSte::SIZE) as u64,
        rkey: region.key(),
    };
    let mut ring = SendRing::create(&hca).unwrap();
    // The ring's own key does not let the card write to the slots.
    let slots = DmaRegion::whole(ring.staging.memory());
    let writable = register(&hca, &slots, Access::LOCAL_WRITE).unwrap();
    model.set_late_reads(true);

    let mut most_pending = 0;
    for nth in 0..POSTS {
        let mut slot = ring.write(remote(nth), 1, |_| entry(nth)).unwrap();
        slot.lkey = writable.lkey;
        if nth > 0 {
            let into = read_buffer(slot, ring.read_buffer);
            ring.push_wqe(WQE_RDMA_READ, remote(nth), into, 1, false);
        }
        ring.qp.ring_doorbell();
        most_pending = most_pending.max(ring.qp.pending());
    }
    assert_eq!(most_pending, 17);
    ring.drain(remote(0)).unwrap();

    let memory = model.steering_memory(start, POSTS * HwSte::SIZE);
    drop((ring, writable, region, hca));
    model.assert_clean();
    memory.chunks(HwSte::SIZE).map(Vec::from).collect()
}

#[test]
fn a_late_read_into_its_slot_overwrites_the_next_write() {
    let mut expected: Vec<_> = (0..POSTS).map(entry).collect();
    expected[12] = entry(12 - SLOTS);
    assert_eq!(
        card_memory_after_an_unpaired_write(|slot, _| slot),
        expected
    );
}

#[test]
fn a_late_read_into_the_dedicated_buffer_leaves_the_card_exact() {
    let expected: Vec<_> = (0..POSTS).map(entry).collect();
    assert_eq!(card_memory_after_an_unpaired_write(|_, own| own), expected);
}
