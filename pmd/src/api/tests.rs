//! Running out of keys on the older cards. That takes many keys over one piece of memory.

use mlx_pmd_model::{Model, Profile};

use super::Card;
use crate::{CardOptions, Domain, Error, Memory, RegionConfig};

#[test]
fn the_last_key_of_an_older_card_is_followed_by_a_refusal() {
    for (profile, keys) in [
        (Profile::Tavor, 1 << 17),
        (Profile::Arbel, 1 << 17),
        (Profile::Cx3, 1 << 19),
    ] {
        let (model, domain) = (
            Model::builder(profile).build(),
            Domain::new(crate::mem::Hugepages::Never),
        );
        let device = domain.attach_model(&model).unwrap();
        let card = Card::open(device, &CardOptions::default()).unwrap();
        let memory = Memory::new(&domain, 1).unwrap();
        let register = || (card.family).register(memory.dma_region(), &RegionConfig::default());
        let mut all = Vec::from_iter(std::iter::from_fn(|| register().ok()));
        assert!((keys - keys / 64..keys).contains(&all.len()), "{profile}");

        let refused = card.register(Memory::new(&domain, 9).unwrap(), RegionConfig::default());
        let refused = refused.unwrap_err();
        assert!(matches!(refused.error(), Error::Exhausted { .. }));
        assert!(refused.to_string().contains(&format!("all {keys} keys")));
        let old = all.swap_remove(7).lkey;
        let region = card.register(refused.into_inner(), RegionConfig::default());
        assert_ne!(region.unwrap().lkey(), old);
        drop(all);
        card.close().unwrap();
        model.assert_clean();
    }
}
