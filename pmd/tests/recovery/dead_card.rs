//! A card whose firmware has died, or that has left the bus, is detected and can be opened again.

use mlx_pmd::model::{Fault, Model, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

use crate::{receive_and_hold, send_held};

const FATAL_FAULTS: [Fault; 2] = [Fault::DeadFirmware, Fault::AllOnes];

fn open(domain: &Domain, model: &Model) -> Result<Card> {
    Card::open(domain.attach_model(model)?, &CardOptions::default())
}

#[track_caller]
fn assert_dead(card: &Card) {
    let outcome = card.poll();
    assert!(matches!(outcome, Err(Error::Dead { .. })), "{outcome:?}");
}

/// Opens the card after `fault`. One that has left the bus must fail to open until it is back.
fn reopen(domain: &Domain, model: &Model, fault: Fault) -> Card {
    if fault == Fault::AllOnes {
        open(domain, model).unwrap_err();
        model.clear_faults();
    }
    open(domain, model).unwrap()
}

#[test]
fn a_dead_card_opens_again_with_the_same_domain_pool_and_packets() {
    for (profile, fault) in ETHERNET
        .into_iter()
        .flat_map(|it| FATAL_FAULTS.map(|to| (it, to)))
    {
        let mut rig = Rig::new(profile, &config(16));
        let (held, mut unsent) = (
            receive_and_hold(&mut rig),
            rig.burst_of(&numbered_frames(4, 64)),
        );
        let memory = Memory::new(&rig.domain, 4096).unwrap();
        let region = rig.card.register(memory, Access::LOCAL_WRITE).unwrap();
        rig.inject(&numbered_frames(5, 64));
        assert_eq!(rig.tx[0].send(&mut unsent), Ok(4));
        rig.model.fault(fault);

        rig.port.stats().unwrap_err();
        assert_dead(&rig.card);
        assert_eq!(rig.rx[0].receive(&mut Burst::new(2).unwrap()), Ok(2));
        let Rig {
            pool,
            domain,
            model,
            ..
        } = rig;
        let mut rest: Vec<Box<dyn Send>> = vec![
            Box::new(rig.card),
            Box::new(rig.port),
            Box::new(rig.rx),
            Box::new(rig.tx),
            Box::new(region),
        ];
        // The order varies with the profile, so that each value is dropped last on some card.
        rest.rotate_left(profile as usize % 5);
        for part in rest {
            let error = open(&domain, &model).unwrap_err().to_string();
            assert!(error.contains("queue, region and clock"), "{error}");
            drop(part);
        }
        assert_eq!(pool.available(), pool.capacity() - held.len(), "{profile}");
        model.assert_clean();
        model.take_sent();

        let card = reopen(&domain, &model, fault);
        let mut port = card.port(0).unwrap();
        let Queues { rx, tx, .. } = port.start(&config(16), &pool).unwrap();
        let mut rig = Rig {
            rx,
            tx,
            port,
            card,
            pool,
            domain,
            model,
        };
        rig.assert_forwards();
        send_held(&mut rig, held);
        rig.finish();
    }
}

#[test]
fn a_dead_card_of_any_family_leaves_regions_readable_and_registers_again_after_a_reset() {
    for (profile, fault) in Profile::ALL
        .into_iter()
        .flat_map(|it| FATAL_FAULTS.map(|to| (it, to)))
    {
        let (domain, model) = (unpacked_domain(), model(profile));
        let card = open(&domain, &model).unwrap();
        let [mut memory, spare] = [(); 2].map(|()| Memory::new(&domain, 8192).unwrap());
        memory.fill(7);
        // UMR needs no firmware command, so it would not notice the fault.
        let mut config = RegionConfig::from(Access::LOCAL_WRITE);
        let methods = card.registration_methods().iter();
        config.method = methods.copied().find(|&it| it != Method::Umr);
        let region = card.register(memory, config.clone()).unwrap();
        model.fault(fault);

        let region = region.deregister().unwrap_err().into_inner();
        let spare = card.register(spare, config).unwrap_err().into_inner();
        assert_dead(&card);
        assert_eq!(region.bytes().unwrap(), [7; 8192]);
        drop(region);
        card.close().unwrap_err();
        model.assert_clean();

        let card = reopen(&domain, &model, fault);
        let region = card.register(spare, Access::LOCAL_WRITE).unwrap();
        region.deregister().unwrap();
        card.close().unwrap();
        model.assert_clean();
    }
}

#[test]
fn a_bond_counts_on_without_its_second_function_and_is_made_again_after_either_died() {
    for (dead, fault) in [0, 1]
        .into_iter()
        .flat_map(|it| FATAL_FAULTS.map(|to| (it, to)))
    {
        let (domain, first) = (unpacked_domain(), model(Profile::Cx6dx));
        let second = Model::builder(Profile::Cx6dx).second_function_of(&first);
        let models = [first, second.build()];
        let mut cards = Vec::from(models.each_ref().map(|it| open(&domain, it).unwrap()));
        let pool = Pool::new(&domain, &PoolConfig::for_ports(&config(16), 1)).unwrap();
        let start = |cards: &[Card]| {
            let mut bond = Bond::new(&cards[0], &cards[1]).unwrap();
            let queues = bond.start(&config(16), &pool).unwrap();
            (bond, queues)
        };
        let arrives = |queues: &mut Queues, wire: usize| {
            models[wire].inject(&frame(wire, 64));
            models[0].settle();
            assert_eq!(queues.rx[0].receive(&mut Burst::new(2).unwrap()), Ok(1));
        };

        let (bond, mut queues) = start(&cards);
        arrives(&mut queues, 1);
        bond.stats().unwrap();
        models[dead].fault(fault);
        if dead == 1 {
            arrives(&mut queues, 0);
            assert_eq!(bond.stats().unwrap().rx_packets, 2);
            let ledger = bond.account().unwrap().receive;
            assert_eq!([ledger.offered, ledger.extra, ledger.delivered], [2, 0, 2]);
            assert_eq!(bond.link().unwrap().speed_mbps, Some(100_000));
        } else {
            bond.stats().unwrap_err();
        }
        assert_dead(&cards[dead]);

        drop((bond, queues));
        cards.remove(dead).close().unwrap_err();
        cards.insert(dead, reopen(&domain, &models[dead], fault));
        let (bond, mut queues) = start(&cards);
        (0..2).for_each(|wire| arrives(&mut queues, wire));
        drop((bond, queues));
        cards.into_iter().for_each(|card| card.close().unwrap());
        assert_eq!(pool.available(), pool.capacity());
        models.iter().for_each(Model::assert_clean);
    }
}
