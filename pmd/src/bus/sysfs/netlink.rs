//! Asks the kernel, over rtnetlink, what `/proc` and sysfs do not show about the network.
//!
//! The layouts are those of Linux's `netlink.h`, `rtnetlink.h`, `nexthop.h` and `net_namespace.h`,
//! in host byte order. Each call is answered for the calling thread's network namespace.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with,
};

/// The sizes of `nlmsghdr`, `rtattr` and `rtnexthop`.
const MESSAGE_HEADER: usize = 16;
const ATTRIBUTE_HEADER: usize = 4;
const HOP_HEADER: usize = 8;
/// The kernel puts at most this much of a dump into one datagram.
const LONGEST_DATAGRAM: usize = 32 << 10;

const RTM_GETNEXTHOP: u16 = 106;
const NHA_OIF: u16 = 5;
const NETNSA_NSID: u16 = 1;
const NETNSA_FD: u16 = 3;

/// The index of each interface that an IPv4 route of any table, or a nexthop object, leads to.
///
/// `/proc/net/route` shows only the main table, and only the first hop of a multipath route.
pub fn routed_interfaces() -> io::Result<BTreeSet<u32>> {
    let mut indices = BTreeSet::new();
    let mut rtmsg = [0; 12];
    rtmsg[0] = libc::AF_INET as u8;
    request(libc::RTM_GETROUTE, libc::NLM_F_DUMP, &rtmsg, &[], |route| {
        indices.extend(number(route, libc::RTA_OIF));
        let hops = attribute(route, libc::RTA_MULTIPATH).unwrap_or_default();
        indices.extend(records(hops, HOP_HEADER).filter_map(|hop| u32_at(hop, 4)));
    })?;
    // A route that uses a nexthop object need not name the interface itself.
    let nhmsg = [0; 8];
    let nexthops = request(RTM_GETNEXTHOP, libc::NLM_F_DUMP, &nhmsg, &[], |nexthop| {
        indices.extend(number(nexthop, NHA_OIF));
    });
    match nexthops {
        // Kernels before 5.3 have no such objects.
        Err(error) if error.raw_os_error() != Some(libc::EOPNOTSUPP) => Err(error),
        _ => Ok(indices),
    }
}

/// The index of each interface in the namespace `other` that one in this namespace sits on.
pub fn lower_interfaces_in(other: BorrowedFd<'_>) -> io::Result<BTreeSet<u32>> {
    let (ifinfomsg, mut lowers) = ([0; 16], Vec::new());
    request(
        libc::RTM_GETLINK,
        libc::NLM_F_DUMP,
        &ifinfomsg,
        &[],
        |link| {
            lowers.extend(number(link, libc::IFLA_LINK_NETNSID).zip(number(link, libc::IFLA_LINK)));
        },
    )?;
    // This has to come second, because the dump is what gives `other` an id in this namespace.
    let (rtgenmsg, mut id) = ([0; 4], None);
    let descriptor = [(NETNSA_FD, other.as_raw_fd().cast_unsigned())];
    request(
        libc::RTM_GETNSID,
        libc::NLM_F_ACK,
        &rtgenmsg,
        &descriptor,
        |reply| {
            id = number(reply, NETNSA_NSID);
        },
    )?;
    lowers.retain(|&(namespace, _)| Some(namespace) == id);
    Ok(lowers.into_iter().map(|(_, index)| index).collect())
}

/// Sends a request, and calls `visit` with the attributes of each reply. A reply's attributes come
/// after a structure of the same size as the request's `header`.
fn request(
    kind: u16,
    flag: libc::c_int,
    header: &[u8],
    attributes: &[(u16, u32)],
    mut visit: impl FnMut(&[u8]),
) -> io::Result<()> {
    let mut message = [&[0; MESSAGE_HEADER], header].concat();
    for (kind, value) in attributes {
        message.extend((ATTRIBUTE_HEADER as u16 + 4).to_ne_bytes());
        message.extend(kind.to_ne_bytes());
        message.extend(value.to_ne_bytes());
    }
    let (len, flags) = (message.len() as u32, (libc::NLM_F_REQUEST | flag) as u16);
    message[..4].copy_from_slice(&len.to_ne_bytes());
    message[4..6].copy_from_slice(&kind.to_ne_bytes());
    message[6..8].copy_from_slice(&flags.to_ne_bytes());
    // Protocol 0 is NETLINK_ROUTE.
    let socket = socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        None,
    )?;
    send(&socket, &message, SendFlags::empty())?;

    let mut datagram = vec![0; LONGEST_DATAGRAM];
    loop {
        let (received, _) = recv(&socket, &mut datagram[..], RecvFlags::empty())?;
        for reply in records(&datagram[..received], MESSAGE_HEADER) {
            if let libc::NLMSG_DONE | libc::NLMSG_ERROR = u16_at(reply, 4).into() {
                return match u32_at(reply, MESSAGE_HEADER).unwrap_or(0).cast_signed() {
                    0 => Ok(()),
                    status => Err(io::Error::from_raw_os_error(-status)),
                };
            }
            visit(
                reply
                    .get(MESSAGE_HEADER + header.len()..)
                    .unwrap_or_default(),
            );
        }
    }
}

fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let found = records(attributes, ATTRIBUTE_HEADER).find(|record| u16_at(record, 2) == kind);
    Some(&found?[ATTRIBUTE_HEADER..])
}

fn number(attributes: &[u8], kind: u16) -> Option<u32> {
    u32_at(attribute(attributes, kind)?, 0)
}

/// Splits messages, attributes or hops. Each starts with its own length, and is padded to a
/// multiple of four bytes. Only a message's length has 32 bits.
fn records(mut bytes: &[u8], header_len: usize) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let header = bytes.get(..header_len)?;
        let len = match header_len {
            MESSAGE_HEADER => u32_at(header, 0)? as usize,
            _ => u16_at(header, 0).into(),
        };
        let record = bytes.get(..len).filter(|_| len >= header_len)?;
        bytes = bytes.get(len.next_multiple_of(4)..).unwrap_or_default();
        Some(record)
    })
}

fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_ne_bytes([bytes[at], bytes[at + 1]])
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}
