//! Tests `--status`, `--bind` and `--restore` by the sysfs files that they write.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;

use crate::fake_host::*;

const BIND: &str = "--bind vfio-pci 3b:00.0";

/// The sysfs writes that move the card from one driver to another, with `forced` as its override.
fn rebind_writes(forced: &str, from: &str, to: &str) -> Vec<String> {
    let mut writes = vec![
        format!("devices/{CARD}/driver_override={forced}"),
        format!("drivers/{from}/unbind={CARD}"),
        format!("drivers/{to}/bind={CARD}"),
    ];
    writes.sort();
    writes
}

#[test]
fn status_lists_the_supported_cards_only() {
    let host = FakeHost::new("mlx5_core");
    host.add(OTHER, "nvme");
    host.set(OTHER, "vendor", "0x8086");
    host.add_interface(CARD, "eth\"0");
    host.add_route("eth\"0");
    let (run, changes) = host.run("--status --json");
    let card = json!({
        "address": CARD, "product": "ConnectX-5", "driver": "mlx5_core", "iommu_group": "7",
        "numa_node": 1, "interfaces": ["eth\"0"], "routed": ["eth\"0"],
    });
    assert_eq!(run.json(), json!({"devices": [card], "unsupported": []}));
    assert!(run.err.contains("(route on eth\"0)") && changes.is_empty());
}

#[test]
fn a_card_goes_to_vfio_and_back_to_its_earlier_driver() {
    let host = FakeHost::new("mlx5_core");
    host.add_interface(CARD, "eth0");
    assert_eq!(
        host.run("--bind=vfio-pci eth0").1,
        rebind_writes("vfio-pci", "mlx5_core", "vfio-pci")
    );
    host.set_driver(CARD, Some("vfio-pci"));
    // A second bind must not take vfio-pci for the earlier driver.
    assert_eq!(host.run(BIND).1, [""; 0]);
    let (run, changes) = host.run("--restore 3b:00.0");
    assert_eq!(
        (run.status, changes),
        (0, rebind_writes("", "vfio-pci", "mlx5_core"))
    );
}

#[test]
fn a_data_direct_function_is_bound_like_a_card() {
    let host = FakeHost::new("mlx5_core");
    host.set(CARD, "device", "0x2100");
    let status = host.run("--status --json").0.json();
    assert_eq!(status["devices"][0]["product"], "Data-Direct");
    assert_eq!(
        host.run(BIND).1,
        rebind_writes("vfio-pci", "mlx5_core", "vfio-pci")
    );
}

#[test]
fn a_card_that_had_no_driver_is_left_without_one() {
    let host = FakeHost::new("mlx5_core");
    host.set_driver(CARD, None);
    host.set(CARD, "driver_override", "none");
    assert_eq!(host.run(BIND).0.status, 0);
    host.set_driver(CARD, Some("vfio-pci"));
    let writes = [
        format!("devices/{CARD}/driver_override=none"),
        format!("drivers/vfio-pci/unbind={CARD}"),
    ];
    assert_eq!(host.run("--restore 3b:00.0").1, writes);
}

#[test]
fn a_card_that_another_tool_bound_is_offered_to_the_kernel() {
    let (run, changes) = FakeHost::new("vfio-pci").run("--restore 3b:00.0");
    assert!(changes.contains(&format!("drivers_probe={CARD}")));
    // No kernel is behind this tree, so nothing takes the card, and the tool has to say so.
    assert!(
        run.status == 1 && run.err.contains("load one (mlx5_core"),
        "{}",
        run.err
    );
}

#[test]
fn a_device_in_use_is_refused_unless_forced() {
    type Use = fn(&FakeHost);
    let uses: [(Use, &str); 8] = [
        (
            |host| symlink("../ovs-system", host.file(CARD, "net/eth0/master")).unwrap(),
            "eth0 in a bridge",
        ),
        (
            |host| {
                host.write(
                    "sys/kernel/iommu_groups/7/reserved_regions",
                    "0x1000 0x1fff direct\n",
                )
            },
            "RMRR",
        ),
        (|host| host.add_route("eth0"), "carries a route on eth0"),
        (
            |host| {
                host.write("sys/class/net/eth0/upper_bond0", "");
                host.write("sys/class/net/bond0/upper_bond0.5", "");
                host.add_route("bond0.5");
            },
            "carries a route on bond0.5",
        ),
        (
            |host| host.write("proc/net/ipv6_route", "20010db8 40 0 00 0 1 0 0 1   eth0\n"),
            "route on eth0",
        ),
        (
            |host| fs::remove_dir_all(host.file(CARD, "net/eth0")).unwrap(),
            "another network namespace",
        ),
        (
            |host| host.set(CARD, "sriov_numvfs", "4"),
            "4 virtual functions",
        ),
        (
            |host| host.set(CARD, "vendor", "0x8086"),
            "not a supported card",
        ),
    ];
    for (make_used, cause) in uses {
        let host = FakeHost::new("mlx5_core");
        host.add(OTHER, "mlx5_core");
        host.add_interface(CARD, "eth0");
        make_used(&host);
        host.assert_refused(&format!("--bind vfio-pci {OTHER} {CARD}"), 1, cause);
        let (run, changes) = host.run(&format!("{BIND} --force"));
        assert_eq!(changes, rebind_writes("vfio-pci", "mlx5_core", "vfio-pci"));
        assert!(
            run.err
                .contains(&format!("shares its IOMMU group with {OTHER}"))
        );
    }
}

