//! A receive queue.
//!
//! Every packet takes one RQ entry and one CQ slot, compressed or not, and the rings are equally
//! long. One running index therefore serves the CQ, the lengths and the loans:
//!
//! ```text
//! loans.tail ... completed, not yet delivered ... cq.next ... posted ... loans.head
//! ```
#![allow(unsafe_code)]

use std::sync::Arc;

use super::cq::{self, CompletionQueue, Record};
use super::kernels::{Bounds, Kernels, Length};
use super::{Setup, batch_for, change_state};
use crate::bus::barrier;
use crate::error::Result;
use crate::ether::{HEADER_LEN, QueueCounters, QueueError};
use crate::layout::Value;
use crate::mem::{Burst, Loans, Ring};
use crate::mlx5::firmware::{Command, Firmware};
use crate::mlx5::layout::descriptors::*;
use crate::mlx5::layout::queues::*;
use crate::mlx5::layout::setup::Number;
use crate::mlx5::layout::{PAGE, opcode};
use crate::mlx5::object::{Needs, Object};

pub(crate) struct Receiver {
    cq: CompletionQueue,
    /// Whether only a new completion would give the queue something to do.
    idle: bool,
    loans: Loans,
    lengths: Box<[Length]>,
    wqes: Ring<SEGMENT>,
    record: Record,
    /// The index at which the RQ's own counter was zero.
    origin: u32,
    batch: usize,
    bounds: Bounds,
    buffer_size: u32,
    lkey: u32,
    kernels: Kernels,
    fault: Option<QueueError>,
    pub counters: Arc<QueueCounters>,
    rq: Arc<Object>,
    firmware: Arc<Firmware>,
}

impl Receiver {
    pub(in crate::mlx5) fn create(
        setup: &Setup,
        len: usize,
        counter: Option<&Arc<Object>>,
    ) -> Result<Receiver> {
        let Setup {
            card,
            key,
            pool,
            longest_frame,
        } = setup;
        let general = &card.firmware.facts.general;
        let compressed = general.cqe_compression && card.options.compress_completions;
        let cq = CompletionQueue::create(card, len, compressed)?;
        let (wqes, record) = (Ring::new(card.domain(), len)?, Record::new(card)?);
        let ctx = RqContext {
            keep_vlan: true,
            flush_in_error_en: true,
            ts_format: default_timestamp_format(general.rq_ts_format),
            cqn: cq.object.number,
            counter_set_id: counter.map_or(0, |counter| counter.number as u8),
            wq: WorkQueue {
                wq_type: WQ_CYCLIC,
                pd: card.pd.number,
                dbr_addr: record.address(),
                log_wq_stride: SEGMENT.ilog2() as u8,
                log_wq_sz: len.ilog2() as u8,
                ..WorkQueue::ZERO
            },
        };
        let create =
            Command::new(opcode::CREATE_RQ, &CreateRqIn { ctx }).addresses(wqes.pages(PAGE));
        let needs = Needs::objects(
            [&cq.object, &card.pd, &key.object]
                .into_iter()
                .chain(counter),
        )
        .memory((wqes.memory(), record.0.memory()));
        let rq = Object::create(&card.firmware, &create, opcode::DESTROY_RQ, needs)?;
        let mut receiver = Receiver {
            cq,
            idle: false,
            loans: Loans::new(pool, len, 0),
            lengths: vec![Length::INVALID; len].into(),
            wqes,
            record,
            origin: 0,
            batch: batch_for(len),
            // A virtual function is given all that its physical function's MTU lets in.
            bounds: Bounds::new(
                pool.id(),
                HEADER_LEN,
                pool.buffer_size().min(*longest_frame),
            ),
            buffer_size: pool.buffer_size() as u32,
            lkey: key.lkey,
            kernels: Kernels::choose(card.options.vector_receive),
            fault: None,
            counters: Arc::default(),
            rq: Arc::new(rq),
            firmware: card.firmware.clone(),
        };
        receiver.start()?;
        Ok(receiver)
    }

    pub(in crate::mlx5) fn object(&self) -> Arc<Object> {
        self.rq.clone()
    }

    fn change_state(&self, from: u8, to: u8) -> Result<()> {
        change_state(&self.firmware, opcode::MODIFY_RQ, self.rq.number, from, to)
    }

