//! A send queue.
//!
//! A request is a control segment, an Ethernet segment and a pointer for each packet. Only some
//! requests ask for a completion, which then frees the buffers of all before it.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::batch_for;
use super::cq;
use super::kernels::{Bounds, Kernels, data_segment};
use super::send_setup::{MAX_INLINE, SendQueue, SendSetup};
use crate::bus::barrier;
use crate::error::Result;
use crate::ether::{HEADER_LEN, QueueCounters, QueueError};
use crate::layout::{Layout, Value};
use crate::mem::{Burst, Loans, Packet};
use crate::mlx5::layout::descriptors::*;

/// The control and the Ethernet segment.
const HEADER_SEGMENTS: usize = 2;

/// A request that asked for a completion, and what that completion will free.
#[derive(Clone, Copy, Default)]
struct Mark {
    index: u16,
    blocks_end: u32,
    loans_end: u32,
}

pub(crate) struct Sender {
    sq: SendQueue,
    loans: Loans,
    /// The next block to write, and the oldest that the card may still read.
    head: u32,
    tail: u32,
    /// Indexed like the CQ, up to `marked`.
    marks: Box<[Mark]>,
    marked: u32,
    /// The loans before this index are covered by a mark.
    covered: u32,
    /// The first eight bytes of the newest request, which are what the doorbell takes.
    newest: u64,
    batch: usize,
    inline: usize,
    per_request: usize,
    bounds: Bounds,
    lkey: u32,
    kernels: Kernels,
    fault: Option<QueueError>,
    pub counters: Arc<QueueCounters>,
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
            loans: Loans::new(&common.pool, setup.ring, 0),
            head: 0,
            tail: 0,
            marks: vec![Mark::default(); setup.ring].into(),
            marked: 0,
            covered: 0,
            newest: 0,
            batch: batch_for(setup.ring),
            inline: setup.inline_bytes(),
            per_request: setup.packets_per_request(),
            bounds: Bounds::new(common.pool.id(), HEADER_LEN, common.longest_frame),
            lkey: common.key.lkey,
            kernels: Kernels::choose(common.card.options.vector_send),
            fault: None,
            counters,
            setup: setup.clone(),
        })
    }

    /// Replaces the SQ and its CQ, which also works where the CQ can no longer be trusted.
    pub fn recover(&mut self) -> Result<()> {
        if self.fault.is_some() {
            let lost = self.loans.lent();
            *self = Sender::create(&self.setup, self.counters.clone())?;
            self.counters.errors.add(lost);
        }
        Ok(())
    }

    #[inline]
    pub fn send(&mut self, burst: &mut Burst) -> Result<usize, QueueError> {
        if burst.is_empty() && self.fault.is_none() && !self.sq.cq.has_news() {
            return Ok(0);
        }
        self.work(burst)
    }

    fn work(&mut self, burst: &mut Burst) -> Result<usize, QueueError> {
        self.reap()?;
        let mut taken = 0;
        let mut foreign = false;
        while let rest @ [first, ..] = &burst[taken..] {
            let count = match self.post_pointers(rest) {
                Some(count) => count,
                None if first.pool() == self.bounds.pool() => self.post_one(first),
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
        if taken > 0 {
            burst.forget_first(taken);
            self.ring_doorbell();
        }
        if foreign {
            Err(QueueError::ForeignPacket)
        } else {
            Ok(taken)
        }
    }

    pub fn flush(&mut self) -> Result<usize, QueueError> {
        self.reap()?;
        self.loans.return_spare();
        // Other requests leave a block free for this one.
        if self.covered != self.loans.head() {
            self.close_request(WQE_NOP, 1, true);
            self.ring_doorbell();
        }
        Ok(self.loans.lent())
    }

    /// The segments that a request may take, leaving one block for [`flush`](Sender::flush).
    #[inline(always)]
    fn free_segments(&self) -> usize {
        let used = self.head.wrapping_sub(self.tail) as usize;
        self.marks.len().saturating_sub(used + 1) * BLOCK_SEGMENTS as usize
    }

    #[inline(always)]
    fn first_segment(&self) -> u32 {
        self.head.wrapping_mul(BLOCK_SEGMENTS)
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
        let slots = self.loans.vacant(pointers.len());
        let count = slots.len();
        if count == 0 {
            return Some(0);
        }
        let packets = &packets[..count];
        let bytes = self
            .kernels
            .describe(packets, self.bounds, self.lkey, pointers, slots)?;
        ethernet.write(0, &EthernetSegment::ZERO.to_array::<SEGMENT>());
        // SAFETY: `describe` found the packets to be of this pool, and the burst forgets them.
        unsafe { self.loans.lend(count) };
        self.counters.packets.add(count);
        self.counters.bytes.add(bytes);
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
        const START: usize = EthernetSegment::inline_start.offset;
        let inline = self.inline.min(packet.len());
        let header_segments = 1 + (START + inline).div_ceil(SEGMENT);
        let segments = header_segments + usize::from(packet.len() > inline);
        if self.free_segments() < segments {
            return 0;
        }
        let [slot] = self.loans.vacant(1) else {
            return 0;
        };
        *slot = packet.buffer();
        // SAFETY: the caller found the packet to be of this pool, and the burst forgets it.
        unsafe { self.loans.lend(1) };
        if !self.bounds.allows(packet.len() as u32) {
            // An empty request stands in, so that the buffer is freed in turn.
            self.counters.errors.add(1);
            self.close_request(WQE_NOP, 1, false);
            return 1;
        }

        let mut bytes = [0; (START + MAX_INLINE).next_multiple_of(SEGMENT)];
        let ethernet = EthernetSegment {
            inline_size: inline as u16,
            ..EthernetSegment::ZERO
        };
        ethernet.encode(&mut bytes);
        bytes[START..][..inline].copy_from_slice(&packet[..inline]);
        let first = self.first_segment();
        let segment = |nth: usize| self.sq.segments.at(first.wrapping_add(nth as u32));
        for (nth, bytes) in (1..header_segments).zip(bytes.as_chunks::<SEGMENT>().0) {
            segment(nth).write(0, bytes);
        }
        if packet.len() > inline {
            let address = packet.buffer().address() + inline as u64;
            let rest = data_segment(address, (packet.len() - inline) as u32, self.lkey);
            segment(header_segments).write(0, &rest);
        }
        self.counters.packets.add(1);
        self.counters.bytes.add(packet.len());
        self.close_request(WQE_SEND, segments, false);
        1
    }

    /// Writes the control segment of a request whose other segments are in place.
    #[inline(always)]
    fn close_request(&mut self, opcode: u8, segments: usize, signal: bool) {
        let loans_end = self.loans.head();
        let signal = signal || loans_end.wrapping_sub(self.covered) as usize >= self.batch;
        let index = self.head as u16;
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
        self.head = self
            .head
            .wrapping_add((segments as u32).div_ceil(BLOCK_SEGMENTS));
        if signal {
            self.marks[self.marked as usize & (self.marks.len() - 1)] = Mark {
                index,
                blocks_end: self.head,
                loans_end,
            };
            self.marked = self.marked.wrapping_add(1);
            self.covered = loans_end;
        }
    }

    #[inline(always)]
    fn ring_doorbell(&self) {
        // The card may fetch the requests as soon as it sees the counter.
        barrier::to_device();
        self.sq.record.publish(QueueRecord::send, self.head);
        self.sq.doorbell.ring(self.newest);
    }

    #[inline(always)]
    fn reap(&mut self) -> Result<(), QueueError> {
        if self.fault.is_none() && self.sq.cq.has_news() {
            self.take_completions();
        }
        self.fault.map_or(Ok(()), Err)
    }

    #[inline(always)]
    fn take_completions(&mut self) {
        let cq = &mut self.sq.cq;
        let mut loans_end = self.loans.tail();
        while let Some((slot, op_own)) = cq.peek() {
            let mark = self.marks[cq.next as usize & (self.marks.len() - 1)];
            let expected = op_own.opcode() == CQE_SENT
                && cq.next != self.marked
                && cq::field(slot, Cqe::wqe_counter) == u32::from(mark.index);
            if !expected {
                self.fault = Some(match op_own.opcode() {
                    CQE_SEND_ERROR => cq::decode_error(slot).1,
                    _ => QueueError::BadCompletion,
                });
                break;
            }
            (self.tail, loans_end) = (mark.blocks_end, mark.loans_end);
            cq.advance(1);
        }
        cq.publish();
        let done = loans_end.wrapping_sub(self.loans.tail());
        // SAFETY: the card works in order, and has completed the request that ends at `loans_end`.
        unsafe { self.loans.recall(done as usize) };
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.sq.object.keep(self.loans.take());
    }
}
