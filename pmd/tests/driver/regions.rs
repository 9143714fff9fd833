//! Registered memory is translated correctly, and failures lose none of it. The model reads and
//! writes through each key as a peer would.

use mlx_pmd::model::{Fault, Model, Profile};
use mlx_pmd::*;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::registration_rig::{PAGE, RegistrationRig, remote_access};

const SW2HW_MPT: u16 = 0xd;
const HW2SW_MPT: u16 = 0xf;

#[test]
fn every_byte_reaches_its_place_for_any_start_length_page_size_and_scatter() {
    let shape = (
        0..3usize,
        0..5 * PAGE,
        prop::collection::vec(1..40usize, 0..4),
        any::<bool>(),
    );
    let strategy = prop::collection::vec((shape, prop_oneof![1..3 * PAGE, 1..200 * PAGE]), 1..4);
    for rig in RegistrationRig::all() {
        let config = ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 40,
            failure_persistence: None,
            ..ProptestConfig::default()
        };
        let outcome = TestRunner::new(config).run(&strategy, |regions| {
            // Several regions exist at once, so that later ones start anywhere in the MTT.
            let register = |((scale, offset, pieces, page_size_given), len): (
                (usize, usize, Vec<usize>, bool),
                usize,
            )| {
                let page = PAGE << (2 * scale);
                let pieces: Vec<_> = pieces.iter().map(|count| count * page).collect();
                // The memory ends on a page boundary, so that scattered pieces keep their
                // alignment.
                let end = if page_size_given && !pieces.is_empty() {
                    (offset + len).next_multiple_of(page)
                } else {
                    offset + len
                };
                let memory = rig.memory(offset, end - offset, &pieces);
                rig.register(memory, remote_access(), page_size_given.then_some(page))
                    .unwrap()
            };
            let mut regions: Vec<_> = regions.into_iter().map(register).collect();
            regions
                .iter_mut()
                .for_each(|region| rig.assert_translates(region));
            Ok(())
        });
        outcome.unwrap();
        rig.finish();
    }
}

#[test]
fn page_counts_around_every_chunk_size_translate() {
    for rig in RegistrationRig::all() {
        for pages in [1, 509, 510, 511, 512, 513, 1023, 1024, 1025] {
            let memory = rig.memory(100, pages * PAGE - 200, &[PAGE, 7 * PAGE]);
            let mut region = rig.register(memory, remote_access(), None).unwrap();
            assert_eq!(
                (region.info().pages, region.info().page_size),
                (pages, PAGE)
            );
            rig.assert_translates(&mut region);
        }
        rig.finish();
    }
}

#[test]
fn regions_that_start_in_the_middle_of_a_table_page_translate_and_spare_their_neighbours() {
    for rig in RegistrationRig::older() {
        let mut regions = [1, 9, 3, 200, 255, 8, 31].map(|pages| rig.register_pages(pages));
        let keys = rig.model.keys();
        let in_mid_page = keys
            .iter()
            .filter(|key| key.table_offset % PAGE as u64 != 0);
        assert!(in_mid_page.count() >= 4, "{rig}");
        regions
            .iter_mut()
            .for_each(|region| rig.assert_translates(region));
        drop(regions);
        rig.finish();
    }
}

