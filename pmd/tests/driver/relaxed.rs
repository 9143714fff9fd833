//! Relaxed ordering, judged by the keys that the model holds.

use mlx_pmd::model::{KeyInfo, Model, Profile, RelaxedOrdering};
use mlx_pmd::*;
use mlx_pmd_testing::*;

use crate::registrar::{Bench, PAGE, remote};

/// The five capabilities and the PCIe control bit, in every combination.
pub fn every_card() -> impl Iterator<Item = RelaxedOrdering> {
    (0..64).map(|bits| {
        let mut offer = RelaxedOrdering::default();
        [
            offer.read,
            offer.write,
            offer.read_umr,
            offer.write_umr,
            offer.read_pci_enabled,
            offer.pci_control,
        ] = std::array::from_fn(|nth| bits >> nth & 1 != 0);
        offer
    })
}

pub fn asking(flag: bool) -> Access {
    match flag {
        true => remote() | Access::RELAXED_ORDERING,
        false => remote(),
    }
}

pub fn bits(key: &KeyInfo) -> (bool, bool) {
    (key.relaxed_read, key.relaxed_write)
}

#[track_caller]
pub fn assert_granted(bench: &Bench, region: &mut Region, expected: (bool, bool), case: &str) {
    let info = *region.info();
    assert_eq!(bits(&bench.key(region.lkey())), expected, "{case}");
    assert_eq!(
        (info.relaxed_reads, info.relaxed_writes),
        expected,
        "{case}"
    );
    let flag = info.access.contains(Access::RELAXED_ORDERING);
    assert_eq!(flag, expected.0 || expected.1, "{case}");
    bench.assert_translates(region);
}

#[test]
fn each_bit_follows_its_own_capability_through_registration_and_every_change() {
    for caps in every_card() {
        let model = Model::builder(Profile::Cx7).relaxed_ordering(caps).build();
        let mut bench = Bench::open(model, &CardOptions::default());
        let reads = caps.read || caps.read_pci_enabled && caps.pci_control;
        let fixed = reads && !caps.read_umr || caps.write && !caps.write_umr;
        assert_eq!(
            bench.card.capabilities().relaxed_ordering,
            reads || caps.write
        );
        for method in [Method::Umr, Method::Command] {
            bench.method = method;
            let case = format!("{caps:?} by {method}");
            let check = |region: &mut Region, flag: bool| {
                assert_granted(&bench, region, (flag && reads, flag && caps.write), &case);
            };
            // Each round takes its keys from what the last one left in the pool.
            for (first, second) in [(true, false), (false, true), (true, true), (false, false)] {
                let memory = || bench.memory(0, PAGE, &[]);
                let in_place = method == Method::Umr && (first == second || !fixed);
                let mut region = bench.register(memory(), asking(first), None).unwrap();
                check(&mut region, first);

                let key = region.lkey();
                region.set_access(asking(second)).unwrap();
                check(&mut region, second);
                assert_eq!(region.lkey() == key, in_place, "{case}");

                let (key, mut config) = (region.lkey(), RegionConfig::from(asking(first)));
                config.method = Some(method);
                region.set_memory(memory(), config).unwrap();
                check(&mut region, first);
                assert_eq!(region.lkey() == key, in_place, "{case}");
            }
        }
        bench.finish();
    }
}

#[test]
fn asking_is_no_error_on_any_card() {
    for bench in Bench::all() {
        let has = [Profile::Cx6dx, Profile::Cx7, Profile::Cx8].contains(&bench.model.profile());
        let region = bench.register(bench.memory(0, PAGE, &[]), asking(true), None);
        assert_granted(&bench, &mut region.unwrap(), (has, has), &bench.to_string());
        bench.finish();
    }
}

#[test]
fn the_device_option_relaxes_a_pools_key_and_no_other() {
    for (profile, value, relaxed) in [
        (Profile::Cx6dx, "1", true),
        (Profile::Cx6dx, "0", false),
        (Profile::Cx5, "1", false),
        (Profile::Cx3, "1", false),
    ] {
        let options = options(&[("relaxed_ordering", value)]);
        let mut rig = Rig::open(model(profile), &config(64), &options).unwrap();
        let keys: Vec<_> = rig.model.keys().iter().map(bits).collect();
        assert_eq!(keys, [(relaxed, relaxed)], "{profile}");
        rig.assert_forwards();
        rig.finish();
    }
}
