//! A sending queue pair.
//!
//! Each frame takes one block: a control segment, which is set up once, and a pointer. The card
//! finds new requests by their owner bits, and reads ahead, so freed blocks are stamped as not its
//! own. The last request of every burst asks for a completion.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::Card;
use super::cq::{self, CompletionQueue};
use super::layout::queues::*;
use super::qp::{Place, QueuePair};
use crate::bus::{Doorbell, barrier};
use crate::datapath::layout::DataSegment;
use crate::datapath::{Alarm, DoorbellRecord, Outbox, Setup, Unsent, data_segment};
use crate::error::Result;
use crate::ether::{HEADER_LEN, QueueError};
use crate::icm::layout::{PAGE, UAR_BAR};
use crate::layout::{Layout, Value};
use crate::mem::{Burst, Entry, Packet, Ring};
use crate::object::Dependencies;
use crate::reg::Registration;
use crate::stats::QueueCounters;

pub(crate) struct Sender {
    blocks: Ring<BLOCK>,
    pub out: Outbox,
    cq: CompletionQueue,
    doorbell: Doorbell<u32>,
    doorbell_value: u32,
    /// The control segment of a plain request, which every free block has.
    control: Control,
    /// The last byte of its flags.
    flags: u8,
    /// Whether any request has had another, so that freed blocks have to be set back.
    varied: bool,
    lkey: u32,
    qp: QueuePair,
    port: u8,
    setup: Setup,
    card: Arc<Card>,
}

/// How many blocks a ring for this many packets has.
pub(super) fn blocks_for(packets: usize) -> usize {
    (packets + HEADROOM).next_power_of_two()
}

#[inline(always)]
fn point(block: &Entry<BLOCK>, address: u64, len: u32, lkey: u32) {
    block.write(Control::SIZE, &data_segment(address, len, lkey));
}

/// Tells whether there was room, which a trimmed packet may lack.
#[cold]
fn lengthen(packet: &mut Packet) -> bool {
    packet.capacity() >= SHORTEST_FRAME && packet.set_len(SHORTEST_FRAME).is_ok()
}

impl Sender {
    pub(super) fn create(
        card: &Arc<Card>,
        setup: &Setup,
        port: u8,
        counters: Arc<QueueCounters>,
    ) -> Result<Sender> {
        let (domain, len) = (&card.hca.domain, blocks_for(setup.config.tx_ring));
        // After an error the card completes every request, signalled or not.
        let cq = CompletionQueue::create(card, len)?;
        let blocks = Ring::new(domain, len)?;
        let loopback = setup.config.loopback;
        let control = Control {
            segments: 2,
            no_icrc: true,
            loopback,
            ..Control::ZERO
        };
        for block in blocks.run(0, len) {
            block.write(0, &control.to_array::<{ Control::SIZE }>());
            block.store(0, stamp(true));
        }
        // A UAR for each queue, so that threads never share a doorbell.
        let uar = card.allocate_numbers(&card.uars, 1, "doorbell pages")?;
        let doorbell = Doorbell::new(
            &card.hca.function,
            UAR_BAR,
            (uar.start * PAGE) as u64 + SEND_DOORBELL,
        )?;
        let numbers = &Arc::new(card.allocate_numbers(&card.qps, 1, "queue pairs")?);
        let place = Place {
            port,
            numbers,
            nth: 0,
            cq: &cq.object,
        };
        let mut qp = QueuePair::new(card, place, blocks.memory(), &DoorbellRecord::new(domain)?)?;
        (qp.context.log_sq_size, qp.context.usr_page) = (len.ilog2() as u8, uar.start as u32);
        qp.keep(Dependencies::objects([&setup.key]).with_memory(uar));
        qp.start()?;
        Ok(Sender {
            blocks,
            out: Outbox::new(setup, setup.config.tx_ring, SHORTEST_FRAME, counters),
            cq,
            doorbell,
            doorbell_value: u32::from_ne_bytes(SendDoorbell { qpn: qp.number() }.to_array()),
            control,
            flags: control.to_array::<{ Control::SIZE }>()[Control::signal.last_byte()],
            varied: false,
            lkey: setup.key.lkey,
            qp,
            port,
            setup: setup.clone(),
            card: card.clone(),
        })
    }

    /// A new queue pair and CQ, which also helps where the CQ can no longer be trusted.
    pub fn replacement(&self) -> Result<Sender> {
        Sender::create(
            &self.card,
            &self.setup,
            self.port,
            self.out.counters.clone(),
        )
    }

    #[cfg(feature = "smoltcp")]
    pub fn origin(&self) -> (&Setup, crate::ether::Capabilities) {
        (&self.setup, self.card.capabilities())
    }

    #[inline(always)]
    pub fn alarm(&self) -> &Alarm {
        &self.cq.alarm
    }

    /// Fails if the CQ has. This is for calls that would otherwise report no progress for ever.
    #[inline(always)]
    fn check_cq(&mut self) -> Result<(), QueueError> {
        match self.cq.alarm.poll() {
            true => Err(QueueError::CompletionQueueFailed),
            false => Ok(()),
        }
    }

