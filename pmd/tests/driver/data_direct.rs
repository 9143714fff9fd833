//! Data-Direct, and the memory of another device.
#![allow(unsafe_code)]

use std::ops::Range;

use mlx_pmd::model::{Model, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

use crate::registrar::{Bench, PAGE, remote};
use crate::relaxed::{asking, assert_granted, bits, every_card};

const CREATE_MKEY: u16 = 0x200;
/// An InfiniHost stands in for the peer: this BAR is its memory.
const MEMORY_BAR: u8 = 4;

fn second(domain: &Domain, model: &Model) -> DirectFunction {
    let device = domain.attach_model(&model.direct_function().unwrap());
    DirectFunction::open(device.unwrap()).unwrap()
}

pub fn pair(bench: &Bench) -> Result<usize> {
    (bench.card).pair(&[second(bench.card.domain(), &bench.model)])
}

fn direct(access: Access) -> RegionConfig {
    let mut config = RegionConfig::from(access);
    config.data_direct = true;
    config
}

fn carried(model: &Model) -> (u64, u64) {
    let counters = model.counters();
    (counters.direct_read_bytes, counters.direct_written_bytes)
}

#[test]
fn entries_name_the_twin_only_if_it_was_asked_for_and_exists() {
    for (caps, twin_fails) in every_card().flat_map(|caps| [(caps, false), (caps, true)]) {
        let case = format!("{caps:?}, twin fails: {twin_fails}");
        let model = Model::builder(Profile::Cx8).relaxed_ordering(caps).build();
        let bench = Bench::open(model, &CardOptions::default());
        if twin_fails {
            bench.model.fault(fail_command(Some(CREATE_MKEY), 1));
        }
        pair(&bench).unwrap();
        bench.model.clear_faults();
        let twin = (caps.read || caps.write) && !twin_fails;
        assert_eq!(bench.model.keys().len(), 1 + usize::from(twin), "{case}");

        let check = |region: &mut Region, flag: bool| {
            let expected = (flag && twin && caps.read, flag && twin && caps.write);
            assert_granted(&bench, region, expected, &case);
            let pages = bench.key(bench.key(region.lkey()).crossed.unwrap());
            let [physical] = pages.entry_keys[..] else {
                panic!("{case}: {pages:?}")
            };
            let physical = bench.key(physical);
            assert!(physical.data_direct && region.info().data_direct);
            assert_eq!(
                (bits(&pages), bits(&physical)),
                (expected, expected),
                "{case}"
            );
        };
        for flag in [true, false] {
            let memory = bench.memory(0, 3 * PAGE, &[PAGE]);
            let mut region = bench.card.register(memory, direct(asking(flag))).unwrap();
            check(&mut region, flag);
            region.set_access(asking(!flag)).unwrap();
            check(&mut region, !flag);
        }
        bench.finish();
    }
}

#[test]
fn every_byte_goes_through_the_second_function_to_its_place() {
    let bench = Bench::new(Profile::Cx8);
    pair(&bench).unwrap();
    for (offset, len, pieces, chunks) in [
        (0, 1, &[][..], 1),
        (PAGE, 255 * PAGE + 1, &[], 1),
        (0, 257 * PAGE - 1, &[PAGE], 2),
        (8 * PAGE, 4500 * PAGE, &[3 * PAGE, PAGE], 18),
        (2 << 20, 8 << 20, &[], 1),
    ] {
        let (memory, before) = (bench.memory(offset, len, pieces), carried(&bench.model));
        let mut region = bench.card.register(memory, direct(remote())).unwrap();
        assert_eq!(region.info().chunks, chunks);
        bench.assert_translates(&mut region);
        let len = len as u64;
        assert_eq!(carried(&bench.model), (before.0 + len, before.1 + len));
        let (key, start) = (region.rkey(), region.address());
        for outside in [start - 1, start + len] {
            assert!(bench.model.peer_write(key, outside, &[1]).is_err());
        }
        let _memory = region.deregister().unwrap();
        assert!(bench.model.peer_write(key, start, &[1]).is_err());
    }
    bench.finish();
}

#[test]
fn a_card_pairs_with_its_own_function_and_refusals_name_their_cause() {
    let (bench, other) = (Bench::new(Profile::Cx8), Bench::new(Profile::Cx7));
    let refusal = |bench: &Bench, offset| {
        let memory = bench.memory(offset, PAGE, &[]);
        let outcome = bench.card.register(memory, direct(remote()));
        outcome.unwrap_err().to_string()
    };
    assert!(refusal(&bench, 0).contains("Card::pair"));
    assert!(refusal(&other, 0).contains("no Data-Direct"));
    assert!(refusal(&Bench::new(Profile::Cx3), 0).contains("no Data-Direct"));

    let (domain, neighbour) = (
        bench.card.domain(),
        Model::builder(Profile::Cx8).index(1).build(),
    );
    let both = [second(domain, &neighbour), second(domain, &bench.model)];
    let text = |outcome: Result<usize>| outcome.unwrap_err().to_string();
    assert!(text(bench.card.pair(&both[..1])).contains(&both[1].id()));
    assert!(text(other.card.pair(&both)).contains("another DMA domain"));
    assert!(text(other.card.pair(&[])).contains("no Data-Direct"));
    assert_eq!(bench.card.pair(&both).unwrap(), 1);
    assert!(text(bench.card.pair(&both)).contains("already paired"));
    assert!(refusal(&bench, 64).contains("multiple of its page size"));
    let not_one = DirectFunction::open(domain.attach_model(&neighbour).unwrap());
    assert!(not_one.unwrap_err().to_string().contains("15b3:1023"));
    bench.finish();
}

fn peer_memory(peer: &Peer, range: Range<usize>) -> Result<Memory> {
    // SAFETY: the BAR is plain memory of an idle model, and the tests' ranges are apart.
    unsafe { peer.memory(MEMORY_BAR, range) }
}

#[test]
fn packets_are_received_into_and_sent_from_peer_memory() {
    for (profile, data_direct) in [
        (Profile::Cx3, false),
        (Profile::Cx4, false),
        (Profile::Cx8, false),
        (Profile::Cx8, true),
    ] {
        let (model, domain, config) = (model(profile), Domain::default(), config(64));
        let owner = Model::builder(Profile::Tavor).index(1).build();
        let peer = Peer::open(domain.attach_model(&owner).unwrap()).unwrap();
        let card = Card::open(
            domain.attach_model(&model).unwrap(),
            &CardOptions::default(),
        );
        let (card, mut shape) = (card.unwrap(), PoolConfig::for_ports(&config, 1));
        if data_direct {
            card.pair(&[second(&domain, &model)]).unwrap();
        }
        shape.data_direct = data_direct;
        let buffers = peer_memory(&peer, PAGE..PAGE + shape.bytes()).unwrap();
        let pool = Pool::in_memory(buffers, &shape).unwrap();
        let mut port = card.port(0).unwrap();
        let Queues { rx, tx } = port.start(&config, &pool).unwrap();
        let mut rig = Rig {
            rx,
            tx,
            port,
            card,
            pool,
            domain,
            model,
        };

        let (inward, outward) = ([frame(1, 300)], [frame(2, 200)]);
        rig.inject(&inward);
        assert_eq!(rig.forward(&mut Burst::new(1).unwrap()), inward);
        let mut bar = vec![0; shape.bytes()];
        owner.bar_read(MEMORY_BAR, PAGE as u64, &mut bar);
        assert!(bar.windows(300).any(|bytes| bytes == inward[0]));

        // SAFETY: this model has no driver, so the bytes are no table and start nothing.
        unsafe { owner.bar_write(MEMORY_BAR, 8, &outward[0]) };
        let mut plain = RegionConfig::default();
        plain.data_direct = data_direct;
        let region = rig
            .card
            .register(peer_memory(&peer, 0..PAGE).unwrap(), plain);
        // The memory keeps the device open.
        drop(peer);
        let frames = std::slice::from_ref(&(8..208));
        assert_eq!(rig.tx[0].send_from(&region.unwrap(), frames), Ok(1));
        assert_eq!(rig.sent(), outward);
        let expected = if data_direct { (500, 300) } else { (0, 0) };
        assert_eq!(carried(&rig.model), expected, "{profile}");
        rig.assert_forwards();
        rig.finish();
    }
}

#[test]
fn what_is_no_range_of_a_bar_is_refused_and_so_is_a_pool_too_large_for_it() {
    let device = Domain::default().attach_model(&model(Profile::Tavor));
    let peer = Peer::open(device.unwrap()).unwrap();
    let size = peer.bar_size(MEMORY_BAR) as usize;
    for range in [size - 1..size + 1, 7..7, 0..usize::MAX] {
        let error = peer_memory(&peer, range).unwrap_err().to_string();
        assert!(error.contains("GPU driver"), "{error}");
    }
    let memory = peer_memory(&peer, size - 100..size).unwrap();
    let refused = Pool::in_memory(memory, &PoolConfig::default()).unwrap_err();
    assert!(refused.to_string().contains("100"), "{refused}");
    assert_eq!(refused.into_inner().len(), 100);
}
