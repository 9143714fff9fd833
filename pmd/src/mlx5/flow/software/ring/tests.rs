//! The ring on a model that completes reads as late as a card may.

use std::sync::Arc;

use mlx_pmd_model::{Model, Profile};

use super::*;
use crate::ether::CardOptions;
use crate::mem::Domain;
use crate::mlx5::Card;
use crate::mlx5::flow::software::{areas, check};

const POSTS: usize = 13;

fn entry(nth: usize) -> [u8; Ste::SIZE] {
    [nth as u8 + 1; Ste::SIZE]
}

/// Posts one write without a read and then pairs, each to an entry of its own. `landing` picks a
/// read's target from its write's slot and the ring's buffer. Returns what the card then holds.
fn card_memory_after_an_unpaired_write(landing: fn(Local, Local) -> Local) -> Vec<Vec<u8>> {
    let (model, domain) = (Model::builder(Profile::Cx6dx).build(), Domain::default());
    let function = (domain.attach_model(&model).unwrap().attached.open)().unwrap();
    let backend = Arc::new(crate::mlx5::Vfio::open(function, domain).unwrap());
    let card = Card::open(backend, &CardOptions::default()).unwrap().hca;
    let start = check(&card.backend).unwrap().steering_sw_icm_start_address;
    let area = areas::claim(&card, start, 20).unwrap();
    let target = |nth: usize| RemoteAddress {
        raddr: (nth * Ste::SIZE) as u64,
        rkey: area.key(),
    };
    let mut ring = SendRing::create(&card).unwrap();
    // The ring's own key does not let the card write to the slots.
    let slots = DmaRegion::whole(ring.staging.memory());
    let writable = register(&card, &slots, Access::LOCAL_WRITE).unwrap();
    model.set_late_reads(true);

    let mut most_pending = 0;
    for nth in 0..POSTS {
        let mut slot = ring.write(target(nth), 1, |_| entry(nth)).unwrap();
        slot.lkey = writable.lkey;
        if nth > 0 {
            let into = landing(slot, ring.landing);
            ring.request(WQE_RDMA_READ, target(nth), into, 1, false);
        }
        ring.qp.ring();
        most_pending = most_pending.max(ring.qp.pending());
    }
    assert_eq!(most_pending, 17);
    ring.drain(target(0)).unwrap();

    let memory = model.steering_memory(start, POSTS * Ste::SIZE);
    drop((ring, writable, area, card));
    model.assert_clean();
    memory.chunks(Ste::SIZE).map(Vec::from).collect()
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
