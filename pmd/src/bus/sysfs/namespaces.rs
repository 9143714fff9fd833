//! Finds upper devices in other network namespaces, such as a container's macvlan. Sysfs does not
//! show them, so each namespace is entered and asked over netlink.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::{io, thread};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{Host, names_in, netlink};

/// The index of each interface of this namespace that has an upper device in another one.
///
/// It looks into the namespace of each process and into those that `ip netns` made, as far as this
/// user may enter them. Root may enter all.
pub fn lower_interfaces(host: &Host) -> io::Result<BTreeSet<u32>> {
    let ours = File::open("/proc/thread-self/ns/net")?;
    let (processes, named) = (host.path("proc"), host.path("run/netns"));
    let of_processes =
        (names_in(&processes).into_iter()).map(|id| processes.join(id).join("ns/net"));
    let paths = of_processes.chain(names_in(&named).into_iter().map(|name| named.join(name)));
    let search = || {
        let (mut seen, mut lowers) = (BTreeSet::from([ours.metadata()?.ino()]), BTreeSet::new());
        for other in paths.flat_map(File::open) {
            let network = Some(LinkNameSpaceType::Network);
            if seen.insert(other.metadata()?.ino())
                && move_into_link_name_space(other.as_fd(), network).is_ok()
            {
                lowers.extend(netlink::lower_interfaces_in(ours.as_fd())?);
            }
        }
        Ok(lowers)
    };
    // A temporary thread calls `setns`, so that the caller's thread stays in its namespace.
    thread::scope(|scope| {
        let searcher = thread::Builder::new().spawn_scoped(scope, search)?;
        searcher.join().expect("the search does not panic")
    })
}
