//! A receive queue.
//!
//! Every packet takes one receive request and one completion slot, compressed or not, and the
//! rings are equally long. One running index therefore serves the completions, the lengths and the
//! loans:
//!
//! ```text
//! loans.tail ... completed, not yet delivered ... card.next ... posted ... loans.head
//! ```
#![allow(unsafe_code)]

use std::sync::Arc;

use super::layout::{QueueRecord, SEGMENT};
use super::{Bounds, Kernels, Length, Record, Setup, batch_for};
use crate::bus::barrier;
use crate::error::{Error, Result};
use crate::ether::{HEADER_LEN, QueueCounters, QueueError};
use crate::mem::{Burst, Loans, Ring, Status};
use crate::object::Held;

/// A card's side of a receive queue.
///
/// # Safety
///
/// `next` passes only requests that the card has finished with, and never more than `posted` in
/// one call. Once `halt` has succeeded the card has let go of every buffer.
pub(crate) unsafe trait Completions {
    /// The index of the next completion.
    fn next(&self) -> u32;

    fn has_news(&self) -> bool;

    /// Notes some completions in `lengths`, each at its index, and tells whether there were any.
    /// It takes up to `limit` of them, or more if they come as one. An error takes one.
    fn collect(
        &mut self,
        lengths: &mut [Length],
        limit: usize,
        posted: usize,
    ) -> Result<bool, QueueError>;

    /// What `collect` noted beside a length.
    fn status(length: Length) -> Status;

    /// Lets the card reuse the slots that have been read.
    fn publish(&self);

    /// Starts a halted queue, which then counts requests from zero.
    fn start(&self) -> Result<()>;

    fn halt(&self) -> Result<()>;

    fn abandon(&self, buffers: Held, cause: &Error);
}

pub(crate) struct Receiver<C: Completions> {
    pub card: C,
    /// Whether only a new completion would give the queue something to do.
    idle: bool,
    loans: Loans,
    lengths: Box<[Length]>,
    requests: Ring<SEGMENT>,
    record: Record,
    /// The index at which the card's own counter was zero.
    origin: u32,
    batch: usize,
    bounds: Bounds,
    buffer_size: u32,
    lkey: u32,
    with_status: bool,
    kernels: Kernels,
    fault: Option<QueueError>,
    pub counters: Arc<QueueCounters>,
}

impl<C: Completions> Receiver<C> {
    /// Starts and fills a queue that the card has just created.
    pub fn new(
        card: C,
        requests: Ring<SEGMENT>,
        record: Record,
        setup: &Setup,
        counters: Arc<QueueCounters>,
    ) -> Result<Self> {
        let (pool, len) = (&setup.pool, requests.len() as usize);
        // A virtual function is given all that its physical function's MTU lets in.
        let longest = pool.buffer_size().min(setup.config.longest_frame());
        let mut receiver = Receiver {
            card,
            idle: false,
            loans: Loans::new(pool, len, 0),
            lengths: vec![Length::INVALID; len].into(),
            requests,
            record,
            origin: 0,
            batch: batch_for(len),
            bounds: Bounds::new(pool.id(), HEADER_LEN, longest),
            buffer_size: pool.buffer_size() as u32,
            lkey: setup.key.lkey,
            with_status: setup.config.rx_checksum,
            kernels: Kernels::choose(setup.options.vector_receive),
            fault: None,
            counters,
        };
        receiver.start().map(|()| receiver)
    }

    fn start(&mut self) -> Result<()> {
        self.origin = self.card.next();
        self.record.publish(QueueRecord::receive, 0);
        self.card.start()?;
        self.fault = None;
        self.refill();
        Ok(())
    }

    pub fn recover(&mut self) -> Result<()> {
        if self.fault.is_none() {
            return Ok(());
        }
        self.card.halt()?;
        // Skip what the card wrote after the fault, so as to be where it will write next.
        while let posted @ 1.. = self.posted()
            && self.card.collect(&mut self.lengths, posted, posted) != Ok(false)
        {}
        self.loans = Loans::new(self.loans.pool(), self.lengths.len(), self.card.next());
        self.start()
    }

    #[inline]
    pub fn receive(&mut self, burst: &mut Burst) -> Result<usize, QueueError> {
        if self.idle && !self.card.has_news() {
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

    #[inline(never)]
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
        self.card.next().wrapping_sub(self.loans.tail()) as usize
    }

    #[inline(always)]
    fn posted(&self) -> usize {
        self.loans.head().wrapping_sub(self.card.next()) as usize
    }

    #[inline(always)]
    fn position(&self, index: u32) -> usize {
        index as usize & (self.lengths.len() - 1)
    }

    /// Copies lengths out of completions until `wanted` packets are known, or the card has no more.
    #[inline(always)]
    fn collect(&mut self, wanted: usize) {
        while let posted = self.posted()
            && let limit @ 1.. = wanted.saturating_sub(self.completed()).min(posted)
        {
            match self.card.collect(&mut self.lengths, limit, posted) {
                Ok(true) => {}
                Ok(false) => return,
                Err(fault) => return self.fault = Some(fault),
            }
        }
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
        if self.with_status {
            for (packet, &length) in burst.iter_mut().rev().zip(lengths.iter().rev()) {
                packet.set_status(C::status(length));
            }
        }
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
            let requests = self.requests.run(counter, self.loans.room());
            let buffers = self.loans.lend_spare(requests.len());
            if buffers.is_empty() {
                self.counters.no_buffer.add(1);
                self.idle = false;
                break;
            }
            self.kernels
                .post(buffers, self.buffer_size, self.lkey, requests);
        }
        // The card must learn of free slots before it is given the work that will fill them.
        self.card.publish();
        // The card may fetch the descriptors as soon as it sees the counter.
        barrier::to_device();
        let counter = self.loans.head().wrapping_sub(self.origin);
        self.record.publish(QueueRecord::receive, counter);
    }
}

impl<C: Completions> Drop for Receiver<C> {
    /// Steering may go on naming the queue, so it is stopped here and destroyed with its last user.
    fn drop(&mut self) {
        if let Err(error) = self.card.halt() {
            self.card.abandon(Box::new(self.loans.take()), &error);
        }
    }
}
