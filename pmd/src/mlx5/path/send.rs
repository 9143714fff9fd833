//! A send queue.
//!
//! A request is a control segment, an Ethernet segment and a pointer for each packet.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::cq;
use super::send_setup::{MAX_INLINE, SendQueue, SendSetup};
use crate::bus::barrier;
use crate::error::Result;
use crate::ether::{HEADER_LEN, QueueCounters, QueueError};
use crate::layout::{Layout, Value};
use crate::mem::{Burst, Packet};
use crate::mlx5::layout::descriptors::*;
use crate::queue::{Kernels, Outbox, batch_for, data_segment};
use crate::reg::Registration;

/// The control and the Ethernet segment.
const HEADER_SEGMENTS: usize = 2;
const INLINE_START: usize = EthernetSegment::inline_start.offset;

/// The segments of a request for one frame, of which `inline` bytes are inside it.
fn segments_for(inline: usize, len: usize) -> usize {
    1 + (INLINE_START + inline).div_ceil(SEGMENT) + usize::from(len > inline)
}

pub(crate) struct Sender {
    sq: SendQueue,
    pub out: Outbox,
    /// The first eight bytes of the newest request, which are what the doorbell takes.
    newest: u64,
    batch: usize,
    inline: usize,
    per_request: usize,
    lkey: u32,
    kernels: Kernels,
    setup: SendSetup,
}

impl Sender {
    pub(in crate::mlx5) fn create(
        setup: &SendSetup,
        counters: Arc<QueueCounters>,
    ) -> Result<Sender> {
        let common = &setup.common;
        Ok(Sender {
            sq: setup.queue()?,
            out: Outbox::new(common, HEADER_LEN, counters),
            newest: 0,
            batch: batch_for(common.config.tx_ring),
            inline: setup.inline_bytes(),
            per_request: setup.packets_per_request(),
            lkey: common.key.lkey,
            kernels: Kernels::choose(common.options.vector_send),
            setup: setup.clone(),
        })
    }

    /// A new SQ and CQ, which also helps where the CQ can no longer be trusted.
    pub fn replacement(&self) -> Result<Sender> {
        Sender::create(&self.setup, self.out.counters.clone())
    }

    #[inline]
    pub fn send(&mut self, burst: &mut Burst) -> Result<usize, QueueError> {
        if burst.is_empty() && self.out.fault.is_none() && !self.sq.cq.has_news() {
            return Ok(0);
        }
        self.work(burst)
    }

    fn work(&mut self, burst: &mut Burst) -> Result<usize, QueueError> {
        self.reap()?;
        let (start, mut taken, mut foreign) = (self.out.head, 0, false);
        while let rest @ [first, ..] = &burst[taken..] {
            let count = match self.post_pointers(rest) {
                Some(count) => count,
                None if first.pool() == self.out.bounds.pool() => self.post_one(first),
                None => {
                    foreign = true;
                    0
                }
            };
            if count == 0 {
                break;
            }
            taken += count;
        }
        burst.forget_first(taken);
        if self.out.head != start {
            self.ring_doorbell();
        }
        if foreign {
            Err(QueueError::ForeignPacket)
        } else {
            Ok(taken)
        }
    }

    pub fn send_from(
        &mut self,
        region: &Arc<Registration>,
        frames: &[Range<usize>],
    ) -> Result<usize, QueueError> {
        self.reap()?;
        let most = segments_for(self.inline, usize::MAX).next_multiple_of(BLOCK_SEGMENTS as usize);
        let frames = self
            .out
            .sendable(region, frames, self.free_segments() / most)?;
        for (nth, frame) in frames.iter().enumerate() {
            let head = &mut [0; MAX_INLINE][..self.inline.min(frame.len())];
            // SAFETY: `at` checks the range, and the caller's borrow of the region keeps other
            // threads from writing it.
            unsafe {
                let source = region.span.at(frame.start, head.len());
                source.copy_to_nonoverlapping(head.as_mut_ptr(), head.len());
            }
            let address = region.span.address() + frame.start as u64;
            let segments = self.write_frame(head, address, frame.len(), region.lkey);
            self.close_request(WQE_SEND, segments, nth + 1 == frames.len());
        }
        if !frames.is_empty() {
            self.out.pin(region, frames);
            self.ring_doorbell();
        }
        Ok(frames.len())
    }

    pub fn flush(&mut self) -> Result<usize, QueueError> {
        self.reap()?;
        self.out.loans.return_spare();
        // Other requests leave a block free for this one.
        if self.out.uncovered() > 0 {
            self.close_request(WQE_NOP, 1, true);
            self.ring_doorbell();
        }
        Ok(self.out.pending())
    }

    /// The segments that a request may take, leaving one block for [`flush`](Sender::flush).
    #[inline(always)]
    fn free_segments(&self) -> usize {
        self.out.room().saturating_sub(1) * BLOCK_SEGMENTS as usize
    }

    #[inline(always)]
    fn first_segment(&self) -> u32 {
        self.out.head.wrapping_mul(BLOCK_SEGMENTS)
    }

