//! A send queue.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::cq;
use super::request::{Writer, free_blocks, segments_for};
use super::send_setup::{MAX_INLINE, SendSetup};
use crate::error::Result;
use crate::ether::{Departure, HEADER_LEN, QueueCounters, QueueError};
use crate::mem::{Burst, Packet, Timestamp};
use crate::mlx5::layout::descriptors::*;
use crate::queue::{Kernels, Outbox};
use crate::reg::Registration;

pub(crate) struct Sender {
    writer: Writer,
    pub out: Outbox,
    /// Up to this block a packet needs nothing but its pointer: there is room, and no completion
    /// to ask for.
    lone_end: u32,
    departures: Option<Departures>,
    kernels: Kernels,
    setup: SendSetup,
}

/// The newest timestamps. Each frame has a request and a completion of its own then.
struct Departures {
    times: VecDeque<Timestamp>,
    limit: usize,
    /// The number of the frame that left at the first of `times`.
    first: u64,
}

impl Departures {
    #[inline(never)]
    fn push(&mut self, time: Timestamp) {
        if self.times.len() == self.limit {
            self.pop();
        }
        self.times.push_back(time);
    }

    fn pop(&mut self) -> Option<Departure> {
        let (time, packet) = (self.times.pop_front()?, self.first);
        self.first += 1;
        Some(Departure { packet, time })
    }
}

impl Sender {
    pub(in crate::mlx5) fn create(
        setup: &SendSetup,
        counters: Arc<QueueCounters>,
    ) -> Result<Sender> {
        let common = &setup.common;
        Ok(Sender {
            writer: Writer::new(setup.queue()?, setup),
            lone_end: 0,
            departures: common.config.timestamps.map(|_| Departures {
                times: VecDeque::with_capacity(common.config.tx_ring),
                limit: common.config.tx_ring,
                first: counters.read().packets,
            }),
            out: Outbox::new(common, setup.blocks(), HEADER_LEN, counters),
            kernels: Kernels::choose(common.options.vector_send),
            setup: setup.clone(),
        })
    }

    /// A new SQ and CQ, which also helps where the CQ can no longer be trusted.
    pub fn replacement(&self) -> Result<Sender> {
        Sender::create(&self.setup, self.out.counters.clone())
    }

    #[inline(always)]
    pub fn send(&mut self, burst: &mut Burst) -> Result<usize, QueueError> {
        if burst.is_empty() && self.writer.sq.cq.is_quiet() {
            return Ok(0);
        }
        self.give(burst)
    }

    #[inline(never)]
    fn give(&mut self, burst: &mut Burst) -> Result<usize, QueueError> {
        // The short way for a packet that goes alone, as most do at low rates.
        if let [packet] = &burst[..]
            && self.out.head != self.lone_end
            && self.writer.sq.cq.is_quiet()
            && self.out.bounds.admits(packet)
        {
            // SAFETY: there is room before `lone_end`, and the burst forgets the packet.
            unsafe { self.writer.post_lone(&mut self.out, packet) };
            burst.forget_first(usize::MAX);
            self.writer.ring_doorbell(&self.out);
            return Ok(1);
        }
        self.kernels.specialise(
            #[inline(always)]
            move |kernels| self.give_all(burst, kernels),
        )
    }

    #[inline(always)]
    fn give_all(&mut self, burst: &mut Burst, kernels: Kernels) -> Result<usize, QueueError> {
        self.reap()?;
        let (start, mut taken, mut outcome) = (self.out.head, 0, Ok(()));
        while let Some(rest @ [_, ..]) = burst.get(taken..) {
            let pointed = match self.writer.plain {
                true => self.writer.post_pointers(&mut self.out, rest, kernels),
                false => None,
            };
            match pointed.map_or_else(|| self.post_checked(rest), Ok) {
                Ok(0) => break,
                Ok(count) => taken += count,
                Err(error) => {
                    outcome = Err(error);
                    break;
                }
            }
        }
        burst.forget_first(taken);
        if self.out.head != start {
            self.writer.ring_doorbell(&self.out);
        }
        let out = &self.out;
        self.lone_end = out.head;
        if taken == 1 && self.writer.plain {
            let unsignalled = self.writer.batch.saturating_sub(out.uncovered() + 1);
            let lone = unsignalled.min(free_blocks(out)).min(out.loans_left());
            self.lone_end = out.head.wrapping_add(lone as u32);
        }
        outcome.map(|()| taken)
    }

