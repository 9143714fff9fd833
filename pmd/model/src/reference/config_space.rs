//! Compares the models' configuration spaces with those of real cards.
//!
//! The dumps come from the netdev, linux-pci, kvm and qemu-devel lists, and from the GitHub
//! repositories Hi-Jiajun/ConnectX3-macOS and NVIDIA/k8s-test-infra.

use std::collections::BTreeMap;

use crate::pci::registers::*;
use crate::pci::space::{capabilities, writable_bits};
use crate::{Builder, Model, Profile, recorded};

/// The model has no expansion ROM, and no interrupt pin because it raises only MSI-X.
const ROM: usize = 0x30;
const PIN: usize = 0x3c;
/// These differ where the dump is of another product, or of a card with two functions.
const DEVICE: usize = 0x00;
const HEADER_TYPE: usize = 0x0c;
const SUBSYSTEM: usize = 0x2c;

fn config(model: &Model) -> Vec<u8> {
    let mut bytes = vec![0; SIZE];
    model.config_read(0, &mut bytes);
    bytes
}

/// Returns the offsets of the registers that differ in a bit that the host cannot have written.
fn differences(builder: Builder, dump: &str) -> Vec<usize> {
    let model = builder.build();
    let (ours, theirs) = (config(&model), recorded::bytes(&format!("pci/{dump}.hex")));
    let writable = writable_bits(&ours, [0, 2, 4].map(|bar| model.bar_size(bar)));
    let differs = |&at: &usize| (le32(&ours, at) ^ le32(&theirs, at)) & !le32(&writable, at) != 0;
    (0..theirs.len()).step_by(4).filter(differs).collect()
}

#[test]
#[ignore = "needs MLX_PMD_REFERENCE_DATA"]
fn headers_are_those_of_real_cards() {
    let card = Model::builder;
    let infiniband = card(Profile::Cx3).infiniband(true);
    assert_eq!(differences(infiniband, "cx3-pf"), [ROM, PIN]);
    assert_eq!(
        differences(card(Profile::Cx4), "cx4lx-pf"),
        [HEADER_TYPE, ROM, PIN]
    );
    assert_eq!(differences(card(Profile::Cx5), "cx5-pf"), [ROM, PIN]);
}

#[test]
#[ignore = "needs MLX_PMD_REFERENCE_DATA"]
fn cx3_has_the_capabilities_of_a_connectx3_pro() {
    let expected = [
        &[DEVICE, SUBSYSTEM, ROM, PIN][..],
        // No capability covers these two.
        &[0x58, 0x5c],
        // That card sat in a slot of four lanes.
        &[0x70],
        // This MSI capability is not in the list.
        &[0xa8],
        // This counter rises with each read.
        &[0xc8],
        // Each lane's equalization depends on the board.
        &[0x198, 0x19c, 0x1a0, 0x1a4],
    ];
    assert_eq!(
        differences(Model::builder(Profile::Cx3), "cx3pro-pf-b"),
        expected.concat()
    );
}

/// ConnectX-5 Ex has the same link as `cx6dx`, which `cx5` has not.
#[test]
#[ignore = "needs MLX_PMD_REFERENCE_DATA"]
fn cx6dx_has_the_capabilities_of_a_connectx5_ex() {
    let expected = [
        &[DEVICE, HEADER_TYPE, SUBSYSTEM, ROM, PIN][..],
        // No capability covers this one.
        &[0x5c],
        // The last user of the vendor-specific capability left a status, a count and an address.
        &[0xc4, 0xc8, 0xd0],
    ];
    assert_eq!(
        differences(Model::builder(Profile::Cx6dx), "cx5ex-pf"),
        expected.concat()
    );
}

/// Writes both capability lists as `decoded.txt` does.
fn capability_list(bytes: &[u8]) -> String {
    let mut list: Vec<_> = capabilities(bytes)
        .map(|(at, id)| match id {
            CAP_PM => (at, "power"),
            CAP_VPD => (at, "vpd"),
            CAP_VNDR => (at, "vendor"),
            CAP_EXP => (at, "express"),
            CAP_MSIX => (at, "msix"),
            _ => panic!("unknown capability {id:#x}"),
        })
        .collect();
    let mut at = 0x100;
    while at != 0 && le32(bytes, at) != 0 {
        let name = match le32(bytes, at) as u16 {
            EXT_AER => "aer",
            EXT_VNDR => "vendor",
            EXT_ACS => "acs",
            EXT_ARI => "ari",
            EXT_SRIOV => "sriov",
            EXT_SECONDARY => "secondary",
            EXT_DATA_LINK => "data-link",
            EXT_PHY_16GT => "phy-16",
            EXT_MARGINING => "margining",
            id => panic!("unknown extended capability {id:#x}"),
        };
        list.push((at, name));
        at = le32(bytes, at) as usize >> 20;
    }
    let items: Vec<_> = list
        .iter()
        .map(|(at, name)| format!("{at:x}:{name}"))
        .collect();
    items.join(" ")
}

