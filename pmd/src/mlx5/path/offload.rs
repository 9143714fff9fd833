//! Requests for one packet that asks for offloads, or goes on in a region.
#![allow(unsafe_code)]

use std::ops::Range;

use super::request::{INLINE_START, Writer, blocks_for, free_segments, segments_for};
use crate::datapath::{Outbox, data_segment};
use crate::ether::HEADER_LEN;
use crate::layout::{Layout, Value};
use crate::mem::{Offloads, Packet};
use crate::mlx5::layout::descriptors::*;
use crate::reg::Registration;

/// The most header bytes of a segmented packet, with an inserted tag, as in DPDK.
const MAX_HEADERS: usize = 192;
const ADDRESSES: usize = 12;
const TAG: usize = 4;
const CUSTOMER_TAG: u16 = 0x8100;

/// What the card offers.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub checksums: bool,
    /// The most data in a packet that it segments.
    pub segmented: Option<usize>,
}

impl Limits {
    /// Whether a multi-packet request can do what the packet asks for.
    #[inline(always)]
    pub fn can_share(self, packet: &Packet) -> bool {
        let asked = packet.offloads();
        let checksums = self.checksums || !(asked.ip_checksum || asked.l4_checksum);
        checksums && asked.vlan.is_none() && asked.segment_size.is_none()
    }
}

/// Why a packet was not posted.
pub(super) enum Refusal {
    Full,
    Unsupported,
    /// It cannot become frames of an allowed length.
    Malformed,
}

#[inline(always)]
pub(super) fn checksums(offloads: Offloads) -> EthernetSegment {
    let segmented = offloads.segment_size.is_some();
    EthernetSegment {
        l3_csum: offloads.ip_checksum || segmented,
        l4_csum: offloads.l4_checksum || segmented,
        ..EthernetSegment::ZERO
    }
}

/// The length of the headers up to the end of TCP's, if the frame has them all.
fn tcp_headers(frame: &[u8]) -> Option<usize> {
    const TCP: u8 = 6;
    let byte = |at: usize| frame.get(at).copied();
    let word = |at: usize| Some(u16::from_be_bytes([byte(at)?, byte(at + 1)?]));
    let mut kind = ADDRESSES;
    while matches!(word(kind)?, CUSTOMER_TAG | 0x88a8) {
        kind += TAG;
    }
    let ip = kind + 2;
    let ip_len = match word(kind)? {
        // A fragment has more after it, or an offset.
        0x0800 if byte(ip + 9)? == TCP && word(ip + 6)? & 0x3fff == 0 => {
            usize::from(byte(ip)? & 15) * 4
        }
        0x86dd if byte(ip + 6)? == TCP => 40,
        _ => return None,
    };
    let tcp_len = usize::from(byte(ip + ip_len + 12)? >> 4) * 4;
    Some(ip + ip_len + tcp_len).filter(|&end| ip_len.min(tcp_len) >= 20 && end <= frame.len())
}

impl Writer {
    /// Posts a packet of this pool, which the caller then has to forget. `payload` is inside its
    /// region, which the caller has to hold.
    pub fn post_offloaded(
        &mut self,
        out: &mut Outbox,
        packet: &Packet,
        payload: Option<(&Registration, &Range<usize>)>,
        signal: bool,
    ) -> Result<(), Refusal> {
        let offloads = packet.offloads();
        let (mut ethernet, tag) = (checksums(offloads), offloads.vlan.map_or(0, |_| TAG));
        if (ethernet.l3_csum || ethernet.l4_csum) && !self.limits.checksums {
            return Err(Refusal::Unsupported);
        }
        let len = packet.len() + payload.map_or(0, |(_, range)| range.len());
        // Like Linux, this inserts a tag into the inline bytes.
        let mut head_len = self
            .head_len
            .max(if tag > 0 { HEADER_LEN } else { 0 })
            .min(len);
        let (mut longest, mut frames) = (len, 1);
        if let Some(size) = offloads.segment_size {
            let most = self.limits.segmented.ok_or(Refusal::Unsupported)?;
            head_len = tcp_headers(packet).ok_or(Refusal::Malformed)?;
            let data = len - head_len;
            if size == 0 || data > most || head_len + tag > MAX_HEADERS {
                return Err(Refusal::Malformed);
            } else if data > 0 {
                ethernet.mss = size;
                (longest, frames) = (head_len + data.min(size.into()), data.div_ceil(size.into()));
            }
        }
        if packet.len() < HEADER_LEN || !out.bounds.fits(longest + tag) {
            return Err(Refusal::Malformed);
        }

        // The inline bytes may reach into the payload, and each part may have some left after them.
        let own = head_len.min(packet.len());
        let rest = (packet.address() + own as u64, packet.len() - own, self.lkey);
        let far = payload.map_or((0, 0, 0), |(region, range)| {
            let start = range.start + head_len - own;
            (
                region.dma_region.address() + start as u64,
                range.end - start,
                region.lkey,
            )
        });
        let pointers = [rest, far].into_iter().filter(|&(_, len, _)| len > 0);
        let first_pointer = segments_for(head_len + tag, 0);
        let segments = first_pointer + pointers.clone().count();
        if segments > free_segments(out) || out.loans_left() == 0 {
            return Err(Refusal::Full);
        }

        let head = &mut [0; MAX_HEADERS][..head_len + tag];
        head[tag..][..own].copy_from_slice(&packet[..own]);
        if let Some((region, range)) = payload {
            // SAFETY: the caller's borrow of the region keeps other threads from writing it.
            unsafe { region.dma_region.read(range.start, &mut head[tag + own..]) };
        }
        if let Some(control) = offloads.vlan {
            head.copy_within(TAG..TAG + ADDRESSES, 0);
            head[ADDRESSES..][..TAG]
                .copy_from_slice([CUSTOMER_TAG, control].map(u16::to_be_bytes).as_flattened());
        }
        ethernet.inline_size = head.len() as u16;
        (self.segment(out, 1)).write(0, &ethernet.to_array::<SEGMENT>());
        (self.sq.blocks).write_across(out.head, SEGMENT + INLINE_START, head);
        for (nth, (address, len, lkey)) in (first_pointer..).zip(pointers) {
            (self.segment(out, nth)).write(0, &data_segment(address, len as u32, lkey));
        }
        // SAFETY: there is a loan for it, it is of this pool, and the caller forgets it.
        unsafe { out.lend_one(packet.buffer()) };
        let opcode = if ethernet.mss != 0 {
            WQE_SEGMENTED
        } else {
            WQE_SEND
        };
        // Long requests could fill a short ring before the usual completion is asked for.
        self.close(out, opcode, segments, signal || blocks_for(segments) > 2);
        (out.counters).count(frames, len + tag + (frames - 1) * head.len());
        Ok(())
    }
}