    /// Posts or drops some of the first packets, looking at each. Returns 0 if the queue is full.
    #[inline(never)]
    fn post_checked(&mut self, packets: &[Packet]) -> Result<usize, QueueError> {
        let (first, bounds) = (&packets[0], self.out.bounds);
        if first.pool() != bounds.pool() {
            return Err(QueueError::ForeignPacket);
        } else if !bounds.admits(first) {
            // SAFETY: the packet is of this pool, and the burst forgets it.
            unsafe { self.out.discard(first.buffer()) };
            return Ok(1);
        }
        Ok(self.writer.post_inline(&mut self.out, packets))
    }

    pub fn send_from(
        &mut self,
        region: &Arc<Registration>,
        frames: &[Range<usize>],
    ) -> Result<usize, QueueError> {
        self.reap()?;
        let (writer, out) = (&mut self.writer, &mut self.out);
        let blocks = segments_for(writer.head_len, usize::MAX).div_ceil(BLOCK_SEGMENTS as usize);
        let frames = out.sendable(region, frames, free_blocks(out) / blocks)?;
        for (nth, frame) in frames.iter().enumerate() {
            let head = &mut [0; MAX_INLINE][..writer.head_len.min(frame.len())];
            // SAFETY: `at` checks the range, and the caller's borrow of the region keeps other
            // threads from writing it.
            unsafe {
                let source = region.span.at(frame.start, head.len());
                source.copy_to_nonoverlapping(head.as_mut_ptr(), head.len());
            }
            let address = region.span.address() + frame.start as u64;
            let segments = writer.write_frame(out, head, (address, frame.len(), region.lkey));
            writer.close(out, WQE_SEND, segments, nth + 1 == frames.len());
        }
        if !frames.is_empty() {
            out.pin(region, frames);
            writer.ring_doorbell(out);
            self.lone_end = out.head;
        }
        Ok(frames.len())
    }

    pub fn flush(&mut self) -> Result<usize, QueueError> {
        self.reap()?;
        self.out.return_spare();
        // Other requests leave a block free for this one.
        if self.out.uncovered() > 0 {
            self.writer.close(&mut self.out, WQE_NOP, 1, true);
            self.writer.ring_doorbell(&self.out);
            self.lone_end = self.out.head;
        }
        Ok(self.out.pending())
    }

    pub fn departure(&mut self) -> Option<Departure> {
        if self.departures.as_ref()?.times.is_empty() {
            // The next `send` or `flush` reports a fault.
            let _ = self.reap();
        }
        self.departures.as_mut()?.pop()
    }

    #[inline(always)]
    fn reap(&mut self) -> Result<(), QueueError> {
        if self.writer.sq.cq.is_quiet() {
            return Ok(());
        } else if self.out.fault.is_none() {
            self.take_completions();
        }
        self.out.fault.map_or(Ok(()), Err)
    }

    #[inline(always)]
    fn take_completions(&mut self) {
        let (cq, mut last) = (&mut self.writer.sq.cq, None);
        while let Some(op_own) = cq.peek() {
            let index = cq.slot().field(Cqe::wqe_counter) as u16;
            match (op_own.opcode(), self.out.awaited(cq.next)) {
                (CQE_SENT, Some(mark)) if mark.index == index => last = Some(mark),
                (opcode, _) => {
                    self.out.fault = Some(match opcode {
                        CQE_SEND_ERROR => cq::decode_error(cq.slot()),
                        _ => QueueError::BadCompletion,
                    });
                    cq.alert();
                    break;
                }
            }
            if let Some(departures) = &mut self.departures {
                departures.push(cq::timestamp(cq.slot()));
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
        self.writer.sq.object.keep(self.out.take());
    }
}
