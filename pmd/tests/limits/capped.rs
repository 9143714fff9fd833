//! Under a resource limit on memory, calls fail with an error that names the remedy, and never
//! abort.
//!
//! Each test runs in a process of its own, which sets the limit.
#![allow(unsafe_code)]

use std::fs;

use mlx_pmd::model::Profile;
use mlx_pmd::*;
use mlx_pmd_testing::child::in_own_process;
use mlx_pmd_testing::*;

use crate::{default_with, documented};

const MIB: usize = 1 << 20;
/// Enough to open any card. ConnectX-3's steering table alone takes 128 MiB.
const ROOM_FOR_A_CARD: usize = 512 * MIB;
const REMEDY: &str = "raise `ulimit -v`";

/// Limits the address space so that it can grow by `bytes` from now on.
fn allow_growth(bytes: usize) {
    limit_growth(libc::RLIMIT_AS, "VmSize:", bytes);
}

/// Sets a resource limit to `bytes` more than the present use, which `figure` gives in
/// `/proc/self/status`.
fn limit_growth(resource: libc::__rlimit_resource_t, figure: &str, bytes: usize) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status.split_once(figure).unwrap().1.split_whitespace();
    let used = words.next().unwrap().parse::<u64>().unwrap() << 10;
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the calls write and read one `rlimit`.
    unsafe {
        assert_eq!(libc::getrlimit(resource, &mut limit), 0);
        limit.rlim_cur = used + bytes as u64;
        assert_eq!(libc::setrlimit(resource, &limit), 0);
    }
}

#[test]
fn values_past_their_limits_are_refused_alike() {
    in_own_process(|| {
        allow_growth(ROOM_FOR_A_CARD);
        documented::port_settings_past_their_limits_are_refused();
        documented::card_options_past_their_limits_are_refused();
        documented::pools_memory_and_regions_past_their_limits_are_refused();
        documented::the_lists_of_a_rule_are_refused_past_their_limits();
        documented::a_list_of_frames_is_read_only_as_far_as_the_ring_has_room();
    });
}

#[test]
fn a_cap_on_data_is_named_as_such() {
    in_own_process(|| {
        let rig = Rig::new(Profile::Cx5, &config(16));
        limit_growth(libc::RLIMIT_DATA, "VmData:", 64 * MIB);
        assert_error_says(Memory::new(&rig.domain, 128 * MIB), "raise `ulimit -d`");
        Memory::new(&rig.domain, MIB).unwrap();
    });
}

#[test]
fn a_pool_of_any_size_fits_with_its_list_or_is_refused() {
    in_own_process(|| {
        let rig = Rig::new(Profile::Cx5, &config(16));
        allow_growth(128 * MIB);
        assert_error_says(Memory::new(&rig.domain, 1 << 40), REMEDY);
        // The free list is largest in proportion when the buffers are smallest.
        for buffers in (1..=500).rev().map(|thousands| thousands * 1000) {
            let size =
                default_with(|it: &mut PoolConfig| (it.buffers, it.buffer_size) = (buffers, 64));
            match Pool::new(&rig.domain, &size) {
                Ok(_) => return assert!((96 * MIB..128 * MIB).contains(&size.bytes())),
                refused => assert_error_says(refused, REMEDY),
            }
        }
        panic!("no pool fits");
    });
}

#[test]
fn long_queues_start_or_are_refused_wherever_the_cap_falls() {
    in_own_process(|| {
        for profile in [Profile::Cx3, Profile::Cx7] {
            allow_growth(ROOM_FOR_A_CARD);
            let mut rig = Rig::new(profile, &config(16));
            (rig.rx, rig.tx) = (Vec::new(), Vec::new());
            rig.port.stop().unwrap();
            let mut long = config(16);
            (long.tx_queues, long.tx_ring) = (256, rig.port.limits().unwrap().max_ring);
            for quarters in 1..=100 {
                allow_growth(quarters * MIB / 4);
                assert_error_says(rig.port.start(&long, &rig.pool), REMEDY);
            }
            rig.start_port(&config(16));
            rig.assert_forwards();
            rig.finish();
        }
    });
}

#[test]
fn a_card_opens_or_is_refused_wherever_the_cap_falls() {
    in_own_process(|| {
        for profile in [Profile::Arbel, Profile::Cx3, Profile::Cx4] {
            allow_growth(256 * MIB);
            let (model, options) = (model(profile), CardOptions::default());
            let opened = (1..100).position(|step| {
                let device = Domain::default().attach_model(&model).unwrap();
                allow_growth(step * 3 * MIB);
                match Card::open(device, &options) {
                    Ok(card) => return card.close().is_ok(),
                    refused => assert_error_says(refused, REMEDY),
                }
                model.assert_clean();
                false
            });
            assert!(opened.is_some_and(|refusals| refusals > 0), "{profile}");
        }
    });
}

#[test]
fn a_list_of_pages_that_does_not_fit_returns_the_memory() {
    in_own_process(|| {
        let rig = Rig::new(Profile::Cx5, &config(16));
        // The memory is never touched, so it costs only addresses.
        let memory = Memory::new(&rig.domain, 2 << 30).unwrap();
        let mut listed = RegionConfig::from(Access::LOCAL_READ);
        (listed.page_size, listed.method) = (Some(4096), Some(Method::Command));
        allow_growth(2 * MIB);
        let refused = rig.card.register(memory, listed).unwrap_err();
        assert!(refused.to_string().contains(REMEDY), "{refused}");
        assert_eq!(refused.into_inner().len(), 2 << 30);
        rig.finish();
    });
}

#[test]
fn rules_are_refused_before_the_heap_runs_out() {
    let rule = |number: u32| {
        let pattern = udp_pattern(number.to_be_bytes(), [127, 0, 0, 1], (1, 2));
        Rule::new(pattern, [Action::Drop])
    };
    in_own_process(|| {
        for steering in ["firmware", "software"] {
            allow_growth(256 * MIB);
            let options = options(&[("steering", steering)]);
            let mut rig = Rig::open(model(Profile::Cx7), &config(16), &options).unwrap();
            rig.port.create_rule(&rule(0)).unwrap();
            allow_growth(2 * MIB);
            let all = (1..).try_for_each(|number| rig.port.create_rule(&rule(number)).map(drop));
            assert_error_says(all, REMEDY);
            allow_growth(256 * MIB);
            rig.port.create_rule(&rule(u32::MAX)).unwrap();
            rig.finish();
        }
    });
}