    /// Starts an RQ that is in the reset state, in which it counts from zero again.
    fn start(&mut self) -> Result<()> {
        self.origin = self.cq.next;
        self.record.publish(QueueRecord::receive, 0);
        self.change_state(STATE_RESET, STATE_READY)?;
        self.fault = None;
        self.refill();
        Ok(())
    }

    /// Once this succeeds, the card has let go of every buffer.
    fn halt(&self) -> Result<()> {
        let number = self.rq.number;
        let query = Command::new(opcode::QUERY_RQ, &Number { number });
        match self.firmware.query::<QueryRqOut>(&query)?.state {
            STATE_RESET => Ok(()),
            state => self.change_state(state, STATE_RESET),
        }
    }

    pub fn recover(&mut self) -> Result<()> {
        if self.fault.is_none() {
            return Ok(());
        }
        self.halt()?;
        // Skip what the card wrote after the fault, so as to be where it will write next.
        while self.posted() > 0
            && let Some((slot, op_own)) = self.cq.peek()
        {
            let count = cq::field(slot, Cqe::byte_cnt) as usize;
            if !(op_own.is_compressed() && self.collect_session(count)) {
                self.cq.advance(1);
            }
        }
        self.loans = Loans::new(self.loans.pool(), self.lengths.len(), self.cq.next);
        self.start()
    }

    #[inline]
    pub fn receive(&mut self, burst: &mut Burst) -> Result<usize, QueueError> {
        if self.idle && !self.cq.has_news() {
            return Ok(0);
        }
        match self.work(burst) {
            0 => self
                .fault
                .filter(|_| self.completed() == 0)
                .map_or(Ok(0), Err),
            count => Ok(count),
        }
    }

    fn work(&mut self, burst: &mut Burst) -> usize {
        let (before, room) = (burst.len(), burst.vacant().len());
        if self.fault.is_none() {
            self.collect(room);
        }
        let mut left = room.min(self.completed());
        while left > 0 {
            left -= self.deliver(burst, left);
        }
        let count = burst.len() - before;
        self.counters.packets.add(count);

        self.idle = self.fault.is_none() && self.completed() == 0;
        if self.loans.room() >= self.batch && self.fault.is_none() {
            self.refill();
        }
        count
    }

    #[inline(always)]
    fn completed(&self) -> usize {
        self.cq.next.wrapping_sub(self.loans.tail()) as usize
    }

    #[inline(always)]
    fn posted(&self) -> usize {
        self.loans.head().wrapping_sub(self.cq.next) as usize
    }

    #[inline(always)]
    fn position(&self, index: u32) -> usize {
        index as usize & (self.lengths.len() - 1)
    }

    /// Copies lengths out of the CQ until `wanted` packets are known, or the card has no more.
    #[inline(always)]
    fn collect(&mut self, wanted: usize) {
        loop {
            let limit = wanted.saturating_sub(self.completed()).min(self.posted());
            if limit == 0 {
                return;
            }
            let Some((slot, op_own)) = self.cq.peek() else {
                return;
            };
            if op_own.opcode() != CQE_RECEIVED {
                self.collect_error(op_own);
            } else if !op_own.is_compressed() {
                self.collect_plain(op_own, limit);
                continue;
            } else if self.collect_session(cq::field(slot, Cqe::byte_cnt) as usize) {
                continue;
            } else {
                self.fault = Some(QueueError::BadCompletion);
            }
            return;
        }
    }

    /// Takes the next completion, and those after it whose last byte is the same.
    #[inline(always)]
    fn collect_plain(&mut self, first: OpOwn, limit: usize) {
        let slots = self.cq.ring.run(self.cq.next, limit);
        let same = |slot: &cq::Slot| cq::op_own(slot) == first;
        let mut count = 1;
        while let Some(four) = slots.get(count..count + 4)
            && four.iter().all(same)
        {
            count += 4;
        }
        while slots.get(count).is_some_and(same) {
            count += 1;
        }
        barrier::from_device();
        let position = self.position(self.cq.next);
        for (length, slot) in self.lengths[position..].iter_mut().zip(&slots[..count]) {
            length.set_raw(slot.load(Cqe::byte_cnt.offset));
        }
        self.cq.advance(count);
    }

