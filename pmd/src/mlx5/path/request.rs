//! Writing send requests.
//!
//! A request is a control segment, an Ethernet segment and, for each frame, a pointer or its bytes.
#![allow(unsafe_code)]

use std::ops::RangeInclusive;

use super::send_setup::{L2_INLINE, SendQueue, SendSetup};
use crate::bus::barrier;
use crate::layout::{Layout, Value};
use crate::mem::Packet;
use crate::mlx5::layout::descriptors::*;
use crate::queue::{Kernels, Outbox, batch_for, data_segment};

/// The control and the Ethernet segment.
const HEADER_SEGMENTS: usize = 2;
const INLINE_START: usize = EthernetSegment::inline_start.offset;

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
    /// A request asks for a completion once this many buffers wait for one.
    pub batch: usize,
    /// How much of every frame the card needs inline.
    pub head_len: usize,
    /// The lengths of the frames that are inlined whole.
    copied: RangeInclusive<usize>,
    /// The size of a multi-packet request, or of one pointer's where there are none.
    max_segments: usize,
    /// Whether requests hold nothing but pointers.
    pub plain: bool,
    lkey: u32,
}

impl Writer {
    pub fn new(sq: SendQueue, setup: &SendSetup) -> Writer {
        let (common, head_len) = (&setup.common, setup.inline_bytes());
        // DPDK inlines no frame that is only a header.
        let copied = L2_INLINE + 1..=common.options.inline_max;
        Writer {
            sq,
            newest: 0,
            batch: match common.config.timestamps {
                Some(_) => 0,
                None => batch_for(common.config.tx_ring),
            },
            plain: head_len == 0 && copied.is_empty(),
            head_len,
            copied,
            max_segments: (setup.multi_packet_segments()).unwrap_or(HEADER_SEGMENTS + 1),
            lkey: common.key.lkey,
        }
    }

    /// Posts one request of pointers. `None` if a packet is out of bounds.
    #[inline(always)]
    pub fn post_pointers(
        &mut self,
        out: &mut Outbox,
        packets: &[Packet],
        kernels: Kernels,
    ) -> Option<usize> {
        let wanted = (HEADER_SEGMENTS + packets.len()).min(self.max_segments);
        let request = (self.sq.segments).run(first_segment(out), wanted.min(free_segments(out)));
        let [_control, ethernet, pointers @ ..] = request else {
            return Some(0);
        };
        let bounds = out.bounds;
        let slots = out.vacant(pointers.len());
        let count = slots.len();
        if count == 0 {
            return Some(0);
        }
        let bytes = kernels.describe(&packets[..count], bounds, self.lkey, pointers, slots)?;
        ethernet.write(0, &EthernetSegment::ZERO.to_array::<SEGMENT>());
        // SAFETY: `describe` found the packets to be of this pool, and the caller forgets them.
        unsafe { out.lend(count) };
        out.counters.count(count, bytes);
        let opcode = if count > 1 {
            WQE_MULTI_PACKET
        } else {
            WQE_SEND
        };
        self.close(out, opcode, HEADER_SEGMENTS + count, false);
        Some(count)
    }

    /// Posts one pointer in one block, and asks for no completion.
    ///
    /// # Safety
    ///
    /// The packet is in bounds, a block and a loan are left, and the caller forgets the packet.
    #[inline(always)]
    pub unsafe fn post_lone(&mut self, out: &mut Outbox, packet: &Packet) {
        let (buffer, len, _) = packet.fields();
        let block = self
            .sq
            .segments
            .group::<{ BLOCK_SEGMENTS as usize }>(out.head);
        let control = self.control(out.head, WQE_SEND, HEADER_SEGMENTS + 1, false);
        block[0].write(0, &control);
        block[1].write(0, &EthernetSegment::ZERO.to_array::<SEGMENT>());
        block[2].write(0, &data_segment(buffer.address(), len, self.lkey));
        self.newest = doorbell_value(control);
        out.head = out.head.wrapping_add(1);
        // SAFETY: as the caller says.
        unsafe { out.lend_one(buffer) };
        out.counters.count(1, len as usize);
    }

    /// Posts requests that may have bytes inline.
    #[inline(never)]
    pub fn post_inline(&mut self, out: &mut Outbox, packets: &[Packet]) -> usize {
        let packets = &packets[..packets.len().min(out.loans_left())];
        let (count, bytes) = match packets.len() > 1 && self.max_segments > HEADER_SEGMENTS + 1 {
            true => self.write_mixed(out, packets),
            false => self.write_singles(out, packets),
        };
        out.counters.count(count, bytes);
        count
    }