#[test]
fn every_upper_device_is_followed_to_its_user() {
    // Each stack rises from eth0. Its top has no route that this namespace's main table shows.
    for (stack, mark) in [
        (&["eth0.5"][..], "master"),
        (&["eth0.5", "eth0.5.7"], "master"),
        (&["eth0.5", "macvlan0"], "master"),
        (&["macvtap0"], "macvtap"),
        (&["eth0.5", "ipvtap0"], "ipvtap"),
    ] {
        let (host, mut top) = (FakeHost::new("mlx5_core"), "eth0");
        host.add_interface(CARD, top);
        for upper in stack {
            host.write(&format!("sys/class/net/{top}/upper_{upper}"), "");
            top = upper;
        }
        assert_eq!(host.run(BIND).0.status, 0);
        host.write(&format!("sys/class/net/{top}/{mark}/name"), "");
        host.assert_refused(BIND, 1, &format!("has {top} in a bridge"));
    }
}

#[test]
fn a_group_is_bound_whole_or_not_at_all() {
    let host = FakeHost::new("mlx5_core");
    host.add(OTHER, "mlx5_core");
    host.assert_refused(BIND, 1, &format!("shares its IOMMU group with {OTHER}"));
    let (run, _) = host.run(&format!("{BIND} {OTHER}"));
    assert_eq!((run.status, &run.err[..]), (0, ""));
}

#[test]
fn a_foreign_device_that_someone_else_bound_is_not_restored() {
    let host = FakeHost::new("vfio-pci");
    host.set(CARD, "vendor", "0x10de");
    host.assert_refused("--restore 3b:00.0", 1, "not a supported card");
}

#[test]
fn the_routes_that_every_interface_has_do_not_count() {
    let host = FakeHost::new("mlx5_core");
    host.add_interface(CARD, "eth1");
    host.add_route("eth10");
    host.set(CARD, "sriov_numvfs", "0");
    host.write(
        "proc/net/ipv6_route",
        "fe800000 40 0 00 eth1\nff000000 08 0 00 eth1\n",
    );
    assert_eq!(host.run(BIND).0.status, 0);
}

#[test]
fn nothing_is_unbound_where_vfio_could_not_take_the_card() {
    let host = FakeHost::new("mlx5_core");
    fs::remove_file(host.file(CARD, "iommu_group")).unwrap();
    host.assert_refused(&format!("{BIND} --force"), 1, "intel_iommu=on");
    fs::remove_dir_all(host.path("sys/bus/pci/drivers/vfio-pci")).unwrap();
    host.assert_refused(BIND, 1, "modprobe vfio-pci");
}

#[test]
fn a_failed_bind_takes_its_override_back() {
    let host = FakeHost::new("mlx5_core");
    fs::remove_file(host.path("sys/bus/pci/drivers/vfio-pci/bind")).unwrap();
    let (run, changes) = host.run(BIND);
    assert!(
        run.status == 1 && run.err.contains("is back on mlx5_core"),
        "{}",
        run.err
    );
    assert!(changes.contains(&format!("devices/{CARD}/driver_override=")));
}

#[test]
fn a_wrong_command_line_is_refused_and_changes_nothing() {
    let host = FakeHost::new("mlx5_core");
    host.assert_refused("", 2, "--status");
    host.assert_refused("--bind vfio-pci", 2, "DEVICE");
    host.assert_refused("--bind igb_uio 3b:00.0", 2, "vfio-pci");
    host.assert_refused("--restore ../x", 2, "neither a PCI address");
    host.assert_refused("--bind vfio-pci 3c:00.0", 1, "no such device");
    let run = Run::of(
        Command::new(DEVBIND)
            .args(["--status", "--root"])
            .arg(host.path("gone")),
    );
    assert!(run.err.contains("--root"), "{}", run.err);
}
