//! Writing send requests.
//!
//! A request is a control segment, an Ethernet segment and, for each frame, a pointer or its bytes.
#![allow(unsafe_code)]

use std::ops::RangeInclusive;

use super::offload::{Limits, checksums};
use super::send_setup::{L2_INLINE, SendQueue, SendSetup};
use crate::datapath::{Kernels, Outbox, data_segment};
use crate::layout::{Layout, Value};
use crate::mem::{Entry, Packet};
use crate::mlx5::layout::descriptors::*;

/// The control and the Ethernet segment.
const HEADER_SEGMENTS: usize = 2;
pub(super) const INLINE_START: usize = EthernetSegment::inline_start.offset;
const NO_OFFLOADS: [u8; EthernetSegment::SIZE] = [0; _];

#[inline(always)]
pub(super) fn blocks_for(segments: usize) -> usize {
    (segments - 1) / BLOCK_SEGMENTS as usize + 1
}

/// The segments of a request for one frame, of which `inline` bytes are inside it.
#[inline(always)]
pub(super) fn segments_for(inline: usize, len: usize) -> usize {
    1 + (INLINE_START + inline).div_ceil(SEGMENT) + usize::from(len > inline)
}

/// The longest frame that fits inside either kind of request.
pub(super) fn longest_inline(segments: usize) -> usize {
    (segments - HEADER_SEGMENTS) * SEGMENT - InlineSegment::SIZE
}

/// Each `post` method takes packets from the front, as far as they are in bounds and there is room.
/// It returns how many, and the caller has to forget those.
pub(super) struct Writer {
    pub sq: SendQueue,
    /// The first eight bytes of the newest request, which are what the doorbell takes.
    newest: u64,
    /// How much of every frame the card needs inline.
    pub head_len: usize,
    /// The lengths of the frames that are inlined whole.
    copied: RangeInclusive<usize>,
    /// The size of a multi-packet request, or of one pointer's where there are none.
    max_segments: usize,
    /// How many packets a request of nothing but pointers may have; none where bytes go inline.
    pub max_pointers: usize,
    pub lkey: u32,
    pub limits: Limits,
}

impl Writer {
    pub fn new(sq: SendQueue, setup: &SendSetup) -> Writer {
        let (common, head_len) = (&setup.common, setup.inline_bytes());
        // DPDK inlines no frame that is only a header.
        let copied = L2_INLINE + 1..=common.options.inline_max;
        let max_segments = (setup.multi_packet_segments()).unwrap_or(HEADER_SEGMENTS + 1);
        Writer {
            sq,
            newest: 0,
            max_pointers: match head_len == 0 && copied.is_empty() {
                true => max_segments - HEADER_SEGMENTS,
                false => 0,
            },
            head_len,
            copied,
            max_segments,
            lkey: common.key.lkey,
            limits: setup.limits(),
        }
    }

    /// How many packets [`post_pointers`](Writer::post_pointers) has room for.
    pub fn pointer_room(&self, out: &mut Outbox) -> usize {
        let segments =
            self.sq.blocks.run(out.head, free_blocks(out)).len() * BLOCK_SEGMENTS as usize;
        let pointers = segments.saturating_sub(HEADER_SEGMENTS);
        out.vacant(pointers.min(self.max_pointers)).len()
    }

    /// Posts all of the packets, at least one, in one request of pointers, or else none of them.
    /// With `ring` it also rings the doorbell.
    #[inline(always)]
    pub fn post_pointers(
        &mut self,
        out: &mut Outbox,
        packets: &[Packet],
        ring: bool,
        kernels: Kernels,
    ) -> Option<()> {
        let (count, segments) = (packets.len(), HEADER_SEGMENTS + packets.len());
        if count > self.max_pointers || blocks_for(segments) >= out.room() {
            return None;
        }
        let request = self.sq.blocks.whole_run(out.head, blocks_for(segments))?;
        let ([control, ethernet], pointers) = Entry::split(request).split_first_chunk()?;
        let (slots, bounds) = out.whole_vacant(count)?;
        // SAFETY: the blocks hold `segments`, of which these are all but the first two.
        let pointers = unsafe { pointers.get_unchecked(..count) };
        let (described, bytes) = kernels.describe(packets, bounds, self.lkey, pointers, slots);
        if described != count {
            return None;
        }
        ethernet.write(0, &NO_OFFLOADS);
        if count > 1 {
            ethernet.prefetch::<17>();
        }
        // SAFETY: `describe` found the packets to be of this pool, and the caller forgets them.
        unsafe { out.lend(count) };
        let opcode = if count > 1 {
            WQE_MULTI_PACKET
        } else {
            WQE_SEND
        };
        let newest = self.write_control(out, control, opcode, segments, false);
        match ring {
            true => self.sq.ring_doorbell(out.head, newest),
            false => self.newest = newest,
        }
        out.counters.count(count, bytes);
        Some(())
    }

    /// Posts requests that may have bytes inline, or checksums. The first packet is of this pool.
    /// `None` if it needs more.
    #[inline(never)]
    pub fn post_inline(&mut self, out: &mut Outbox, packets: &[Packet]) -> Option<usize> {
        let (first, loans) = (&packets[0], out.loans_left());
        let multiple = self.max_segments > HEADER_SEGMENTS + 1 && packets.len() > 1;
        let packets = &packets[..packets.len().min(loans)];
        let (count, bytes) =
            if multiple && self.limits.can_share(first) && out.bounds.fits(first.len()) {
                self.write_mixed(out, packets, first)
            } else if out.bounds.admits(first) {
                self.write_singles(out, packets)
            } else {
                return None;
            };
        out.counters.count(count, bytes);
        Some(count)
    }