    /// Writes one multi-packet request, and returns its packets and bytes. There are loans for all.
    #[inline(always)]
    fn write_mixed(&mut self, out: &mut Outbox, packets: &[Packet]) -> (usize, usize) {
        let (ring, first) = (&self.sq.segments, first_segment(out));
        let limit = self.max_segments.min(free_segments(out));
        let (mut segments, mut count, mut bytes) = (HEADER_SEGMENTS, 0, 0);
        for packet in packets {
            let ((buffer, len, _), copied) = (packet.fields(), self.copied.contains(&packet.len()));
            let inline = InlineSegment::SIZE + packet.len();
            let needed = if copied { inline.div_ceil(SEGMENT) } else { 1 };
            if !out.bounds.admits(packet) || segments + needed > limit {
                break;
            }
            let index = first.wrapping_add(segments as u32);
            if copied {
                let start = InlineSegment {
                    inline: true,
                    byte_count: len,
                };
                (ring.at(index)).write(0, &start.to_array::<{ InlineSegment::SIZE }>());
                ring.write_across(index, InlineSegment::SIZE, packet);
            } else {
                (ring.at(index)).write(0, &data_segment(buffer.address(), len, self.lkey));
            }
            // SAFETY: there is a loan for it, it is of this pool, and the caller forgets it.
            unsafe { out.lend_one(buffer) };
            (segments, count, bytes) = (segments + needed, count + 1, bytes + packet.len());
        }
        if count > 0 {
            (ring.at(first.wrapping_add(1))).write(0, &EthernetSegment::ZERO.to_array::<SEGMENT>());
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
            unsafe { out.lend_one(packet.buffer()) };
            let place = (packet.buffer().address(), packet.len(), self.lkey);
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
        let (ring, first) = (&self.sq.segments, first_segment(out));
        let ethernet = EthernetSegment {
            inline_size: head.len() as u16,
            ..EthernetSegment::ZERO
        };
        (ring.at(first + 1)).write(0, &ethernet.to_array::<SEGMENT>());
        ring.write_across(first + 1, INLINE_START, head);
        if len > head.len() {
            let rest = data_segment(address + head.len() as u64, (len - head.len()) as u32, lkey);
            (ring.at(first.wrapping_add(segments_for(head.len(), 0) as u32))).write(0, &rest);
        }
        segments_for(head.len(), len)
    }

    #[inline(always)]
    fn control(&self, index: u32, opcode: u8, segments: usize, signal: bool) -> [u8; SEGMENT] {
        ControlSegment {
            index: index as u16,
            opcode,
            sqn: self.sq.object.number,
            segments: segments as u8,
            fm_ce_se: if signal { SIGNALLED } else { 0 },
        }
        .to_array()
    }

    /// Writes the control segment of a request whose other segments are in place.
    #[inline(always)]
    pub fn close(&mut self, out: &mut Outbox, opcode: u8, segments: usize, signal: bool) {
        let (index, signal) = (out.head, signal || out.uncovered() >= self.batch);
        let control = self.control(index, opcode, segments, signal);
        self.sq.segments.at(first_segment(out)).write(0, &control);
        self.newest = doorbell_value(control);
        out.head = index.wrapping_add((segments as u32).div_ceil(BLOCK_SEGMENTS));
        if signal {
            out.mark(index as u16);
        }
    }

    #[inline(always)]
    pub fn ring_doorbell(&self, out: &Outbox) {
        let (head, newest) = (out.head, self.newest);
        // The card may fetch the requests as soon as it sees the counter.
        barrier::to_device();
        self.sq.record.publish(QueueRecord::send, head);
        self.sq.doorbell.ring(newest);
    }
}

#[inline(always)]
fn doorbell_value(control: [u8; SEGMENT]) -> u64 {
    u64::from_ne_bytes(std::array::from_fn(|i| control[i]))
}

/// The blocks that requests may take, leaving one for a flush.
#[inline(always)]
pub(super) fn free_blocks(out: &Outbox) -> usize {
    out.room().saturating_sub(1)
}

#[inline(always)]
fn free_segments(out: &Outbox) -> usize {
    free_blocks(out) * BLOCK_SEGMENTS as usize
}

#[inline(always)]
fn first_segment(out: &Outbox) -> u32 {
    out.head.wrapping_mul(BLOCK_SEGMENTS)
}
