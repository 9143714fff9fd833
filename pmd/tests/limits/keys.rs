//! Running out of mkeys on ConnectX-4 and later is an error that returns the memory.
//!
//! The older cards have more keys than a domain has mappings, so their test is a unit test of the
//! library.

use mlx_pmd::model::{Model, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

const KEYS: usize = 32;

/// A card that has only [`KEYS`] mkeys.
fn open(profile: Profile) -> Rig {
    let model = Model::builder(profile).capability("log_max_mkey", KEYS.ilog2().into());
    Rig::open(model.build(), &config(16), &CardOptions::default()).unwrap()
}

/// Registers regions of this many pages until the card refuses one.
fn fill(rig: &Rig, method: Method, pages: usize) -> (Vec<Region>, Refused<Memory>) {
    let (mut regions, mut config) = (Vec::new(), RegionConfig::from(Access::LOCAL_WRITE));
    (config.method, config.page_size) = (Some(method), Some(4096));
    loop {
        let mut memory = Memory::new(&rig.domain, pages * 4096).unwrap();
        memory[0] = 7;
        match rig.card.register(memory, config.clone()) {
            Ok(region) => regions.push(region),
            Err(refused) => return (regions, refused),
        }
        assert!(regions.len() < KEYS);
    }
}

#[test]
fn the_last_key_is_followed_by_a_refusal_that_returns_the_memory() {
    for profile in Profile::MLX5 {
        for method in [Method::Command, Method::Umr] {
            let mut rig = open(profile);
            let (mut regions, refused) = fill(&rig, method, 1);
            assert!(regions.len() >= KEYS - 3, "{}", regions.len());
            let error = refused.to_string();
            assert!(error.contains("CREATE_MKEY failed: limits"), "{error}");
            rig.assert_forwards();

            let (memory, mut config) = (refused.into_inner(), RegionConfig::default());
            assert_eq!(memory[0], 7);
            regions.pop();
            config.method = Some(method);
            regions.push(rig.card.register(memory, config).unwrap());
            drop(regions);
            rig.finish();
        }
    }
}

#[test]
fn cached_mkeys_make_way_for_mkeys_of_another_kind() {
    for profile in Profile::MLX5 {
        let rig = open(profile);
        let most = fill(&rig, Method::Umr, 1).0.len();
        assert_eq!(fill(&rig, Method::Umr, 64).0.len(), most);
        assert_eq!(fill(&rig, Method::Command, 1).0.len(), most);
        rig.finish();
    }
}