/// Describes a function in the words with which each line of `decoded.txt` starts.
fn describe(model: &Model) -> BTreeMap<&'static str, String> {
    let bytes = config(model);
    let find = |wanted| capabilities(&bytes).find_map(|(at, id)| (id == wanted).then_some(at));
    let express = |register| le32(&bytes, find(CAP_EXP).unwrap() + register);
    let yes = |has: bool| if has { "yes" } else { "no" }.to_owned();
    let bar = |bar| format!("{} MiB", model.bar_size(bar) >> 20);
    let link = match express(EXP_LNKCTL) >> 16 {
        0 => "current speed unknown and width 0".to_owned(),
        status => format!("{} GT/s x{}", 1 << (status & 0xf), status >> 4 & 0x3f),
    };
    let control = express(EXP_DEVCTL);
    let control = format!(
        "relaxed ordering {}, payload {}, read request {}",
        ["off", "on"][usize::from(control & RELAXED_ORDERING != 0)],
        128 << (control >> 5 & 7),
        128 << (control >> 12 & 7)
    );
    let msix = find(CAP_MSIX).map_or("none".to_owned(), |at| {
        let [table, pending] = [MSIX_TABLE, MSIX_PBA].map(|offset| le32(&bytes, at + offset));
        let vectors = model.vectors();
        format!("{vectors} vectors, table {table:#x}, pending {pending:#x}")
    });
    let has_bars = (0..6).any(|bar| model.bar_size(bar) != 0);
    BTreeMap::from([
        ("id", format!("15b3:{:04x}", le32(&bytes, 0) >> 16)),
        ("class", format!("{:#08x}", le32(&bytes, 8) >> 8)),
        ("bars", if has_bars { "some" } else { "none" }.to_owned()),
        ("bar0", bar(0)),
        ("bar2", bar(2)),
        ("capabilities", capability_list(&bytes)),
        ("msix", msix),
        ("interrupts", model.vectors().to_string()),
        ("link", link),
        ("device_control", control),
        ("vpd", yes(find(CAP_VPD).is_some())),
        ("flr", yes(express(EXP_DEVCAP) >> 28 & 1 != 0)),
    ])
}

#[test]
#[ignore = "needs MLX_PMD_REFERENCE_DATA"]
fn functions_are_as_lspci_and_sysfs_describe_real_ones() {
    let physical = |profile| Model::builder(profile).build();
    let virtual_ = |profile| Model::builder(profile).vf(true).build();
    let direct = physical(Profile::Cx8).direct_function().unwrap();
    let functions: [(_, _, &[&str]); 9] = [
        ("ConnectX-7 physical", physical(Profile::Cx7), &[]),
        ("ConnectX-7 virtual", virtual_(Profile::Cx7), &[]),
        // A BlueField-2 is a ConnectX-6 Dx with a processor, an id and a further BAR.
        ("BlueField-2", physical(Profile::Cx6dx), &["id", "bar2"]),
        ("ConnectX-4 Lx virtual", virtual_(Profile::Cx4), &[]),
        ("ConnectX-6 Dx virtual", virtual_(Profile::Cx6dx), &[]),
        // This one has 2 MiB. The model has the smaller size, which three sources give.
        ("Virtual function of", virtual_(Profile::Cx6dx), &["bar0"]),
        ("ConnectX-8 physical", physical(Profile::Cx8), &[]),
        ("ConnectX-8 virtual", virtual_(Profile::Cx8), &[]),
        ("ConnectX-8 Data-Direct", direct, &[]),
    ];
    let text = recorded::text("pci/decoded.txt");
    let sections: Vec<_> = text.split("\n[").skip(1).collect();
    assert_eq!(sections.len(), functions.len());
    for (section, (title, model, expected)) in sections.into_iter().zip(functions) {
        assert!(section.starts_with(title), "{section}");
        let ours = describe(&model);
        let lines = section
            .lines()
            .skip(1)
            .filter_map(|line| line.split_once(' '));
        // The other lines are about the source and its machine. A remark may follow a value.
        let differences: Vec<_> = lines
            .filter(|(key, _)| !["source", "place", "iommu_group"].contains(key))
            .filter(|(key, value)| {
                let value = value.split(" (").next().unwrap();
                value.trim_end_matches(" at most") != ours[key]
            })
            .map(|(key, _)| key)
            .collect();
        assert_eq!(differences, expected, "{title}: {ours:?}");
    }
}
