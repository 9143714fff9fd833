//! Compares the capabilities and timeouts of `cx6dx` with those of a real card, field by field.

use super::caps::Caps;
use super::layout::{debug_cap, dtor, ethernet, general, general_2, port_selection, rdma};
use crate::options::Options;
use crate::profile::Profile;
use crate::recorded;

/// The fields in which the profile differs from the card.
const DIFFERENCES: [&str; 6] = [
    // The card's is 0, which would not catch a driver that leaves the id out of its STEs.
    "vhca_id",
    // In a LAG, Linux would send management datagrams from UD QPs, which are not modelled.
    "set_deth_sqpn",
    // rdma-core would build its software steering from match definers, which are not modelled.
    "max_num_match_definer",
    "match_definer_format_supported",
    // Linux would read the menu of firmware's resource dumps, whose content no source gives.
    "resource_dump",
    // Linux would make a LAG choose its ports by flow tables, which need match definers too.
    "port_select_flow_table",
];

/// Returns the model's name for a field of the dump.
fn field_name(recorded: &str) -> String {
    match recorded.strip_prefix("lro_timer_supported_periods[") {
        Some(index) => format!("lro_timer_period_{}", index.trim_end_matches(']')),
        // Linux has renamed this bit, and given its old name to another.
        None if recorded == "relaxed_ordering_read" => format!("{recorded}_pci_enabled"),
        None => recorded.to_owned(),
    }
}

#[test]
#[ignore = "needs MLX_PMD_REFERENCE_DATA"]
fn cx6dx_has_the_recorded_capabilities() {
    let caps = Caps::new(&Options::new(Profile::Cx6dx));
    let dump = recorded::text("cx6dx-capabilities.txt");
    let (mut compared, mut differences) = (0, Vec::new());
    for section in dump.split("\n# page ").skip(1) {
        let mut lines = section.lines();
        let (kind, layout) = match lines.next().unwrap() {
            "general" => (0, &general::LAYOUT),
            "ethernet_offloads" => (1, &ethernet::LAYOUT),
            "roce" => (4, &rdma::LAYOUT),
            "debug" => (0xd, &debug_cap::LAYOUT),
            "general_2" => (0x20, &general_2::LAYOUT),
            "port_selection" => (0x25, &port_selection::LAYOUT),
            // The model emulates no virtio queues, and its `general_obj_types` offers none.
            "vdpa_emulation" => continue,
            other => panic!("unknown page {other}"),
        };
        let page = caps.page(kind, true).unwrap();
        for (name, value) in lines.map(|line| line.split_once(' ').unwrap()) {
            let field = layout.field(&field_name(name));
            let field = field.unwrap_or_else(|| panic!("the model has no field {name}"));
            let ours = match field.bytes(page).len() {
                8 => field.get64(page),
                _ => field.get(page).into(),
            };
            compared += 1;
            if ours != recorded::number(value) {
                differences.push(name);
            }
        }
    }
    assert_eq!(differences, DIFFERENCES);
    assert_eq!(compared, 292);
}

#[test]
#[ignore = "needs MLX_PMD_REFERENCE_DATA"]
fn cx6dx_has_the_recorded_timeouts() {
    let mut register = [0; dtor::SIZE];
    Caps::new(&Options::new(Profile::Cx6dx)).write_timeouts(&mut register);
    assert_eq!(register[..], recorded::bytes("cx6dx-dtor.hex"));
}