    /// Takes a compressed session of `count` packets, unless there cannot be one.
    ///
    /// The first array of lengths is in the slot after the title, and later ones in every eighth
    /// slot from the title. The card skips the session's other slots.
    #[inline(always)]
    fn collect_session(&mut self, count: usize) -> bool {
        if !(2..=self.posted()).contains(&count) {
            return false;
        }
        let mut source = self.cq.next.wrapping_add(1);
        let mut left = count;
        while left > 0 {
            let (index, taken) = (self.cq.next, left.min(MINIS_PER_ARRAY));
            let array = Length::array(self.cq.ring.at(source).to_array());
            let slots = self.cq.ring.run(index, taken);
            let position = self.position(index);
            if let Some(slots) = slots.first_chunk::<MINIS_PER_ARRAY>() {
                self.lengths[position..][..MINIS_PER_ARRAY].copy_from_slice(&array);
                slots.iter().for_each(cq::vacate);
            } else {
                for (offset, &length) in (0..).zip(&array[..taken]) {
                    let index = index.wrapping_add(offset);
                    self.lengths[self.position(index)] = length;
                    cq::vacate(self.cq.ring.at(index));
                }
            }
            self.cq.advance(taken);
            source = self.cq.next;
            left -= taken;
        }
        self.counters.compressed.add(count);
        true
    }

    #[cold]
    fn collect_error(&mut self, op_own: OpOwn) {
        let (syndrome, error) = cq::decode_error(self.cq.ring.at(self.cq.next));
        if op_own.opcode() != CQE_RECEIVE_ERROR {
            self.fault = Some(QueueError::BadCompletion);
        } else if FATAL_RECEIVE_SYNDROMES.contains(&syndrome) {
            self.fault = Some(error);
        }
        self.lengths[self.position(self.cq.next)] = Length::INVALID;
        self.cq.advance(1);
    }

    /// Turns up to `limit` completed buffers into packets, and returns how many it used up.
    #[inline(always)]
    fn deliver(&mut self, burst: &mut Burst, limit: usize) -> usize {
        let buffers = self.loans.oldest(limit);
        let count = buffers.len();
        let lengths = &self.lengths[self.position(self.loans.tail())..][..count];
        let out = &mut burst.vacant()[..count];
        let Some(bytes) = self.kernels.wrap(buffers, lengths, self.bounds, out) else {
            self.deliver_checked(burst, count);
            return count;
        };
        // SAFETY: the card has completed these buffers, `wrap` has checked their lengths, and the
        // loans forget them next.
        unsafe { burst.grow(count) };
        self.loans.hand_over(count);
        self.counters.bytes.add(bytes);
        count
    }

    /// Goes through a run that has a bad length in it, and drops those packets.
    #[cold]
    fn deliver_checked(&mut self, burst: &mut Burst, count: usize) {
        for _ in 0..count {
            if self
                .bounds
                .allows(self.lengths[self.position(self.loans.tail())].get())
            {
                self.deliver(burst, 1);
            } else {
                // SAFETY: the card has completed the oldest buffer.
                unsafe { self.loans.recycle_oldest() };
                self.counters.errors.add(1);
            }
        }
    }

    #[inline(always)]
    fn refill(&mut self) {
        self.loans.stock_up();
        while self.loans.room() > 0 {
            let counter = self.loans.head().wrapping_sub(self.origin);
            let wqes = self.wqes.run(counter, self.loans.room());
            let buffers = self.loans.lend_spare(wqes.len());
            if buffers.is_empty() {
                self.counters.no_buffer.add(1);
                self.idle = false;
                break;
            }
            self.kernels
                .post(buffers, self.buffer_size, self.lkey, wqes);
        }
        self.cq.publish();
        // The card may fetch the descriptors as soon as it sees the counter.
        barrier::to_device();
        let counter = self.loans.head().wrapping_sub(self.origin);
        self.record.publish(QueueRecord::receive, counter);
    }
}

impl Drop for Receiver {
    /// Steering may go on naming the RQ, so it is stopped here and destroyed with its last user.
    fn drop(&mut self) {
        if let Err(error) = self.halt() {
            let loans = Box::new(self.loans.take());
            self.firmware.abandon(vec![loans], &error);
        }
    }
}
