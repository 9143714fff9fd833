//! What a packet's offloads mean for its WQE: checksum flags, a VLAN tag, and TSO.

use super::layout::descriptors::EthernetSegment;
use crate::datapath::PacketBounds;
use crate::ether::{HEADER_LEN, QueueError, VLAN_TAG_LEN};
use crate::layout::Value;
use crate::mem::{Offloads, Packet};

/// The most inline header bytes of a packet with TSO, with an inserted tag, as in DPDK.
pub(super) const MAX_INLINE_HEADERS: usize = 192;
const MAC_ADDRESSES_LEN: usize = 12;
const ETHERTYPE_VLAN: u16 = 0x8100;
const ETHERTYPE_QINQ: u16 = 0x88a8;

/// The send offloads that a card has.
#[derive(Clone, Copy)]
pub(super) struct TxOffloadCaps {
    pub checksums: bool,
    /// The most TCP data in one packet with TSO. `None` without TSO.
    pub max_tso_data: Option<usize>,
}

/// How one packet with offloads is laid out in a SEND or LSO WQE.
pub(super) struct OffloadedWqe {
    pub ethernet: EthernetSegment,
    /// How many of the packet's first bytes go inline, not counting an inserted tag.
    pub inline_len: usize,
    pub tag_len: usize,
    /// What the card will put on the wire.
    pub frames: usize,
    pub bytes: usize,
}

impl TxOffloadCaps {
    /// Whether the packet may go in a multi-packet WQE, which can compute checksums and no more.
    #[inline(always)]
    pub fn allow_multi_packet(self, packet: &Packet) -> bool {
        let offloads = packet.offloads();
        let checksums = self.checksums || !(offloads.ip_checksum || offloads.l4_checksum);
        checksums && offloads.vlan.is_none() && offloads.segment_size.is_none()
    }

    /// Lays out a packet that `extra` bytes of a region follow, on a card that needs `min_inline`
    /// bytes of every frame inline.
    pub fn lay_out(
        self,
        packet: &Packet,
        extra: usize,
        min_inline: usize,
        bounds: &PacketBounds,
    ) -> Result<OffloadedWqe, QueueError> {
        let (offloads, len) = (packet.offloads(), packet.len() + extra);
        let mut ethernet = checksum_flags(offloads);
        if (ethernet.l3_csum || ethernet.l4_csum) && !self.checksums {
            return Err(QueueError::Unsupported);
        }
        // Like Linux, the driver inserts a tag into the inline headers, which then need the addresses.
        let tag_len = offloads.vlan.map_or(0, |_| VLAN_TAG_LEN);
        let mut inline_len = min_inline
            .max(offloads.vlan.map_or(0, |_| HEADER_LEN))
            .min(len);
        let (mut longest_frame, mut frames) = (len, 1);
        if let Some(mss) = offloads.segment_size {
            let max_data = self.max_tso_data.ok_or(QueueError::Unsupported)?;
            // The card repeats the inline bytes in each segment, so they are exactly the headers.
            inline_len = tcp_headers_len(packet).ok_or(QueueError::BadPacket)?;
            let data = len - inline_len;
            if mss == 0 || data > max_data || inline_len + tag_len > MAX_INLINE_HEADERS {
                return Err(QueueError::BadPacket);
            } else if data > 0 {
                ethernet.mss = mss;
                longest_frame = inline_len + data.min(mss.into());
                frames = data.div_ceil(mss.into());
            }
        }
        if packet.len() < HEADER_LEN || !bounds.fits(longest_frame + tag_len) {
            return Err(QueueError::BadPacket);
        }
        let bytes = len + tag_len + (frames - 1) * (inline_len + tag_len);
        Ok(OffloadedWqe {
            ethernet,
            inline_len,
            tag_len,
            frames,
            bytes,
        })
    }
}

/// An Ethernet segment that asks for the checksums of `offloads`. TSO needs both.
#[inline(always)]
pub(super) fn checksum_flags(offloads: Offloads) -> EthernetSegment {
    let tso = offloads.segment_size.is_some();
    EthernetSegment {
        l3_csum: offloads.ip_checksum || tso,
        l4_csum: offloads.l4_checksum || tso,
        ..EthernetSegment::ZERO
    }
}

/// Moves the MAC addresses, which lie one tag's length into `headers`, to its start, and puts an
/// 802.1Q tag after them.
pub(super) fn insert_vlan_tag(headers: &mut [u8], tci: u16) {
    headers.copy_within(VLAN_TAG_LEN..VLAN_TAG_LEN + MAC_ADDRESSES_LEN, 0);
    let tag = [ETHERTYPE_VLAN, tci].map(u16::to_be_bytes);
    headers[MAC_ADDRESSES_LEN..][..VLAN_TAG_LEN].copy_from_slice(tag.as_flattened());
}

/// The length of the headers up to the end of TCP's, if the frame has them all.
fn tcp_headers_len(frame: &[u8]) -> Option<usize> {
    const TCP: u8 = 6;
    /// The "more fragments" flag and the fragment offset of an IPv4 header.
    const FRAGMENT: u16 = 0x3fff;
    let byte = |at: usize| frame.get(at).copied();
    let word = |at: usize| Some(u16::from_be_bytes([byte(at)?, byte(at + 1)?]));
    let mut ethertype = MAC_ADDRESSES_LEN;
    while matches!(word(ethertype)?, ETHERTYPE_VLAN | ETHERTYPE_QINQ) {
        ethertype += VLAN_TAG_LEN;
    }
    let ip = ethertype + 2;
    let ip_len = match word(ethertype)? {
        0x0800 if byte(ip + 9)? == TCP && word(ip + 6)? & FRAGMENT == 0 => {
            usize::from(byte(ip)? & 15) * 4
        }
        0x86dd if byte(ip + 6)? == TCP => 40,
        _ => return None,
    };
    let tcp_len = usize::from(byte(ip + ip_len + 12)? >> 4) * 4;
    Some(ip + ip_len + tcp_len).filter(|&end| ip_len.min(tcp_len) >= 20 && end <= frame.len())
}