    /// Writes one multi-packet request for packets that ask for the same as `first`, which is of
    /// this pool. Returns its packets and bytes. There are loans for all.
    #[inline(always)]
    fn write_mixed(
        &mut self,
        out: &mut Outbox,
        packets: &[Packet],
        first: &Packet,
    ) -> (usize, usize) {
        let limit = self.max_segments.min(free_segments(out));
        let (mut segments, mut count, mut bytes) = (HEADER_SEGMENTS, 0, 0);
        for packet in packets {
            let (len, copied) = (packet.len() as u32, self.copied.contains(&packet.len()));
            let inline = InlineSegment::SIZE + packet.len();
            let needed = if copied { inline.div_ceil(SEGMENT) } else { 1 };
            if packet.fields().2 != first.fields().2
                || !out.bounds.allows(len)
                || segments + needed > limit
            {
                break;
            }
            let segment = self.segment(out, segments);
            if copied {
                let start = InlineSegment {
                    inline: true,
                    byte_count: len,
                };
                segment.write(0, &start.to_array::<{ InlineSegment::SIZE }>());
                (self.sq.blocks).write_across(
                    out.head,
                    segments * SEGMENT + InlineSegment::SIZE,
                    packet,
                );
            } else {
                segment.write(0, &data_segment(packet.address(), len, self.lkey));
            }
            // SAFETY: there is a loan for it, it is of this pool, and the caller forgets it.
            unsafe { out.lend_one(packet.buffer()) };
            (segments, count, bytes) = (segments + needed, count + 1, bytes + packet.len());
        }
        if count > 0 {
            (self.segment(out, 1)).write(0, &checksums(first.offloads()).to_array::<SEGMENT>());
            self.close(out, WQE_MULTI_PACKET, segments, false);
        }
        (count, bytes)
    }

    /// The same, with a request for each packet.
    #[inline(always)]
    fn write_singles(&mut self, out: &mut Outbox, packets: &[Packet]) -> (usize, usize) {
        let (mut count, mut bytes) = (0, 0);
        for packet in packets {
            let head_len = match self.copied.contains(&packet.len()) {
                true => packet.len(),
                false => self.head_len.min(packet.len()),
            };
            if !out.bounds.admits(packet)
                || segments_for(head_len, packet.len()) > free_segments(out)
            {
                break;
            }
            // SAFETY: there is a loan for it, it is of this pool, and the caller forgets it.
            unsafe { out.lend_one(packet.fields().0) };
            let place = (packet.address(), packet.len(), self.lkey);
            // With a constant length, ConnectX-4's header is copied without a call.
            let segments = match head_len {
                L2_INLINE => self.write_frame(out, &packet[..L2_INLINE], place),
                _ => self.write_frame(out, &packet[..head_len], place),
            };
            self.close(out, WQE_SEND, segments, false);
            (count, bytes) = (count + 1, bytes + packet.len());
        }
        (count, bytes)
    }

    /// Writes all but the control segment of a request for one frame, which starts with `head`.
    /// Returns how many segments the request has.
    #[inline(always)]
    pub fn write_frame(
        &self,
        out: &Outbox,
        head: &[u8],
        (address, len, lkey): (u64, usize, u32),
    ) -> usize {
        let ethernet = EthernetSegment {
            inline_size: head.len() as u16,
            ..EthernetSegment::ZERO
        };
        self.segment(out, 1)
            .write(0, &ethernet.to_array::<SEGMENT>());
        (self.sq.blocks).write_across(out.head, SEGMENT + INLINE_START, head);
        if len > head.len() {
            let rest = data_segment(address + head.len() as u64, (len - head.len()) as u32, lkey);
            self.segment(out, segments_for(head.len(), 0))
                .write(0, &rest);
        }
        segments_for(head.len(), len)
    }

    /// A segment of the next request.
    #[inline(always)]
    pub fn segment(&self, out: &Outbox, nth: usize) -> &Entry<SEGMENT> {
        let block = (self.sq.blocks).at(out.head.wrapping_add(nth as u32 / BLOCK_SEGMENTS));
        &Entry::split(std::slice::from_ref(block))[nth % BLOCK_SEGMENTS as usize]
    }

    /// Finishes a request whose other segments are in place.
    #[inline(always)]
    pub fn close(&mut self, out: &mut Outbox, opcode: u8, segments: usize, signal: bool) {
        self.newest = self.write_control(out, self.segment(out, 0), opcode, segments, signal);
    }

    /// Returns what the doorbell takes.
    #[inline(always)]
    fn write_control(
        &self,
        out: &mut Outbox,
        control: &Entry<SEGMENT>,
        opcode: u8,
        segments: usize,
        signal: bool,
    ) -> u64 {
        let index = out.head;
        out.head = index.wrapping_add(blocks_for(segments) as u32);
        let mut fields = ControlSegment {
            index: index as u16,
            opcode,
            sqn: self.sq.object.number,
            segments: segments as u8,
            fm_ce_se: 0,
        };
        if signal || out.mark_is_due() {
            fields.fm_ce_se = SIGNALLED;
            out.mark(index as u16);
        }
        let [first, second] = fields.to_words();
        control.write(0, &first.to_ne_bytes());
        control.write(8, &second.to_ne_bytes());
        first
    }

    #[inline(always)]
    pub fn ring_doorbell(&self, out: &Outbox) {
        self.sq.ring_doorbell(out.head, self.newest);
    }
}

/// The blocks that requests may take, leaving one for a flush.
#[inline(always)]
pub(super) fn free_blocks(out: &Outbox) -> usize {
    out.room().saturating_sub(1)
}

#[inline(always)]
pub(super) fn free_segments(out: &Outbox) -> usize {
    free_blocks(out) * BLOCK_SEGMENTS as usize
}
