//! A program can act on an error without reading its text.

use mlx_pmd::model::{Model, Profile};
use mlx_pmd::*;

fn open(profile: Profile) -> (Model, Card) {
    let model = Model::builder(profile).build();
    let device = Domain::default().attach_model(&model).unwrap();
    (model, Card::open(device, &CardOptions::default()).unwrap())
}

#[test]
fn a_pool_of_the_size_that_the_error_names_starts_the_port() {
    let (_model, card) = open(Profile::Cx6dx);
    let mut port = card.port(0).unwrap();
    let mut start = |buffers| {
        let mut config = PoolConfig::default();
        config.buffers = buffers;
        port.start(&PortConfig::default(), &Pool::new(card.domain(), &config)?)
    };
    let Err(Error::Invalid(Invalid::PoolTooSmall { needed, .. })) = start(100) else {
        panic!("100 buffers cannot fill a ring of 1,024");
    };
    assert!(start(needed - 1).is_err());
    start(needed).unwrap();
}

#[test]
fn the_limit_in_an_error_is_the_one_that_the_port_reports() {
    for profile in [Profile::Cx3, Profile::Cx6dx] {
        let (_model, card) = open(profile);
        let mut port = card.port(0).unwrap();
        let max = port.limits().unwrap().max_mtu;
        let mut config = PortConfig::default();
        config.mtu = max + 1;
        let pool = Pool::new(card.domain(), &PoolConfig::for_ports(&config, 1)).unwrap();
        let error = port.start(&config, &pool).unwrap_err();
        assert!(
            matches!(error, Error::Unsupported { feature, .. } if feature == Feature::Mtu { max }),
            "{error:?}"
        );
    }
}

#[test]
fn errors_name_the_feature_the_resource_and_the_holder() {
    let (_model, card) = open(Profile::Cx3);
    let mut port = card.port(0).unwrap();
    let error = port.set_vlan_filter(true).unwrap_err();
    assert!(matches!(
        error,
        Error::Unsupported {
            feature: Feature::VlanFilter,
            ..
        }
    ));

    let error = (0..=255)
        .find_map(|last| port.add_mac(MacAddress([2, 0, 0, 0, 0, last])).err())
        .unwrap();
    assert!(matches!(
        error,
        Error::Exhausted {
            resource: Resource::UnicastAddresses,
            ..
        }
    ));

    let error = card.port(0).unwrap_err();
    assert!(matches!(
        error,
        Error::InUse {
            holder: Holder::Handles,
            ..
        }
    ));

    let error = port.rss().unwrap_err();
    assert!(matches!(error, Error::Invalid(Invalid::NotStarted { .. })));
}
