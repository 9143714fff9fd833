//! The send ring on a model that completes reads as late as a card may.

use std::sync::Arc;

use mlx_pmd_model::{Model, Profile};

use super::*;
use crate::ether::CardOptions;
use crate::mem::Domain;
use crate::mlx5::Card;
use crate::mlx5::flow::software::{check, icm_pool};

const POSTS: usize = 3 * SLOTS + 1;

fn entry(nth: usize) -> [u8; HwSte::SIZE] {
    [nth as u8 + 1; HwSte::SIZE]
}

#[test]
fn every_post_reaches_icm_without_a_drain_while_the_slots_are_reused() {
    let (model, domain) = (
        Model::builder(Profile::Cx6dx).build(),
        Domain::new(crate::mem::Hugepages::Never),
    );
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
    for nth in 0..POSTS {
        ring.post(remote(nth), 1, |_| entry(nth)).unwrap();
    }
    assert_eq!(ring.qp.pending(), SLOTS as u64 * WQES_PER_POST);
    model.settle();

    let memory = model.steering_memory(start, POSTS * HwSte::SIZE);
    assert_eq!(memory, Vec::from_iter((0..POSTS).flat_map(entry)));
    ring.drain().unwrap();
    drop((ring, region, hca));
    model.assert_clean();
}