    /// Posts the first packets in one request that only points to them, and returns how many.
    /// `None` if they need a closer look.
    #[inline(always)]
    fn post_pointers(&mut self, packets: &[Packet]) -> Option<usize> {
        if self.inline != 0 {
            return None;
        }
        let wanted = HEADER_SEGMENTS + packets.len().min(self.per_request);
        let request = self
            .sq
            .segments
            .run(self.first_segment(), wanted.min(self.free_segments()));
        let [_control, ethernet, pointers @ ..] = request else {
            return Some(0);
        };
        let out = &mut self.out;
        let slots = out.loans.vacant(pointers.len());
        let count = slots.len();
        if count == 0 {
            return Some(0);
        }
        let bytes =
            self.kernels
                .describe(&packets[..count], out.bounds, self.lkey, pointers, slots)?;
        ethernet.write(0, &EthernetSegment::ZERO.to_array::<SEGMENT>());
        // SAFETY: `describe` found the packets to be of this pool, and the burst forgets them.
        unsafe { out.loans.lend(count) };
        out.counters.packets.add(count);
        out.counters.bytes.add(bytes);
        let opcode = if count > 1 {
            WQE_MULTI_PACKET
        } else {
            WQE_SEND
        };
        self.close_request(opcode, HEADER_SEGMENTS + count, false);
        Some(count)
    }

    /// Posts a packet of this pool in a request of its own, with its first bytes inline where the
    /// card needs them. Returns 0 if the queue is full, and else 1.
    fn post_one(&mut self, packet: &Packet) -> usize {
        if !self.out.bounds.allows(packet.len() as u32) {
            self.out.counters.errors.add(1);
            // SAFETY: the caller found the packet to be of this pool, and the burst forgets it.
            unsafe { self.out.loans.discard(packet.buffer()) };
            return 1;
        }
        let head = &packet[..self.inline.min(packet.len())];
        if self.free_segments() < segments_for(head.len(), packet.len()) {
            return 0;
        }
        let [slot] = self.out.loans.vacant(1) else {
            return 0;
        };
        *slot = packet.buffer();
        // SAFETY: as above.
        unsafe { self.out.loans.lend(1) };
        let segments = self.write_frame(head, packet.buffer().address(), packet.len(), self.lkey);
        self.out.counters.packets.add(1);
        self.out.counters.bytes.add(packet.len());
        self.close_request(WQE_SEND, segments, false);
        1
    }

    /// Writes all but the control segment of a request for one frame, which starts with `head`.
    /// Returns how many segments the request has.
    #[inline(always)]
    fn write_frame(&self, head: &[u8], address: u64, len: usize, lkey: u32) -> usize {
        let mut bytes = [0; (INLINE_START + MAX_INLINE).next_multiple_of(SEGMENT)];
        let ethernet = EthernetSegment {
            inline_size: head.len() as u16,
            ..EthernetSegment::ZERO
        };
        ethernet.encode(&mut bytes);
        bytes[INLINE_START..][..head.len()].copy_from_slice(head);
        let first = self.first_segment();
        let segment = |nth: usize| self.sq.segments.at(first.wrapping_add(nth as u32));
        let pointer = segments_for(head.len(), 0);
        for (nth, bytes) in (1..pointer).zip(bytes.as_chunks::<SEGMENT>().0) {
            segment(nth).write(0, bytes);
        }
        if len > head.len() {
            let rest = data_segment(address + head.len() as u64, (len - head.len()) as u32, lkey);
            segment(pointer).write(0, &rest);
        }
        segments_for(head.len(), len)
    }

    /// Writes the control segment of a request whose other segments are in place.
    #[inline(always)]
    fn close_request(&mut self, opcode: u8, segments: usize, signal: bool) {
        let signal = signal || self.out.uncovered() >= self.batch;
        let index = self.out.head as u16;
        let control: [u8; SEGMENT] = ControlSegment {
            index,
            opcode,
            sqn: self.sq.object.number,
            segments: segments as u8,
            fm_ce_se: if signal { SIGNALLED } else { 0 },
        }
        .to_array();
        self.sq.segments.at(self.first_segment()).write(0, &control);
        self.newest = u64::from_ne_bytes(std::array::from_fn(|i| control[i]));
        let blocks = (segments as u32).div_ceil(BLOCK_SEGMENTS);
        self.out.head = self.out.head.wrapping_add(blocks);
        if signal {
            self.out.mark(index);
        }
    }

    #[inline(always)]
    fn ring_doorbell(&self) {
        // The card may fetch the requests as soon as it sees the counter.
        barrier::to_device();
        self.sq.record.publish(QueueRecord::send, self.out.head);
        self.sq.doorbell.ring(self.newest);
    }

    #[inline(always)]
    fn reap(&mut self) -> Result<(), QueueError> {
        if self.out.fault.is_none() && self.sq.cq.has_news() {
            self.take_completions();
        }
        self.out.fault.map_or(Ok(()), Err)
    }

    #[inline(always)]
    fn take_completions(&mut self) {
        let (cq, mut last) = (&mut self.sq.cq, None);
        while let Some((slot, op_own)) = cq.peek() {
            let index = slot.field(Cqe::wqe_counter) as u16;
            match (op_own.opcode(), self.out.awaited(cq.next)) {
                (CQE_SENT, Some(mark)) if mark.index == index => last = Some(mark),
                (opcode, _) => {
                    self.out.fault = Some(match opcode {
                        CQE_SEND_ERROR => cq::decode_error(slot),
                        _ => QueueError::BadCompletion,
                    });
                    break;
                }
            }
            cq.advance(1);
        }
        cq.publish();
        if let Some(mark) = last {
            // SAFETY: its completion has just been read.
            unsafe { self.out.retire(mark) };
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.sq.object.keep(self.out.take());
    }
}
