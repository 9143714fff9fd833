//! The kernel interfaces of a function, and whether the host routes through them.

use std::collections::BTreeSet;
use std::fs;

use super::{Host, PciDevice, names_in};

impl PciDevice {
    /// Its network interfaces in this network namespace.
    pub fn interfaces(&self) -> Vec<String> {
        names_in(&self.path("net"))
    }

    /// Those of its interfaces, and of the bonds, bridges and VLANs on top of them, that carry a
    /// route: any in IPv4's main table, or one for IPv6 that is neither link-local nor multicast.
    pub fn routed_interfaces(&self) -> Vec<String> {
        let (mut stack, mut pending) = (BTreeSet::new(), self.interfaces());
        while let Some(name) = pending.pop() {
            let files = names_in(&self.host.path("sys/class/net").join(&name));
            if stack.insert(name) {
                let uppers = files.iter().filter_map(|file| file.strip_prefix("upper_"));
                pending.extend(uppers.map(String::from));
            }
        }
        let routed = self.host.routed_interfaces();
        stack.intersection(&routed).cloned().collect()
    }
}

impl Host {
    fn routed_interfaces(&self) -> BTreeSet<String> {
        // A table is absent where the kernel runs without its protocol.
        let table = |name| fs::read(self.path("proc/net").join(name)).unwrap_or_default();
        let (ipv4, ipv6) = (table("route"), table("ipv6_route"));
        let (ipv4, ipv6) = (
            String::from_utf8_lossy(&ipv4),
            String::from_utf8_lossy(&ipv6),
        );
        let ipv4 = (ipv4.lines().skip(1)).filter_map(|line| line.split_whitespace().next());
        // Every interface that is up has these two, so they say nothing of its use.
        let ipv6 = (ipv6.lines())
            .filter(|line| !line.starts_with("fe80") && !line.starts_with("ff"))
            .filter_map(|line| line.split_whitespace().last());
        ipv4.chain(ipv6).map(String::from).collect()
    }
}
