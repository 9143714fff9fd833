//! What a card is asked to do to a packet that it sends.

/// The argument of [`Packet::set_offloads`](crate::Packet::set_offloads). The default asks for nothing.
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