    /// What the card has not confirmed sending. An error completion confirms the WQEs before its own.
    pub fn unsent(&mut self) -> Unsent {
        let (outcome, tail) = (self.reap(), self.out.tail);
        let (mut sent, in_flight) = (0, self.out.head.wrapping_sub(tail));
        if let Err(QueueError::Stopped { .. }) = outcome {
            let failed = self.cq.ring.at(self.cq.next).field(Cqe::wqe_index);
            let before = self.blocks.position(failed.wrapping_sub(tail)) as u32;
            sent = if before < in_flight { before } else { 0 };
        }
        let len = |nth: u32| {
            let wqe = self.blocks.at(tail.wrapping_add(nth)).to_array();
            let tag = if Control::decode(&wqe).ins_vlan { 4 } else { 0 };
            DataSegment::decode(&wqe[Control::SIZE..]).byte_count as usize + tag
        };
        Unsent {
            frames: (in_flight - sent) as usize,
            bytes: (sent..in_flight).map(len).sum(),
        }
    }

    /// Takes packets from the front of `burst`. It fails only if it has taken none.
    #[inline(never)]
    pub fn send(&mut self, burst: &mut Burst) -> Result<(), QueueError> {
        self.reap()?;
        if burst.is_empty() {
            return self.check_cq();
        }
        let (start, taken) = (self.out.head, self.post(burst));
        if taken < burst.len() {
            return self.send_rest(burst, start, taken);
        }
        burst.forget_all();
        self.hand_over(start);
        Ok(())
    }

    /// Goes on after the packets that were `taken` into the blocks from `start`.
    #[inline(never)]
    fn send_rest(
        &mut self,
        burst: &mut Burst,
        start: u32,
        mut taken: usize,
    ) -> Result<(), QueueError> {
        let mut outcome = Ok(());
        while let rest @ [first, ..] = &burst[taken..]
            && self.out.room() > 0
        {
            taken += match self.post(rest) {
                0 if first.pool() != self.out.bounds.pool() => {
                    outcome = Err(QueueError::ForeignPacket);
                    break;
                }
                0 if first.offloads().segment_size.is_some() => {
                    outcome = Err(QueueError::Unsupported);
                    break;
                }
                0 if (HEADER_LEN..SHORTEST_FRAME).contains(&first.len()) => {
                    if lengthen(&mut burst[taken]) {
                        continue;
                    }
                    // SAFETY: the packet is of this pool, and the burst forgets it.
                    unsafe { self.out.discard(burst[taken].buffer()) };
                    1
                }
                0 if self.post_offloaded(first) => 1,
                0 => {
                    // SAFETY: the packet is of this pool, and the burst forgets it.
                    unsafe { self.out.discard(first.buffer()) };
                    1
                }
                count => count,
            };
        }
        burst.forget_first(taken);
        self.hand_over(start);
        // A refused packet is at the front for the next call, so that this one's count is not lost.
        match taken {
            0 => outcome.and(self.check_cq()),
            _ => Ok(()),
        }
    }

    /// Writes requests for the first packets, up to one that is out of bounds, and returns how
    /// many.
    #[inline(always)]
    fn post(&mut self, packets: &[Packet]) -> usize {
        let out = &mut self.out;
        let blocks = self.blocks.run(out.head, packets.len().min(out.room()));
        let (bounds, lkey, mut count, mut bytes) = (out.bounds, self.lkey, 0, 0);
        for ((packet, block), slot) in packets.iter().zip(blocks).zip(out.vacant(blocks.len())) {
            let (buffer, len, _) = packet.fields();
            if !bounds.admits(packet) {
                break;
            }
            *slot = buffer;
            point(block, buffer.address(), len, lkey);
            (count, bytes) = (count + 1, bytes + len as usize);
        }
        // SAFETY: these packets are of this pool, and the burst forgets them.
        unsafe { out.lend(count) };
        out.head = out.head.wrapping_add(count as u32);
        out.counters.count(count, bytes);
        if self.setup.config.loopback {
            for (back, packet) in (1..).zip(packets[..count].iter().rev()) {
                self.name_destination(self.out.head.wrapping_sub(back), packet);
            }
        }
        count
    }

    /// Writes the request for a packet of this pool that is not plain, unless its length is out of
    /// bounds. There must be room for one, and the caller has to forget the packet.
    #[inline(never)]
    fn post_offloaded(&mut self, packet: &Packet) -> bool {
        let (offloads, head) = (packet.offloads(), self.out.head);
        let len = packet.len() + offloads.vlan.map_or(0, |_| 4);
        if !(self.out.bounds.fits(packet.len()) && self.out.bounds.fits(len)) {
            return false;
        }
        let control = Control {
            ip_csum: offloads.ip_checksum,
            l4_csum: offloads.l4_checksum,
            ins_vlan: offloads.vlan.is_some(),
            vlan_tag: offloads.vlan.unwrap_or(0),
            ..self.control
        };
        self.varied = true;
        self.set_control(head, &control);
        point(
            self.blocks.at(head),
            packet.address(),
            packet.len() as u32,
            self.lkey,
        );
        if control.loopback {
            self.name_destination(head, packet);
        }
        // SAFETY: a free block has a loan, the packet is of this pool, and the caller forgets it.
        unsafe { self.out.lend_one(packet.buffer()) };
        self.out.head = head.wrapping_add(1);
        self.out.counters.count(1, len);
        true
    }

