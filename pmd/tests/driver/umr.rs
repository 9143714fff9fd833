//! Registration by UMR takes no firmware command once mkeys are cached, changes regions in place,
//! and is safe when a UMR WQE fails.

use mlx_pmd::model::{Fault, Model, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

use crate::registration_rig::{PAGE, RegistrationRig, remote_access};

const DESTROY_MKEY: u16 = 0x202;
const DESTROY_QP: u16 = 0x501;
/// A UMR WQE is posted to a send queue, so it fails like any other.
const UMR_ERROR: Fault = SEND_ERROR;

/// How many of the card's mkeys are in the free state, as those in the driver's cache are.
fn free_keys(rig: &RegistrationRig) -> usize {
    rig.model.keys().iter().filter(|key| key.free).count()
}

#[test]
fn with_a_warm_mkey_cache_registering_and_deregistering_take_no_command() {
    for profile in Profile::MLX5.into_iter().filter(|&p| p != Profile::Cx4) {
        let rig = RegistrationRig::new(profile);
        assert_eq!(rig.method, Method::Umr);
        for pages in [1, 8, 9, 512, 513, 8193, 1 << 16, 1 << 18] {
            let memory = rig.register_pages(pages).deregister().unwrap();
            let requests = rig.model.counters().umr_requests;
            let (commands, chunks) = rig.count_commands(|| {
                let region = rig.register(memory, remote_access(), Some(PAGE)).unwrap();
                let (chunks, last) = (region.info().chunks, region.len() - 1);
                let address = region.address() + last as u64;
                (rig.model.peer_write(region.rkey(), address, &[7])).unwrap();
                assert_eq!(region.deregister().unwrap()[last], 7);
                chunks
            });
            assert_eq!((commands, chunks), (0, pages.div_ceil(512)), "{rig}");
            let requests = rig.model.counters().umr_requests - requests;
            assert_eq!(requests as usize, chunks + 1);
        }
        rig.finish();
    }
}

#[test]
fn connectx_4_falls_back_to_the_command_where_its_offsets_end() {
    let rig = RegistrationRig::new(Profile::Cx4);
    let mut config = RegionConfig::from(remote_access());
    config.page_size = Some(PAGE);
    for (pages, method) in [(65_535, Method::Umr), (65_536, Method::Command)] {
        let memory = rig.memory(0, pages * PAGE, &[]);
        let region = rig.card.register(memory, config.clone()).unwrap();
        assert_eq!(region.info().method, method);
    }
    let refused = rig.register(rig.memory(0, 1 << 28, &[]), remote_access(), Some(PAGE));
    assert!(
        refused
            .unwrap_err()
            .to_string()
            .contains("fewer than 65536")
    );
    rig.finish();
}

#[test]
fn the_mkey_cache_is_bounded_in_keys_and_in_bytes() {
    let rig = RegistrationRig::open(model(Profile::Cx5), &options(&[("idle_table_mib", "1")]));
    let register = |count, pages| Vec::from_iter((0..count).map(|_| rig.register_pages(pages)));
    drop(register(100, 1));
    assert_eq!(free_keys(&rig), 64);
    // Each of these has a table of 256 KiB.
    drop(register(6, 1 << 15));
    assert_eq!(free_keys(&rig), 4);
    drop(register(1, 1 << 18));
    assert_eq!(rig.count_commands(|| drop(register(4, 20_000))).0, 0);
    rig.finish();
}

#[test]
fn rights_and_pages_change_in_place_by_umr_and_by_a_new_key_elsewhere() {
    for rig in RegistrationRig::all() {
        let (model, in_place) = (&rig.model, rig.method == Method::Umr);
        let mut region = rig.register_pages(600);
        let (first, address) = (region.rkey(), region.address());
        let (commands, ()) = rig.count_commands(|| region.set_access(Access::REMOTE_READ).unwrap());
        assert_eq!(
            (commands == 0, region.rkey() == first),
            (in_place, in_place)
        );
        assert_eq!(region.info().access, Access::REMOTE_READ);
        model.peer_read(region.rkey(), address, &mut [0]).unwrap();
        for key in [first, region.rkey()] {
            assert!(model.peer_write(key, address, &[1]).is_err(), "{rig}");
        }

        let mut config = RegionConfig::from(remote_access());
        config.method = Some(rig.method);
        for (pages, fits) in [(1000, true), (3, true), (1025, false)] {
            let (before, address) = (region.rkey(), region.address());
            let memory = rig.memory(9, pages * PAGE, &[PAGE]);
            let (commands, old) = rig.count_commands(|| region.set_memory(memory, config.clone()));
            let kept = in_place && fits;
            assert_eq!((commands == 0, region.rkey() == before), (kept, kept));
            assert_eq!(old.as_ref().unwrap().as_ptr().addr() as u64, address);
            assert!(model.peer_read(before, address, &mut [0]).is_err());
            rig.assert_translates(&mut region);
        }
        let refused = region.set_memory(rig.memory(0, 0, &[]), config);
        assert!(refused.unwrap_err().to_string().contains("empty"));
        rig.assert_translates(&mut region);
        drop(region);
        rig.finish();
    }
}

#[test]
fn a_failed_or_hung_umr_destroys_its_key_and_the_next_one_works() {
    for (fault, cause) in [(UMR_ERROR, "failed"), (Fault::HangUmr, "did not finish")] {
        let rig = RegistrationRig::new(Profile::Cx7);
        let memory = rig.register_pages(20_000).deregister().unwrap();
        rig.model.fault(fault);
        let refused = rig
            .register(memory, remote_access(), Some(PAGE))
            .unwrap_err();
        let text = refused.to_string();
        assert!(text.contains(&format!("a UMR request {cause}")), "{text}");
        assert_eq!(rig.model.keys(), []);
        rig.model.clear_faults();
        rig.assert_translates(&mut rig.register_pages(600));
        rig.finish();
    }
}

#[test]
fn memory_is_returned_only_once_the_card_confirms_one_way_or_another() {
    let rig = RegistrationRig::new(Profile::Cx7);
    let region = rig.register_pages(3);
    let (key, address) = (region.rkey(), region.address());
    rig.model.fault(UMR_ERROR);
    // The first key to be destroyed is that of the staging pages.
    rig.model.fault(fail_command(Some(DESTROY_MKEY), 1));
    let mut region = region.deregister().unwrap_err().into_inner();
    rig.assert_translates(&mut region);

    rig.model.fault(Fault::HangUmr);
    let _memory = region.deregister().unwrap();
    assert!(rig.model.peer_write(key, address, &[1]).is_err());
    assert_eq!(free_keys(&rig), 0);
    rig.finish();
}

#[test]
fn a_region_whose_change_failed_stays_safe_and_can_be_mended() {
    let rig = RegistrationRig::new(Profile::Cx5);
    let memory = rig.memory(0, PAGE, &[]);
    let mut region = rig.register(memory, Access::LOCAL_WRITE, None).unwrap();
    rig.model.fault(UMR_ERROR);
    assert!(region.set_access(remote_access()).is_err() && region.bytes().is_none());
    region.set_access(remote_access()).unwrap();
    rig.assert_translates(&mut region);

    rig.model.fault(UMR_ERROR);
    rig.model.fault(fail_command(Some(0x200), 0));
    let refused = region.set_memory(rig.memory(0, 5, &[]), remote_access());
    assert_eq!(
        (refused.unwrap_err().into_inner().len(), region.len()),
        (5, PAGE)
    );
    region.set_access(remote_access()).unwrap();
    rig.assert_translates(&mut region);
    drop(region);
    rig.finish();
}

#[test]
fn a_revoked_key_does_not_match_the_next_one_made_by_command() {
    let rig = RegistrationRig::open(model(Profile::Cx7), &options(&[("idle_table_mib", "0")]));
    drop(rig.register_pages(1));
    let region = rig.register_pages(1);
    let (stale, address) = (region.rkey(), region.address());
    let mut config = RegionConfig::from(remote_access());
    config.method = Some(Method::Command);
    let next = rig.card.register(region.deregister().unwrap(), config);
    assert_eq!(next.as_ref().unwrap().rkey() >> 8, stale >> 8);
    assert!(rig.model.peer_write(stale, address, &[1]).is_err());
    drop(next);
    rig.finish();
}

#[test]
fn no_key_is_reused_while_a_hung_umr_wqe_may_still_run() {
    let rig = RegistrationRig::new(Profile::Cx7);
    let mut region = rig.register_pages(1);
    rig.model.fault(Fault::HangUmr);
    rig.model.fault(fail_command(Some(DESTROY_QP), 0));
    assert!(region.set_access(Access::REMOTE_READ).is_err());
    rig.model.clear_faults();
    rig.model.fault(fail_command(Some(DESTROY_QP), 0));
    drop(region.deregister().unwrap());
    assert_eq!(free_keys(&rig), 0);
    rig.assert_translates(&mut rig.register_pages(1));
    rig.finish();
}

#[test]
fn the_cards_own_limits_on_the_page_size_hold() {
    let card = Model::builder(Profile::Cx8)
        .capability("log_min_mkey_entity_size", 13)
        .capability("max_mkey_log_entity_size_mtt", 16);
    let rig = RegistrationRig::open(card.build(), &options(&[]));
    for (len, size) in [(1, 1 << 13), (1 << 20, 1 << 16)] {
        let mut region = (rig.register(rig.memory(0, len, &[]), remote_access(), None)).unwrap();
        assert_eq!(region.info().page_size, size);
        rig.assert_translates(&mut region);
    }
    for size in [PAGE, 1 << 17] {
        let refused = rig.register(rig.memory(0, 1 << 20, &[]), remote_access(), Some(size));
        let text = refused.unwrap_err().to_string();
        assert!(text.contains("pages of 8192 to 65536 bytes"), "{text}");
    }
    rig.finish();
}