#[test]
fn the_largest_page_that_fits_is_chosen_and_one_that_does_not_is_refused() {
    let rig = RegistrationRig::new(Profile::Arbel);
    for (len, pieces, page_size, pages) in [
        (64 << 20, &[][..], 64 << 20, 1),
        (8 << 20, &[2 << 20], 2 << 20, 4),
        (1 << 19, &[1 << 16, 3 << 16], 1 << 16, 8),
        (100, &[], PAGE, 1),
    ] {
        let region = rig
            .register(rig.memory(0, len, pieces), remote_access(), None)
            .unwrap();
        assert_eq!(
            (region.info().page_size, region.info().pages),
            (page_size, pages)
        );
        assert_eq!(rig.model.keys()[0].page_size, page_size as u64);
    }
    for (size, cause) in [
        (2 * PAGE, "the largest that can have 4096"),
        (5000, "power of two"),
        (2048, "from 4096"),
    ] {
        let refused = rig.register(
            rig.memory(0, 4 * PAGE, &[PAGE]),
            remote_access(),
            Some(size),
        );
        let error = refused.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    rig.finish();
}

#[test]
fn a_direct_registration_is_one_command_and_write_mtt_adds_one_for_each_510_pages() {
    for rig in RegistrationRig::older() {
        for pages in [1, 510, 511, 1021, 10 << 18] {
            let memory = rig.register_pages(pages).deregister().unwrap();
            let (commands, region) =
                rig.count_commands(|| rig.register(memory, remote_access(), Some(PAGE)).unwrap());
            let (expected, chunks) = match (rig.method, rig.model.profile()) {
                (Method::Command, _) => (1 + pages.div_ceil(510), pages.div_ceil(510)),
                (_, Profile::Tavor) => (1, 1),
                _ => (1, pages.div_ceil(512)),
            };
            assert_eq!(
                (commands as usize, region.info().chunks),
                (expected, chunks),
                "{rig}"
            );
        }
        rig.finish();
    }
}

#[test]
fn each_card_offers_its_own_methods_and_refuses_others() {
    use Method::{Command, Direct};
    for (profile, hidden, methods) in [
        (Profile::Cx3, false, &[Direct][..]),
        (Profile::Arbel, false, &[Direct, Command]),
        (Profile::Tavor, false, &[Direct, Command]),
        (Profile::Tavor, true, &[Command]),
    ] {
        let mut rig = RegistrationRig::open(
            Model::builder(profile).hidden_ddr(hidden).build(),
            &CardOptions::default(),
        );
        assert_eq!(rig.card.registration_methods(), methods);
        let region = rig
            .card
            .register(rig.memory(0, 1, &[]), remote_access())
            .unwrap();
        assert_eq!(region.info().method, methods[0]);
        for method in [Direct, Command]
            .into_iter()
            .filter(|method| !methods.contains(method))
        {
            rig.method = method;
            let refused = rig
                .register(rig.memory(0, 1, &[]), remote_access(), None)
                .unwrap_err();
            assert!(
                refused
                    .to_string()
                    .contains(&format!("only by {}", methods[0]))
            );
        }
    }
}

#[test]
fn a_byte_too_far_a_stale_key_or_a_missing_right_touches_nothing() {
    for rig in RegistrationRig::all() {
        let (model, len) = (&rig.model, 2 * PAGE + 10);
        let region = rig
            .register(rig.memory(100, len, &[]), remote_access(), None)
            .unwrap();
        let (stale, start) = (region.rkey(), region.address());
        assert!(model.peer_write(stale, start, &vec![1; len + 1]).is_err());
        assert!(model.peer_write(stale, start - 1, &[1; 2]).is_err());
        assert!(
            model
                .peer_read(stale, start + len as u64, &mut [0])
                .is_err()
        );
        model
            .peer_read(stale, start + len as u64 - 1, &mut [0])
            .unwrap();

        let mut memory = region.deregister().unwrap();
        assert!(model.peer_write(stale, start, &[1]).is_err());
        for (access, reads, writes) in [
            (Access::LOCAL_WRITE, false, false),
            (Access::REMOTE_READ, true, false),
            (Access::REMOTE_WRITE, false, true),
        ] {
            let region = rig.register(memory, access, None).unwrap();
            assert!(
                model.peer_write(stale, start, &[1]).is_err()
                    && model.peer_read(stale, start, &mut [0]).is_err()
            );
            assert_eq!(
                model.peer_read(region.rkey(), start, &mut [0]).is_ok(),
                reads,
                "{rig}"
            );
            assert_eq!(
                model
                    .peer_write(region.rkey(), start, &[u8::from(!writes)])
                    .is_ok(),
                writes
            );
            memory = region.deregister().unwrap();
        }
        assert!(memory.iter().all(|&byte| byte == 0), "{rig}");
        rig.finish();
    }
}

#[test]
fn slices_are_given_out_only_where_no_peer_could_race_them() {
    let rig = RegistrationRig::new(Profile::Cx3);
    for (access, shared, exclusive) in [
        (Access::LOCAL_WRITE, true, true),
        (Access::REMOTE_READ, true, false),
        (Access::REMOTE_WRITE, false, false),
    ] {
        let mut region = rig.register(rig.memory(0, 8, &[]), access, None).unwrap();
        assert_eq!(
            (region.bytes().is_some(), region.bytes_mut().is_some()),
            (shared, exclusive)
        );
    }
}

#[test]
fn an_applications_own_bytes_are_registered_and_come_back_without_a_copy() {
    let rig = RegistrationRig::new(Profile::Tavor);
    let bytes: Box<[u8]> = vec![7; 3 * PAGE + 1].into();
    let address = bytes.as_ptr();
    let memory = Memory::adopt(rig.card.domain(), bytes).unwrap();
    let region = rig.register(memory, remote_access(), None).unwrap();
    rig.model
        .peer_write(region.rkey(), address as u64 + 3 * PAGE as u64, &[9])
        .unwrap();
    let bytes = region.deregister().unwrap().into_bytes();
    assert_eq!((bytes.as_ptr(), bytes[0], bytes[3 * PAGE]), (address, 7, 9));

    let refused = Memory::adopt(&Domain::default(), bytes).unwrap_err();
    assert!(refused.to_string().contains("attach a device"));
    let bytes = refused.into_inner();
    assert_eq!(bytes.as_ptr(), address);
    rig.finish();
}

#[test]
fn memory_of_impossible_shapes_is_refused_at_once() {
    let rig = RegistrationRig::new(Profile::Tavor);
    for (len, pieces, cause) in [
        (usize::MAX, vec![], "from 0 to"),
        (PAGE, vec![100], "multiple of"),
        (PAGE, vec![0], "multiple of"),
        (1 << 30, vec![PAGE], "at most 65535 pieces"),
    ] {
        let mut config = MemoryConfig::default();
        (config.len, config.pieces) = (len, pieces);
        let error = Memory::with_config(rig.card.domain(), &config).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn an_empty_region_or_foreign_memory_is_refused_and_returned() {
    let other = RegistrationRig::new(Profile::Tavor);
    for rig in RegistrationRig::all() {
        for (memory, len, cause) in [
            (rig.memory(0, 0, &[]), 0, "empty"),
            (other.memory(0, 5, &[]), 5, "another DMA domain"),
        ] {
            let (commands, refused) =
                rig.count_commands(|| rig.register(memory, remote_access(), None).unwrap_err());
            assert!(
                commands == 0 && refused.to_string().contains(cause),
                "{refused}"
            );
            assert_eq!(refused.into_inner().len(), len);
        }
        rig.finish();
    }
}

#[test]
fn a_full_table_refuses_returns_the_memory_and_recovers() {
    const GIB: usize = 1 << 30;
    for rig in RegistrationRig::older() {
        let mut regions = Vec::new();
        // The memory is never touched, so it costs only addresses.
        let refused = loop {
            match rig.register(rig.memory(0, GIB, &[]), remote_access(), Some(PAGE)) {
                Ok(region) => regions.push(region),
                Err(refused) => break refused,
            }
        };
        let cx3 = rig.model.profile() == Profile::Cx3;
        assert_eq!(regions.len(), if cx3 { 127 } else { 31 }, "{rig}");
        assert!(
            matches!(refused.error(), Error::Exhausted { .. }),
            "{refused}"
        );
        regions.swap_remove(7);
        regions.push(
            rig.register(refused.into_inner(), remote_access(), Some(PAGE))
                .unwrap(),
        );
        drop(regions);
        rig.finish();
    }
}

#[test]
fn a_failure_of_any_command_of_a_registration_returns_the_memory_and_leaks_nothing() {
    let mut options = CardOptions::default();
    options.set("idle_table_mib", "0").unwrap();
    for template in RegistrationRig::older() {
        let hidden = template.card.registration_methods() == [Method::Command];
        let model = Model::builder(template.model.profile())
            .hidden_ddr(hidden)
            .build();
        let rig = RegistrationRig {
            method: template.method,
            ..RegistrationRig::open(model, &options)
        };
        let (at_rest, mut memory) = (
            rig.model.counters().icm_bytes,
            rig.memory(0, 40_000 * PAGE, &[]),
        );
        let table_offset = || {
            let _region = rig.register_pages(40_000);
            rig.model
                .keys()
                .iter()
                .find(|key| key.len == 40_000 * PAGE as u64)
                .unwrap()
                .table_offset
        };
        let (first, mut failures) = (table_offset(), 0);
        memory[5] = 42;
        for skip in 0.. {
            rig.model.fault(Fault::FailCommand {
                opcode: None,
                skip,
                status: 1,
                syndrome: 0,
            });
            let outcome = rig.register(memory, remote_access(), Some(PAGE));
            rig.model.clear_faults();
            let Err(refused) = outcome else { break };
            assert!(
                matches!(refused.error(), Error::Command { .. }),
                "{refused}"
            );
            (memory, failures) = (refused.into_inner(), failures + 1);
            assert_eq!(
                (memory[5], rig.model.counters().icm_bytes),
                (42, at_rest),
                "{rig}"
            );
        }
        assert!(failures > 0 && table_offset() == first, "{rig}");
        rig.finish();
    }
}

#[test]
fn a_key_that_the_card_does_not_revoke_keeps_its_memory() {
    let rig = RegistrationRig::new(Profile::Arbel);
    let region = rig.register_pages(3);
    rig.model.fault(Fault::FailCommand {
        opcode: Some(HW2SW_MPT),
        skip: 0,
        status: 6,
        syndrome: 0,
    });
    let refused = region.deregister().unwrap_err();
    assert!(
        refused
            .to_string()
            .contains("HW2SW_MPT failed: resource busy"),
        "{refused}"
    );
    let mut region = refused.into_inner();
    rig.assert_translates(&mut region);

    let (key, address) = (region.rkey(), region.address());
    rig.model.fault(Fault::FailCommand {
        opcode: Some(HW2SW_MPT),
        skip: 0,
        status: 6,
        syndrome: 0,
    });
    drop(region);
    let mut next = rig.register_pages(3);
    rig.model.peer_write(key, address, &[1; 3 * PAGE]).unwrap();
    rig.assert_translates(&mut next);
    drop(next);
    assert!(rig.card.close().is_err());
    rig.model.assert_clean();
}

#[test]
fn memory_whose_registration_hangs_stays_mapped_until_the_card_is_reset() {
    let rig = RegistrationRig::new(Profile::Cx3);
    rig.model.fault(Fault::HangCommand {
        opcode: Some(SW2HW_MPT),
        skip: 0,
    });
    let refused = rig
        .register(rig.memory(0, PAGE, &[]), remote_access(), None)
        .unwrap_err();
    assert!(
        matches!(
            refused.error(),
            Error::Timeout {
                step: "SW2HW_MPT",
                ..
            }
        ),
        "{refused}"
    );
    drop(refused);
    rig.model.fault(Fault::CompleteHung);
    rig.model.settle();
    assert!(rig.card.close().is_err());
    rig.model.assert_clean();
}

#[test]
fn a_bounded_part_of_the_table_stays_mapped_and_the_rest_is_given_back() {
    let mut options = CardOptions::default();
    options.set("idle_table_mib", "1").unwrap();
    for profile in [Profile::Cx3, Profile::Arbel] {
        let rig = RegistrationRig::open(Model::builder(profile).build(), &options);
        let at_rest = rig.model.counters().icm_bytes;
        let grown = || rig.model.counters().icm_bytes - at_rest;
        let region = rig.register_pages(3 << 17);
        assert_eq!(grown(), 3 << 20);
        drop(region);
        assert_eq!(grown(), 1 << 20);
        rig.finish();
    }
}

#[test]
fn a_region_keeps_its_card_open() {
    let rig = RegistrationRig::new(Profile::Arbel);
    let (region, RegistrationRig { card, model, .. }) = (rig.register_pages(1), rig);
    assert!(matches!(card.close(), Err(Error::InUse { .. })));
    model
        .peer_write(region.rkey(), region.address(), &[3])
        .unwrap();
    assert_eq!(region.deregister().unwrap()[0], 3);
    model.assert_clean();
}

#[test]
fn an_infinihost_says_why_it_is_no_port() {
    for profile in [Profile::Tavor, Profile::Arbel] {
        let rig = RegistrationRig::new(profile);
        let error = rig.card.port(0).unwrap_err().to_string();
        assert!(
            error.contains("InfiniBand card without Ethernet"),
            "{error}"
        );
        assert_eq!(rig.card.poll().unwrap(), None);
        rig.model.fault(Fault::DeadFirmware);
        rig.model.settle();
        assert!(matches!(rig.card.poll(), Err(Error::Dead { .. })));
    }
}
