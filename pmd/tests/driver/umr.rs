//! UMR, the pool of free keys and re-registration.

use mlx_pmd::model::{Fault, KeyInfo, Model, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

use crate::registrar::{Bench, PAGE, remote};

const DESTROY_MKEY: u16 = 0x202;
const DESTROY_QP: u16 = 0x501;
const UMR_ERROR: Fault = SEND_ERROR;

impl Bench {
    pub fn key(&self, key: u32) -> KeyInfo {
        let found = self.model.keys().into_iter().find(|info| info.key == key);
        found.unwrap_or_else(|| panic!("{self}: no key {key:#x}"))
    }

    fn free_keys(&self) -> usize {
        self.model.keys().iter().filter(|key| key.free).count()
    }
}

#[test]
fn with_a_warm_pool_registering_and_deregistering_take_no_command() {
    for profile in Profile::MLX5.into_iter().filter(|&p| p != Profile::Cx4) {
        let bench = Bench::new(profile);
        assert_eq!(bench.method, Method::Umr);
        for pages in [1, 8, 9, 512, 513, 8193, 1 << 16, 1 << 18] {
            let memory = bench.pages(pages).deregister().unwrap();
            let requests = bench.model.counters().umr_requests;
            let (commands, chunks) = bench.commands(|| {
                let region = bench.register(memory, remote(), Some(PAGE)).unwrap();
                let (chunks, last) = (region.info().chunks, region.len() - 1);
                let address = region.address() + last as u64;
                (bench.model.peer_write(region.rkey(), address, &[7])).unwrap();
                assert_eq!(region.deregister().unwrap()[last], 7);
                chunks
            });
            assert_eq!((commands, chunks), (0, pages.div_ceil(512)), "{bench}");
            let requests = bench.model.counters().umr_requests - requests;
            assert_eq!(requests as usize, chunks + 1);
        }
        bench.finish();
    }
}

#[test]
fn connectx_4_falls_back_to_the_command_where_its_offsets_end() {
    let bench = Bench::new(Profile::Cx4);
    let mut config = RegionConfig::from(remote());
    config.page_size = Some(PAGE);
    for (pages, method) in [(65_535, Method::Umr), (65_536, Method::Command)] {
        let memory = bench.memory(0, pages * PAGE, &[]);
        let region = bench.card.register(memory, config.clone()).unwrap();
        assert_eq!(region.info().method, method);
    }
    let refused = bench.register(bench.memory(0, 1 << 28, &[]), remote(), Some(PAGE));
    assert!(
        refused
            .unwrap_err()
            .to_string()
            .contains("fewer than 65536")
    );
    bench.finish();
}

#[test]
fn the_pool_is_bounded_in_keys_and_in_bytes() {
    let bench = Bench::open(model(Profile::Cx5), &options(&[("idle_table_mib", "1")]));
    let register = |count, pages| Vec::from_iter((0..count).map(|_| bench.pages(pages)));
    drop(register(100, 1));
    assert_eq!(bench.free_keys(), 64);
    // Each of these has a table of 256 KiB.
    drop(register(6, 1 << 15));
    assert_eq!(bench.free_keys(), 4);
    drop(register(1, 1 << 18));
    assert_eq!(bench.commands(|| drop(register(4, 20_000))).0, 0);
    bench.finish();
}

#[test]
fn rights_and_pages_change_in_place_by_umr_and_by_a_new_key_elsewhere() {
    for bench in Bench::all() {
        let (model, in_place) = (&bench.model, bench.method == Method::Umr);
        let mut region = bench.pages(600);
        let (first, address) = (region.rkey(), region.address());
        let (commands, ()) = bench.commands(|| region.set_access(Access::REMOTE_READ).unwrap());
        assert_eq!(
            (commands == 0, region.rkey() == first),
            (in_place, in_place)
        );
        assert_eq!(region.info().access, Access::REMOTE_READ);
        model.peer_read(region.rkey(), address, &mut [0]).unwrap();
        for key in [first, region.rkey()] {
            assert!(model.peer_write(key, address, &[1]).is_err(), "{bench}");
        }

        let mut config = RegionConfig::from(remote());
        config.method = Some(bench.method);
        for (pages, fits) in [(1000, true), (3, true), (1025, false)] {
            let (before, address) = (region.rkey(), region.address());
            let memory = bench.memory(9, pages * PAGE, &[PAGE]);
            let (commands, old) = bench.commands(|| region.set_memory(memory, config.clone()));
            let kept = in_place && fits;
            assert_eq!((commands == 0, region.rkey() == before), (kept, kept));
            assert_eq!(old.as_ref().unwrap().as_ptr().addr() as u64, address);
            assert!(model.peer_read(before, address, &mut [0]).is_err());
            bench.assert_translates(&mut region);
        }
        let refused = region.set_memory(bench.memory(0, 0, &[]), config);
        assert!(refused.unwrap_err().to_string().contains("empty"));
        bench.assert_translates(&mut region);
        drop(region);
        bench.finish();
    }
}

#[test]
fn a_failed_or_hung_fill_destroys_its_key_and_the_next_one_works() {
    for (fault, cause) in [(UMR_ERROR, "failed"), (Fault::HangUmr, "did not finish")] {
        let bench = Bench::new(Profile::Cx7);
        let memory = bench.pages(20_000).deregister().unwrap();
        bench.model.fault(fault);
        let refused = bench.register(memory, remote(), Some(PAGE)).unwrap_err();
        let text = refused.to_string();
        assert!(text.contains(&format!("a UMR request {cause}")), "{text}");
        assert_eq!(bench.model.keys(), []);
        bench.model.clear_faults();
        bench.assert_translates(&mut bench.pages(600));
        bench.finish();
    }
}

#[test]
fn memory_is_returned_only_once_the_card_confirms_one_way_or_another() {
    let bench = Bench::new(Profile::Cx7);
    let region = bench.pages(3);
    let (key, address) = (region.rkey(), region.address());
    bench.model.fault(UMR_ERROR);
    // The first key to be destroyed is that of the staging pages.
    bench.model.fault(fail_command(Some(DESTROY_MKEY), 1));
    let mut region = region.deregister().unwrap_err().into_inner();
    bench.assert_translates(&mut region);

    bench.model.fault(Fault::HangUmr);
    let _memory = region.deregister().unwrap();
    assert!(bench.model.peer_write(key, address, &[1]).is_err());
    assert_eq!(bench.free_keys(), 0);
    bench.finish();
}

#[test]
fn a_region_whose_change_failed_stays_safe_and_can_be_mended() {
    let bench = Bench::new(Profile::Cx5);
    let memory = bench.memory(0, PAGE, &[]);
    let mut region = bench.register(memory, Access::LOCAL_WRITE, None).unwrap();
    bench.model.fault(UMR_ERROR);
    assert!(region.set_access(remote()).is_err() && region.bytes().is_none());
    region.set_access(remote()).unwrap();
    bench.assert_translates(&mut region);

    bench.model.fault(UMR_ERROR);
    bench.model.fault(fail_command(Some(0x200), 0));
    let refused = region.set_memory(bench.memory(0, 5, &[]), remote());
    assert_eq!(
        (refused.unwrap_err().into_inner().len(), region.len()),
        (5, PAGE)
    );
    region.set_access(remote()).unwrap();
    bench.assert_translates(&mut region);
    drop(region);
    bench.finish();
}

#[test]
fn a_revoked_key_does_not_match_the_next_one_made_by_command() {
    let bench = Bench::open(model(Profile::Cx7), &options(&[("idle_table_mib", "0")]));
    drop(bench.pages(1));
    let region = bench.pages(1);
    let (stale, address) = (region.rkey(), region.address());
    let mut config = RegionConfig::from(remote());
    config.method = Some(Method::Command);
    let next = bench.card.register(region.deregister().unwrap(), config);
    assert_eq!(next.as_ref().unwrap().rkey() >> 8, stale >> 8);
    assert!(bench.model.peer_write(stale, address, &[1]).is_err());
    drop(next);
    bench.finish();
}

#[test]
fn no_key_is_reused_while_a_hung_request_may_still_run() {
    let bench = Bench::new(Profile::Cx7);
    let mut region = bench.pages(1);
    bench.model.fault(Fault::HangUmr);
    bench.model.fault(fail_command(Some(DESTROY_QP), 0));
    assert!(region.set_access(Access::REMOTE_READ).is_err());
    bench.model.clear_faults();
    bench.model.fault(fail_command(Some(DESTROY_QP), 0));
    drop(region.deregister().unwrap());
    assert_eq!(bench.free_keys(), 0);
    bench.assert_translates(&mut bench.pages(1));
    bench.finish();
}

#[test]
fn the_cards_own_limits_on_the_page_size_hold() {
    let card = Model::builder(Profile::Cx8)
        .capability("log_min_mkey_entity_size", 13)
        .capability("max_mkey_log_entity_size_mtt", 16);
    let bench = Bench::open(card.build(), &options(&[]));
    for (len, size) in [(1, 1 << 13), (1 << 20, 1 << 16)] {
        let mut region = (bench.register(bench.memory(0, len, &[]), remote(), None)).unwrap();
        assert_eq!(region.info().page_size, size);
        bench.assert_translates(&mut region);
    }
    for size in [PAGE, 1 << 17] {
        let refused = bench.register(bench.memory(0, 1 << 20, &[]), remote(), Some(size));
        let text = refused.unwrap_err().to_string();
        assert!(text.contains("pages of 8192 to 65536 bytes"), "{text}");
    }
    bench.finish();
}
