//! A send queue.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::cq;
use super::departures::Departures;
use super::offload::Refusal;
use super::request::{Writer, blocks_for, free_blocks, segments_for};
use super::send_setup::{MAX_INLINE, SendSetup};
use crate::datapath::{Alarm, Kernels, Outbox, Unsent};
use crate::error::Result;
use crate::ether::{Affinity, Departure, HEADER_LEN, QueueError};
use crate::mem::{Burst, Packet};
use crate::mlx5::layout::descriptors::*;
use crate::reg::Registration;
use crate::stats::QueueCounters;

pub(crate) struct Sender {
    writer: Writer,
    pub out: Outbox,
    departures: Option<Departures>,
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
            writer: Writer::new(setup.queue()?, setup),
            departures: (common.config.timestamps)
                .map(|_| Departures::new(common.config.tx_ring, setup.blocks())),
            out: Outbox::new(common, setup.blocks(), HEADER_LEN, counters),
            kernels: Kernels::choose(common.options.vector_send),
            setup: setup.clone(),
        })
    }

    /// A new SQ and CQ, which also helps where the CQ can no longer be trusted.
    pub fn replacement(&self) -> Result<Sender> {
        let mut next = Sender::create(&self.setup, self.out.counters.clone())?;
        if let Some((old, new)) = self.departures.as_ref().zip(next.departures.as_mut()) {
            let in_flight = self.out.marked().wrapping_sub(self.writer.sq.cq.next);
            new.continue_after(old, in_flight);
        }
        Ok(next)
    }

    #[cfg(feature = "smoltcp")]
    pub fn origin(&self) -> (&crate::datapath::Setup, crate::ether::Capabilities) {
        (&self.setup.common, self.setup.card.capabilities())
    }

    #[inline(always)]
    pub fn alarm(&self) -> &Alarm {
        &self.writer.sq.cq.alarm
    }

    /// Fails if the CQ has. This is for calls that would otherwise report no progress for ever.
    #[inline(always)]
    fn check_cq(&mut self) -> Result<(), QueueError> {
        match self.writer.sq.cq.alarm.poll() {
            true => Err(QueueError::CompletionQueueFailed),
            false => Ok(()),
        }
    }

    /// What the card has not confirmed sending. An error completion confirms the WQEs before its own.
    pub fn unsent(&mut self) -> Unsent {
        let (outcome, out) = (self.reap(), &self.out);
        let mut first = out.tail;
        if let Err(QueueError::Stopped { .. }) = outcome {
            let failed = self.writer.sq.cq.slot().field(Cqe::wqe_counter);
            let done = u32::from(failed.wrapping_sub(first) as u16);
            if done < out.head.wrapping_sub(first) {
                first = first.wrapping_add(done);
            }
        }
        super::unsent::count(&self.writer.sq.blocks, first, out.head)
    }

    pub fn affinity(&self) -> Option<Affinity> {
        self.setup.affinity()
    }

    /// Takes packets from the front of `burst`. It fails only if it has taken none.
    #[inline(always)]
    pub fn send(&mut self, burst: &mut Burst) -> Result<(), QueueError> {
        let in_one_wqe = match &burst[..] {
            // At low rates most packets go alone, and this has no loop to set up.
            single @ [_] if self.writer.sq.cq.is_quiet() => {
                let kernels = Kernels::choose(false);
                (self
                    .writer
                    .post_pointers(&mut self.out, single, true, kernels))
                .is_some()
            }
            packets => {
                packets.len().wrapping_sub(1) < self.writer.max_pointers
                    && self.reap_and_post(packets)
            }
        };
        if !in_one_wqe {
            return self.send_parts(burst);
        }
        burst.forget_all();
        Ok(())
    }

    #[inline(always)]
    fn reap_and_post(&mut self, packets: &[Packet]) -> bool {
        self.kernels.specialise(
            packets,
            #[inline(always)]
            move |packets, kernels| {
                (self.writer.sq.cq.is_quiet() || self.take_completions())
                    && (self
                        .writer
                        .post_pointers(&mut self.out, packets, true, kernels))
                    .is_some()
            },
        )
    }

    #[inline(never)]
    fn post_pointers(&mut self, packets: &[Packet]) -> bool {
        self.kernels.specialise(
            packets,
            #[inline(always)]
            move |packets, kernels| {
                (self
                    .writer
                    .post_pointers(&mut self.out, packets, false, kernels))
                .is_some()
            },
        )
    }

    /// For a burst that is more than one request of pointers. It stops before a packet that is
    /// refused, and fails only if that is the first, so that no count is lost.
    #[inline(never)]
    fn send_parts(&mut self, burst: &mut Burst) -> Result<(), QueueError> {
        self.reap()?;
        let (start, mut taken) = (self.out.head, 0);
        while let rest @ [_, ..] = &burst[taken..] {
            match self.post_some(rest) {
                Some(count @ 1..) => taken += count,
                None if taken == 0 => return Err(self.refusal(burst)),
                _ => break,
            }
        }
        if taken == 0 {
            return self.check_cq();
        }
        burst.forget_first(taken);
        if self.out.head != start {
            self.writer.ring_doorbell(&self.out);
        }
        Ok(())
    }

    /// Posts or drops some of the first packets. Returns 0 if the queue is full.
    #[inline(always)]
    fn post_some(&mut self, packets: &[Packet]) -> Option<usize> {
        let (first, bounds) = (&packets[0], self.out.bounds);
        if self.writer.max_pointers > 0
            && let count @ 1.. = self.writer.pointer_room(&mut self.out).min(packets.len())
            && self.post_pointers(&packets[..count])
        {
            Some(count)
        } else if first.pool() != bounds.pool() {
            None
        } else if let posted @ Some(_) = self.writer.post_inline(&mut self.out, packets) {
            posted
        } else {
            match self
                .writer
                .post_offloaded(&mut self.out, first, None, false)
            {
                Ok(()) => Some(1),
                Err(Refusal::Full) => Some(0),
                Err(Refusal::Unsupported) => None,
                Err(Refusal::Malformed) => {
                    // SAFETY: the packet is of this pool, and the burst forgets it.
                    unsafe { self.out.discard(first.buffer()) };
                    if let Some(departures) = &mut self.departures {
                        departures.skip_before(self.out.marked());
                    }
                    Some(1)
                }
            }
        }
    }

    /// Why the packet at the front was refused.
    #[cold]
    fn refusal(&self, burst: &Burst) -> QueueError {
        match burst[0].pool() == self.out.bounds.pool() {
            true => QueueError::Unsupported,
            false => QueueError::ForeignPacket,
        }
    }

    pub fn send_joined(
        &mut self,
        burst: &mut Burst,
        region: &Arc<Registration>,
        payloads: &[Range<usize>],
    ) -> Result<usize, QueueError> {
        self.reap()?;
        self.out.check_region(region)?;
        let (writer, out) = (&mut self.writer, &mut self.out);
        let (count, mut taken, mut error) = (burst.len().min(payloads.len()), 0, None);
        for (packet, range) in burst.iter().zip(payloads) {
            let posted = if packet.pool() != out.bounds.pool() {
                Err(Some(QueueError::ForeignPacket))
            } else if range.start > range.end || range.end > region.dma_region.len() {
                Err(Some(QueueError::BadRange))
            } else {
                let posted =
                    writer.post_offloaded(out, packet, Some((region, range)), taken + 1 == count);
                posted.map_err(|refusal| match refusal {
                    Refusal::Full => None,
                    Refusal::Unsupported => Some(QueueError::Unsupported),
                    Refusal::Malformed => Some(QueueError::BadPacket),
                })
            };
            match posted {
                Ok(()) => taken += 1,
                Err(cause) => {
                    error = cause;
                    break;
                }
            }
        }
        if taken == 0 {
            return error.map_or(self.check_cq(), Err).map(|()| 0);
        }
        burst.forget_first(taken);
        if out.uncovered() > 0 {
            writer.close(out, WQE_NOP, 1, true);
        }
        out.hold(region, 0);
        writer.ring_doorbell(out);
        Ok(taken)
    }

    pub fn send_from(
        &mut self,
        region: &Arc<Registration>,
        frames: &[Range<usize>],
    ) -> Result<usize, QueueError> {
        self.reap()?;
        let (writer, out) = (&mut self.writer, &mut self.out);
        let blocks = blocks_for(segments_for(writer.head_len, usize::MAX));
        let frames = out.sendable(region, frames, free_blocks(out) / blocks)?;
        for (nth, frame) in frames.iter().enumerate() {
            let head = &mut [0; MAX_INLINE][..writer.head_len.min(frame.len())];
            // SAFETY: the caller's borrow of the region keeps other threads from writing it.
            unsafe { region.dma_region.read(frame.start, head) };
            let address = region.dma_region.address() + frame.start as u64;
            let segments = writer.write_frame(out, head, (address, frame.len(), region.lkey));
            writer.close(out, WQE_SEND, segments, nth + 1 == frames.len());
        }
        if frames.is_empty() {
            return self.check_cq().map(|()| 0);
        }
        out.pin(region, frames);
        writer.ring_doorbell(out);
        Ok(frames.len())
    }

    pub fn flush(&mut self) -> Result<usize, QueueError> {
        self.reap()?;
        self.out.return_spare();
        self.check_cq()?;
        // Other requests leave a block free for this one.
        if self.out.uncovered() > 0 {
            self.writer.close(&mut self.out, WQE_NOP, 1, true);
            self.writer.ring_doorbell(&self.out);
        }
        Ok(self.out.pending())
    }

    pub fn departure(&mut self) -> Option<Departure> {
        if self.departures.as_ref()?.is_empty() {
            // The next `send` or `flush` reports a fault.
            let _ = self.reap();
        }
        self.departures.as_mut()?.pop()
    }

    #[inline(always)]
    fn reap(&mut self) -> Result<(), QueueError> {
        match self.writer.sq.cq.is_quiet() || self.take_completions() {
            true => Ok(()),
            false => self.out.fault.map_or(Ok(()), Err),
        }
    }

    /// Tells whether the queue is well.
    #[inline(always)]
    fn take_completions(&mut self) -> bool {
        let (cq, out) = (&mut self.writer.sq.cq, &mut self.out);
        if out.fault.is_some() {
            return false;
        }
        let first = cq.next;
        let well = loop {
            let Some(op_own) = cq.peek() else { break true };
            let index = cq.slot().field(Cqe::wqe_counter);
            let awaited = out
                .awaited(cq.next)
                .is_some_and(|mark| u32::from(mark.index) == index);
            if op_own.opcode() != CQE_SENT || !awaited {
                break false;
            }
            cq.advance(1);
        };
        if !well || self.departures.is_some() {
            self.note_completions(first, well);
        }
        let (cq, out) = (&self.writer.sq.cq, &mut self.out);
        if cq.next != first {
            cq.publish();
            // SAFETY: its completion has just been read.
            unsafe { out.retire(out.mark_of(cq.next.wrapping_sub(1))) };
        }
        well
    }

    /// Keeps the timestamps from `first` on, and the fault in the next slot unless all is well.
    #[inline(never)]
    fn note_completions(&mut self, mut first: u32, well: bool) {
        let cq = &mut self.writer.sq.cq;
        while let Some(departures) = &mut self.departures
            && first != cq.next
        {
            departures.push(first, cq::timestamp(cq.ring.at(first)));
            first = first.wrapping_add(1);
        }
        if !well {
            self.out.fault = Some(match cq::op_own(cq.slot()).opcode() {
                CQE_SEND_ERROR => cq::decode_error(cq.slot()),
                _ => QueueError::BadCompletion,
            });
            cq.alert();
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.writer.sq.object.add_dependencies(self.out.take());
    }
}
