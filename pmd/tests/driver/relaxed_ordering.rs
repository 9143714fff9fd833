//! A key gets exactly the relaxed-ordering bits that were asked for and that the card allows.

use mlx_pmd::model::{KeyInfo, Model, Profile, RelaxedOrdering};
use mlx_pmd::*;
use mlx_pmd_testing::*;

use crate::registration_rig::{PAGE, RegistrationRig, remote_access};

/// The five capabilities and the PCIe control bit, in every combination.
pub fn every_capability_set() -> impl Iterator<Item = RelaxedOrdering> {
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

/// Remote access, with relaxed ordering if `flag` is set.
pub fn access_with_relaxed(flag: bool) -> Access {
    match flag {
        true => remote_access() | Access::RELAXED_ORDERING,
        false => remote_access(),
    }
}

/// A key's relaxed-ordering bits, for reads and for writes.
pub fn relaxed_bits(key: &KeyInfo) -> (bool, bool) {
    (key.relaxed_read, key.relaxed_write)
}

/// Asserts that the model's key and the region's own report have the `expected` bits, and that the
/// region works.
#[track_caller]
pub fn assert_granted(
    rig: &RegistrationRig,
    region: &mut Region,
    expected: (bool, bool),
    case: &str,
) {
    let info = *region.info();
    assert_eq!(relaxed_bits(&rig.key(region.lkey())), expected, "{case}");
    assert_eq!(
        (info.relaxed_reads, info.relaxed_writes),
        expected,
        "{case}"
    );
    let flag = info.access.contains(Access::RELAXED_ORDERING);
    assert_eq!(flag, expected.0 || expected.1, "{case}");
    rig.assert_translates(region);
}

#[test]
fn each_bit_follows_its_own_capability_through_registration_and_every_change() {
    for caps in every_capability_set() {
        let model = Model::builder(Profile::Cx7).relaxed_ordering(caps).build();
        let mut rig = RegistrationRig::open(model, &CardOptions::default());
        let reads = caps.read || caps.read_pci_enabled && caps.pci_control;
        let fixed = reads && !caps.read_umr || caps.write && !caps.write_umr;
        assert_eq!(
            rig.card.capabilities().relaxed_ordering,
            reads || caps.write
        );
        for method in [Method::Umr, Method::Command] {
            rig.method = method;
            let case = format!("{caps:?} by {method}");
            let check = |region: &mut Region, flag: bool| {
                assert_granted(&rig, region, (flag && reads, flag && caps.write), &case);
            };
            // Each round reuses the mkeys that the last one left in the cache.
            for (first, second) in [(true, false), (false, true), (true, true), (false, false)] {
                let memory = || rig.memory(0, PAGE, &[]);
                let in_place = method == Method::Umr && (first == second || !fixed);
                let mut region = rig
                    .register(memory(), access_with_relaxed(first), None)
                    .unwrap();
                check(&mut region, first);

                let key = region.lkey();
                region.set_access(access_with_relaxed(second)).unwrap();
                check(&mut region, second);
                assert_eq!(region.lkey() == key, in_place, "{case}");

                let (key, mut config) = (
                    region.lkey(),
                    RegionConfig::from(access_with_relaxed(first)),
                );
                config.method = Some(method);
                region.set_memory(memory(), config).unwrap();
                check(&mut region, first);
                assert_eq!(region.lkey() == key, in_place, "{case}");
            }
        }
        rig.finish();
    }
}

#[test]
fn asking_is_no_error_on_any_card() {
    for rig in RegistrationRig::all() {
        let has = [Profile::Cx6dx, Profile::Cx7, Profile::Cx8].contains(&rig.model.profile());
        let region = rig.register(rig.memory(0, PAGE, &[]), access_with_relaxed(true), None);
        assert_granted(&rig, &mut region.unwrap(), (has, has), &rig.to_string());
        rig.finish();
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
        let keys: Vec<_> = rig.model.keys().iter().map(relaxed_bits).collect();
        assert_eq!(keys, [(relaxed, relaxed)], "{profile}");
        rig.assert_forwards();
        rig.finish();
    }
}

#[test]
fn by_default_a_pool_gets_what_linux_sets_on_the_card() {
    // The default follows the processor, which a unit test checks.
    let options = CardOptions::default();
    let on = options.relaxed_ordering;
    for caps in every_capability_set() {
        let model = Model::builder(Profile::Cx7).relaxed_ordering(caps).build();
        let mut rig = Rig::open(model, &config(64), &options).unwrap();
        let reads = caps.read || caps.read_pci_enabled && caps.pci_control;
        let keys: Vec<_> = rig.model.keys().iter().map(relaxed_bits).collect();
        assert_eq!(keys, [(on && reads, on && caps.write)], "{caps:?}");
        rig.assert_forwards();
        rig.finish();
    }
}
