//! Compares `cx3` with what a real ConnectX-3 Pro reported.

use super::caps;
use crate::layout::be16;
use crate::recorded;

#[test]
#[ignore = "needs MLX_PMD_REFERENCE_DATA"]
fn cx3_answers_query_dev_cap_as_the_recorded_card() {
    let (ours, theirs) = (
        caps::query_dev_cap().0,
        recorded::bytes("cx3pro-query-dev-cap.hex"),
    );
    assert_eq!(ours.len(), theirs.len());
    let differences: Vec<_> = (0..ours.len())
        .map(|at| (at, ours[at] ^ theirs[at]))
        .filter(|&(_, bits)| bits != 0)
        .collect();
    // With this bit Linux would steer, hash and sum inside VXLAN, which is not modelled.
    assert_eq!(differences, [(0x9e, 0x08)]);
}

#[test]
#[ignore = "needs MLX_PMD_REFERENCE_DATA"]
fn cx3_answers_query_func_and_query_fw_as_the_recorded_card() {
    let text = recorded::text("cx3-differences.txt");
    let (function, firmware) = (caps::query_func().0, caps::query_fw().0);
    for (name, ours) in [
        ("query_func_reserved_eqs", be16(&function, 0x04)),
        ("query_func_max_eq", be16(&function, 0x06)),
        ("query_func_reserved_uars", function[0x0b].into()),
        ("firmware_pages", be16(&firmware, 0x00)),
    ] {
        let line = text.lines().find_map(|line| line.strip_prefix(name));
        let theirs = line.unwrap().split_whitespace().next().unwrap();
        assert_eq!(u64::from(ours), recorded::number(theirs), "{name}");
    }
}
