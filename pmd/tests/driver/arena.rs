//! In a default domain, rings, doorbell records and small pools share chunks of 2 MiB.

use std::collections::BTreeSet;
use std::ops::Range;

use mlx_pmd::model::{Model, Profile, QueueInfo};
use mlx_pmd::*;
use mlx_pmd_testing::child::in_forked_child;
use mlx_pmd_testing::*;

const HUGEPAGE: usize = 2 << 20;
const DESTROY_SQ: u16 = 0x906;

fn packed(profile: Profile, config: &PortConfig, buffers: usize) -> Rig {
    let (model, domain) = (model(profile), Domain::default());
    let device = domain.attach_model(&model).unwrap();
    let pool = Pool::new(&domain, &PoolConfig::default().with_buffers(buffers)).unwrap();
    let options = options(&[("relaxed_ordering", "1")]);
    Rig::start(model, domain, device, pool, config, &options).unwrap()
}

/// The addresses of a queue's two rings, and of the cache lines of their doorbell records.
fn memory_of(queue: &QueueInfo) -> [Range<usize>; 4] {
    let [[wq, wq_record], [cq, cq_record]] = [queue.wq, queue.cq].map(|ring| {
        let (start, record) = (ring.start.addr().get(), ring.doorbell_record.addr().get());
        [
            start..start + ring.entries as usize * ring.stride,
            record..record + 64,
        ]
    });
    [wq, cq, wq_record, cq_record]
}

fn queue_memory(model: &Model) -> Vec<Range<usize>> {
    model.queues().iter().flat_map(memory_of).collect()
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

fn mapped(model: &Model) -> u64 {
    model.iommu().unwrap().mapped_bytes()
}

#[test]
fn queues_and_a_small_pool_share_a_hugepage_but_no_key() {
    let mut config = config(64);
    (config.rx_queues, config.tx_queues) = (4, 4);
    let rig = packed(Profile::Cx6dx, &config, 512);
    let [key] = &rig.model.keys()[..] else {
        panic!("only the pool has a key");
    };
    assert!(key.relaxed_write);
    let mut ranges = queue_memory(&rig.model);
    assert_eq!(ranges.len(), 8 * 4);
    let records = ranges.iter().filter(|range| range.len() == 64);
    let record_pages = BTreeSet::from_iter(records.map(|record| record.start / 4096));
    assert_eq!(record_pages.len(), 1);

    ranges.push(key.start as usize..(key.start + key.len) as usize);
    ranges.sort_by_key(|range| range.start);
    assert!(ranges.is_sorted_by(|a, b| a.end <= b.start));
    let hugepages = BTreeSet::from_iter(ranges.iter().map(|range| (range.end - 1) / HUGEPAGE));
    assert_eq!(hugepages.len(), 1);
    rig.finish();
}

#[test]
fn the_keys_of_striding_buffers_cover_no_ring() {
    let mut config = config(64);
    (config.rx_queues, config.tx_queues) = (8, 8);
    let mut rig = packed(Profile::Cx6dx, &config, 800);
    let mut ranges = queue_memory(&rig.model);
    let keys = rig.model.keys();
    assert_eq!(keys.len(), 1 + 8);
    ranges.extend(
        keys.iter()
            .map(|key| key.start as usize..(key.start + key.len) as usize),
    );
    ranges.sort_by_key(|range| range.start);
    assert!(ranges.is_sorted_by(|a, b| a.end <= b.start));
    rig.assert_forwards();
    rig.finish();
}

#[test]
fn every_card_forwards_on_used_memory_and_leaves_none_mapped() {
    for profile in ETHERNET {
        let mut rig = packed(profile, &config(64), 512);
        let mut sizes = Vec::new();
        // Rings of other sizes come to lie on the old ones' entries.
        for ring in [16, 128, 32, 64].repeat(3) {
            rig.assert_forwards();
            rig.stop_port();
            rig.start_port(&config(ring));
            sizes.push(mapped(&rig.model));
        }
        assert_eq!(sizes[4..8], sizes[8..], "{profile}");
        let model = rig.model.clone();
        rig.finish();
        assert_eq!(mapped(&model), 0, "{profile}");
    }
}

#[test]
fn the_memory_of_a_queue_that_firmware_did_not_destroy_goes_to_no_other() {
    let mut rig = packed(Profile::Cx6dx, &config(64), 512);
    let queues = rig.model.queues();
    let sq = *queues
        .iter()
        .find(|queue| queue.doorbell.is_some())
        .unwrap();
    rig.model.fault(fail_command(Some(DESTROY_SQ), 0));
    rig.stop_port();
    rig.start_port(&config(64));
    rig.assert_forwards();

    // The model still lists the old SQ, so each of its ranges meets itself.
    let all = queue_memory(&rig.model);
    assert_eq!(all.len(), 3 * 4);
    for kept in memory_of(&sq) {
        assert_eq!(all.iter().filter(|range| overlap(range, &kept)).count(), 1);
    }
    let model = rig.model.clone();
    drop(rig);
    assert_eq!(mapped(&model), 0);
}

#[test]
fn a_forked_child_neither_takes_nor_frees_a_piece() {
    let mut rig = Some(packed(Profile::Cx6dx, &config(64), 512));
    in_forked_child(|| {
        let rig = rig.take().unwrap();
        let refused = Pool::new(&rig.domain, &PoolConfig::default().with_buffers(1));
        assert!(matches!(refused, Err(Error::Invalid(Invalid::Inherited))));
    });
    let mut rig = rig.unwrap();
    rig.assert_forwards();
    rig.finish();
}
