//! Tests the checks for interfaces in use against a real kernel, in namespaces of the test's own.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::fake_host::*;

/// The card is made up, and its interface `eth0` is one end of a veth pair. `container` starts a
/// process in a network namespace of its own, whose id is then `$!`.
const SETUP: &str = r#"
mount -t sysfs none /sys
ip link add name eth0 up type veth peer name far
ip link set far up
container() {
    unshare --net sleep 60 &
    while [ "$(readlink /proc/$!/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.01; done
}
"#;

/// Tries to bind the card after the shell commands of `network` have run.
fn bind_after(network: &str) -> (Run, bool) {
    let host = FakeHost::new("mlx5_core");
    host.add_interface(CARD, "eth0");
    fs::remove_dir_all(host.path("proc")).unwrap();
    symlink("/proc", host.path("proc")).unwrap();
    symlink("/sys/class", host.path("sys/class")).unwrap();
    let run = Run::of(
        Command::new("unshare")
            .args([
                "--user",
                "--map-root-user",
                "--net",
                "--pid",
                "--fork",
                "--mount-proc",
            ])
            .args([
                "sh",
                "-ec",
                &format!("{SETUP}{network}\nexec \"$0\" \"$@\""),
                DEVBIND,
            ])
            .args(["--bind", "vfio-pci", CARD, "--root"])
            .arg(host.path("")),
    );
    let forced = fs::read_to_string(host.file(CARD, "driver_override")).unwrap();
    (run, forced.trim() == "vfio-pci")
}

#[track_caller]
fn assert_all_refused(cases: &[(&str, &str)]) {
    let wrong = cases.iter().filter_map(|(network, cause)| {
        let (run, bound) = bind_after(network);
        (bound || run.status != 1 || !run.err.contains(cause)).then_some((network, run.err))
    });
    assert_eq!(Vec::from_iter(wrong), []);
}

#[test]
#[ignore = "needs unshare, ip and user namespaces"]
fn a_route_in_any_table_prevents_binding() {
    let on_eth0 = "carries a route on eth0";
    assert_all_refused(&[
        ("ip route add default dev eth0 table 100", on_eth0),
        ("ip route add 192.0.2.0/24 dev eth0 table 70000", on_eth0),
        ("ip route add 2001:db8::/32 dev eth0 table 100", on_eth0),
        ("ip address add 192.0.2.1/32 dev eth0", on_eth0),
        (
            "ip route add default nexthop dev far nexthop dev eth0",
            on_eth0,
        ),
        (
            "echo 0 >/proc/sys/net/ipv4/nexthop_compat_mode
             ip link set lo up
             ip nexthop add id 1 dev eth0
             ip route add default nhid 1 table 100",
            on_eth0,
        ),
        (
            "ip link add link eth0 name upper up type macvlan
             ip route add default dev upper table 100",
            "carries a route on upper",
        ),
    ]);
}

#[test]
#[ignore = "needs unshare, ip and user namespaces"]
fn an_upper_device_in_a_bridge_or_a_container_prevents_binding() {
    let elsewhere = "upper device of eth0 in another network namespace";
    assert_all_refused(&[
        (
            "ip link add link eth0 name upper type macvlan
             ip link add name br0 type bridge
             ip link set upper master br0",
            "upper in a bridge",
        ),
        (
            "container; ip link add link eth0 name upper netns $! type macvlan",
            elsewhere,
        ),
        (
            "container; ip link add link eth0 name upper type macvlan; ip link set upper netns $!",
            elsewhere,
        ),
    ]);
}

#[test]
#[ignore = "needs unshare, ip and user namespaces"]
fn the_use_of_other_interfaces_does_not_prevent_binding() {
    for network in [
        "ip route add default dev far table 100",
        "container; ip link add link far name upper netns $! type macvlan",
        "ip address add 192.0.2.1/24 dev eth0; ip link set eth0 down",
    ] {
        let (run, bound) = bind_after(network);
        assert!(bound && run.err.is_empty(), "{network}: {}", run.err);
    }
}
