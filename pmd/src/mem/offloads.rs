//! What a card is asked to do to a packet that it sends.

use crate::setters::setters;

/// What the card does to one packet as it sends it. The default asks for nothing.
///
/// ```
/// # use mlx_pmd::{Offloads, Packet};
/// fn finish_on_the_card(packet: &mut Packet) {
///     let checksums = Offloads::default().with_ip_checksum(true).with_l4_checksum(true);
///     packet.set_offloads(checksums.with_vlan(100));
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Offloads {
    /// Fill in the checksum of the IPv4 header.
    pub ip_checksum: bool,
    /// Fill in the checksum of TCP or UDP, whatever the field holds.
    pub l4_checksum: bool,
    /// Insert an 802.1Q tag with this priority and id after the addresses.
    pub vlan: Option<u16>,
    /// Cut a TCP packet into segments with at most this many bytes of data (TSO), and fill in their
    /// lengths, sequence numbers and checksums.
    pub segment_size: Option<u16>,
}

setters! {
    Offloads {
        with_ip_checksum(ip_checksum: bool);
        with_l4_checksum(l4_checksum: bool);
        with_vlan(vlan: impl Into<Option<u16>>);
        with_segment_size(segment_size: impl Into<Option<u16>>);
    }
}