    #[cold]
    fn set_back(&self, end: u32) {
        for nth in 0..end.wrapping_sub(self.out.tail) {
            self.set_control(self.out.tail.wrapping_add(nth), &self.control);
        }
    }

    pub fn send_from(
        &mut self,
        region: &Arc<Registration>,
        frames: &[Range<usize>],
    ) -> Result<usize, QueueError> {
        self.reap()?;
        let (start, frames) = (
            self.out.head,
            self.out.sendable(region, frames, self.out.room())?,
        );
        for frame in frames {
            let address = region.dma_region.address() + frame.start as u64;
            point(
                self.blocks.at(self.out.head),
                address,
                frame.len() as u32,
                region.lkey,
            );
            if self.setup.config.loopback {
                let mut destination = [0; 6];
                // SAFETY: the caller's borrow of the region keeps other threads from writing it.
                unsafe { region.dma_region.read(frame.start, &mut destination) };
                self.name_destination(self.out.head, &destination);
            }
            self.out.head = self.out.head.wrapping_add(1);
        }
        if frames.is_empty() {
            return self.check_cq().map(|()| 0);
        }
        self.out.pin(region, frames);
        self.hand_over(start);
        Ok(frames.len())
    }

    pub fn flush(&mut self) -> Result<usize, QueueError> {
        self.reap()?;
        self.out.return_spare();
        self.check_cq()?;
        Ok(self.out.pending())
    }

    /// Stores `word`, given the lap's parity, at the start of each block from `first` up to `end`.
    #[inline(always)]
    fn set_first_words(&self, mut first: u32, end: u32, word: impl Fn(bool) -> u32) {
        while first != end {
            let blocks = self.blocks.run(first, end.wrapping_sub(first) as usize);
            let word = word(self.blocks.odd_lap(first));
            blocks.iter().for_each(|block| block.store(0, word));
            first = first.wrapping_add(blocks.len() as u32);
        }
    }

    #[inline(always)]
    fn set_signal(&self, index: u32) {
        let (block, offset) = (self.blocks.at(index), Control::signal.last_byte());
        let signal = Control::signal.with(SIGNALLED.into()) as u8;
        block.store(offset, block.load::<u8>(offset) | signal);
    }

    /// Writes all of a control segment but its first word, which has the owner.
    fn set_control(&self, index: u32, control: &Control) {
        (self.blocks.at(index)).write(4, &control.to_array::<{ Control::SIZE }>()[4..]);
    }

    /// Inside the card, a frame is switched by the destination that its request names.
    #[cold]
    fn name_destination(&self, index: u32, frame: &[u8]) {
        let block = self.blocks.at(index);
        block.write(Control::mac_high.offset, &frame[..2]);
        block.write(Control::mac_low.offset, &frame[2..6]);
    }

    /// Gives the card the requests from `start` on, if there are any.
    #[inline(always)]
    fn hand_over(&mut self, start: u32) {
        if start == self.out.head {
            return;
        }
        let last = self.out.head.wrapping_sub(1);
        self.set_signal(last);
        self.out.mark(last as u16);
        // The card may take a request as soon as it sees its owner bit.
        barrier::to_device();
        self.set_first_words(start, self.out.head, handover);
        self.doorbell.ring(self.doorbell_value);
    }

    #[inline(always)]
    fn reap(&mut self) -> Result<(), QueueError> {
        // After a fault the queue is never quiet again.
        if self.cq.is_quiet() {
            return Ok(());
        } else if self.out.fault.is_none() {
            self.take_completions();
        }
        self.out.fault.map_or(Ok(()), Err)
    }

    #[inline(always)]
    fn take_completions(&mut self) {
        let mut newest = None;
        self.cq.alert();
        while let Some((slot, last)) = self.cq.peek() {
            if Cqe::opcode.of(last) == CQE_ERROR.into() {
                self.out.fault = Some(cq::decode_error(slot));
                break;
            }
            let position = self.blocks.position(slot.field(Cqe::wqe_index));
            let mark = self.out.awaited(self.cq.next);
            let Some(mark) =
                mark.filter(|mark| self.blocks.position(mark.index.into()) == position)
            else {
                self.out.fault = Some(QueueError::BadCompletion);
                break;
            };
            (self.blocks.at(mark.index.into())).store(Control::signal.last_byte(), self.flags);
            newest = Some(mark);
            self.cq.advance(1);
        }
        self.cq.publish();
        if let Some(mark) = newest {
            if self.varied {
                self.set_back(mark.blocks_end);
            }
            self.set_first_words(self.out.tail, mark.blocks_end, stamp);
            // SAFETY: its completion has just been read.
            unsafe { self.out.retire(mark) };
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.qp.keep(self.out.take());
    }
}
