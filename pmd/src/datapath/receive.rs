//! A receive queue.
//!
//! Every packet takes one receive request and one completion slot, compressed or not, and the
//! rings are equally long. One running index therefore serves the completions, the lengths and the
//! buffers:
//!
//! ```text
//! held.first ... completed ... card.next ... posted ... head ... free ... held.end
//! ```
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::Arc;

use super::layout::{QueueRecord, SEGMENT};
use super::{
    Alarm, Bounds, Details, DoorbellRecord, Kernels, Length, Setup, Tally, Watch, batch_for, before,
};
use crate::bus::barrier;
use crate::error::{Error, Result};
use crate::ether::{HEADER_LEN, QueueError};
use crate::mem::{Buffer, Burst, Circle, Holding, Packet, Ring};
use crate::object::Dependency;
use crate::stats::QueueCounters;

/// Where completions can become packets at once.
pub(crate) struct Target<'a> {
    /// The oldest posted buffers, for which `out` has room.
    pub buffers: &'a [Buffer],
    pub out: &'a mut [MaybeUninit<Packet>],
    pub bounds: &'a Bounds,
    pub kernels: Kernels,
}

/// A card's side of a receive queue.
///
/// # Safety
///
/// `next` passes only requests that the card has finished with, and never more than `posted` in
/// one call. `gather`'s packets are a kernel's, for the first requests that it passes.
/// `take_lone` passes one, whose length is within `bounds`, or none. Once `halt` has
/// succeeded the card has let go of every buffer. `renew` may move `next` anywhere.
pub(crate) unsafe trait Completions {
    /// The index of the next completion.
    fn next(&self) -> u32;

    /// It is quiet while nothing has come since `collect` or `take_lone` found the end.
    fn watch(&self) -> &Watch;

    fn prefetch(&self, count: usize);

    /// Ends the quiet, whatever the card does.
    fn alert(&mut self);

    /// May turn some good completions straight into packets, and note others that came with them.
    fn gather(&mut self, target: Target, lengths: &mut Circle<Length>, posted: usize) -> Tally;

    /// Notes some completions in `lengths`, each at its index, and tells whether there were any.
    /// It takes up to `limit` of them, or more if they come as one. An error takes one.
    fn collect(
        &mut self,
        lengths: &mut Circle<Length>,
        limit: usize,
        posted: usize,
    ) -> Result<bool, QueueError>;

    /// May take the next completion if it is a good one with none behind it, and returns its length.
    fn take_lone(&mut self, bounds: &Bounds) -> Option<u32>;

    /// Gives a packet what the completion at `index` says of it besides.
    fn annotate(&self, index: u32, length: Length, packet: &mut Packet);

    /// Lets the card reuse the slots that have been read.
    fn publish(&self);

    /// Starts a halted queue, which then counts requests from zero.
    fn start(&self) -> Result<()>;

    fn halt(&self) -> Result<()>;

    fn alarm(&self) -> &Alarm;

    /// Whether the CQ has failed, which is cheap to ask while the card posts no event.
    fn poll_alarm(&mut self) -> bool;

    /// Gives a halted queue a new completion queue.
    fn renew(&mut self, requests: &Ring<SEGMENT>, record: &DoorbellRecord) -> Result<()>;

    fn abandon(&self, buffers: Dependency, cause: &Error);
}

#[repr(C)]
pub(crate) struct Receiver<C: Completions> {
    pub card: C,
    held: Holding,
    /// The index of the next request.
    head: u32,
    /// A refill is due once the packets before this index have been delivered.
    refill_at: u32,
    /// Before this index a packet needs nothing but delivering: no refill, and no notes.
    lone_end: u32,
    lengths: Circle<Length>,
    requests: Ring<SEGMENT>,
    record: DoorbellRecord,
    /// The index at which the card's own counter was zero.
    origin: u32,
    batch: usize,
    bounds: Bounds,
    buffer_size: u32,
    lkey: u32,
    annotated: bool,
    kernels: Kernels,
    fault: Option<QueueError>,
    pub counters: Arc<QueueCounters>,
}

impl<C: Completions> Receiver<C> {
    /// Starts and fills a queue that the card has just created.
    pub fn new(
        card: C,
        requests: Ring<SEGMENT>,
        record: DoorbellRecord,
        setup: &Setup,
        counters: Arc<QueueCounters>,
    ) -> Result<Self> {
        let (pool, len) = (&setup.pool, requests.len() as usize);
        // A virtual function is given all that its physical function's MTU lets in.
        let longest = pool.buffer_size().min(setup.config.longest_frame());
        let mut receiver = Receiver {
            card,
            held: Holding::new(pool, len, 0, setup.cache_size),
            head: 0,
            refill_at: 0,
            lone_end: 0,
            lengths: Circle::new(len, Length::INVALID),
            requests,
            record,
            origin: 0,
            batch: batch_for(len),
            bounds: Bounds::new(pool.id(), HEADER_LEN, longest),
            buffer_size: pool.buffer_size() as u32,
            lkey: setup.key.lkey,
            annotated: Details::of(&setup.config).any(),
            kernels: Kernels::choose(setup.options.vector_receive),
            fault: None,
            counters,
        };
        receiver.start().map(|()| receiver)
    }

    fn start(&mut self) -> Result<()> {
        self.record.publish(QueueRecord::receive, 0);
        self.card.start()?;
        self.fault = None;
        self.refill(self.kernels);
        Ok(())
    }

    pub fn needs_recovery(&self) -> bool {
        self.fault.is_some() || self.card.alarm().cq_has_failed()
    }

    /// Only for a queue that needs it. After a failure it still does.
    pub fn recover(&mut self) -> Result<()> {
        self.card.halt()?;
        self.write_off();
        self.fault.get_or_insert(QueueError::CompletionQueueFailed);
        self.empty();
        if self.card.alarm().cq_has_failed() {
            self.card.renew(&self.requests, &self.record)?;
            self.empty();
        }
        self.start()
    }

    /// Counts the frames in a halted queue as lost, and moves to where the card will write next.
    #[cold]
    fn write_off(&mut self) {
        let (mut frames, mut stopped) = (self.completed(), self.fault.is_some());
        while let posted @ 1.. = self.posted() {
            match self.card.collect(&mut self.lengths, posted, posted) {
                Ok(false) => break,
                Ok(true) => frames += posted - self.posted(),
                // Errors after the one that stopped the queue only hand buffers back.
                Err(_) => frames += usize::from(!std::mem::replace(&mut stopped, true)),
            }
        }
        // Any of the other buffers may hold a frame whose completion was never written.
        let unknown = self.posted() * usize::from(self.card.alarm().cq_has_failed());
        self.counters.maybe_lost.add(frames + unknown);
    }

    /// Frees the buffers of a halted queue.
    fn empty(&mut self) {
        self.card.alert();
        let next = self.card.next();
        self.held = Holding::new(self.held.pool(), self.lengths.len(), next, self.held.batch);
        (self.origin, self.head, self.lone_end) = (next, next, next);
    }

    /// The caller may skip this while the queue [is idle](Watch::is_idle).
    #[inline(always)]
    pub fn receive(&mut self, burst: &mut Burst) -> Result<usize, QueueError> {
        if self.take_lone(burst) {
            return Ok(1);
        }
        match self.take(burst) {
            0 => self.stopped().map_or(Ok(0), Err),
            count => Ok(count),
        }
    }

    /// The fault, once every packet before it has been delivered.
    #[inline(never)]
    fn stopped(&mut self) -> Option<QueueError> {
        if self.card.poll_alarm() {
            self.fault.get_or_insert(QueueError::CompletionQueueFailed);
            self.lone_end = self.held.first();
        }
        self.fault.filter(|_| self.completed() == 0)
    }

    #[inline(always)]
    fn take(&mut self, burst: &mut Burst) -> usize {
        self.kernels.specialise(
            burst,
            #[inline(always)]
            move |burst, kernels| self.take_all(burst, kernels),
        )
    }

    /// The short way for a packet that comes alone, as most do at low rates.
    #[inline(always)]
    fn take_lone(&mut self, burst: &mut Burst) -> bool {
        if before(self.card.next(), self.lone_end)
            && let [out, ..] = burst.vacant()
            && let Some(len) = self.card.take_lone(&self.bounds)
        {
            *out = Packet::unclaimed(self.held.oldest(), len, self.bounds.pool());
            // SAFETY: before `lone_end` the oldest buffer is posted, and is the one that the card
            // has just completed. Its length was checked.
            unsafe {
                burst.grow(1);
                self.held.hand_over(1);
            }
            self.counters.count(1, len as usize);
            return true;
        }
        false
    }

    #[inline(always)]
    fn take_all(&mut self, burst: &mut Burst, kernels: Kernels) -> usize {
        let start = burst.len();
        self.card.alert();
        while !burst.vacant().is_empty() {
            if self.completed() > 0 {
                self.deliver(burst, kernels);
                continue;
            } else if self.fault.is_some() {
                break;
            }
            self.gather(burst, kernels);
            if self.completed() == 0 && !self.collect(burst.vacant().len()) {
                break;
            }
        }
        let count = burst.len() - start;
        if burst.vacant().is_empty() {
            // More are likely to be waiting, and can be fetched while these are being worked on.
            self.card.prefetch(count);
        }
        let first = self.held.first();
        self.lone_end = first;
        if self.fault.is_none() {
            if !before(first, self.refill_at) {
                self.refill(kernels);
            }
            if count <= 1 && !self.annotated && self.completed() == 0 {
                // A batch is less than the ring, so all of these are posted.
                self.lone_end = self.refill_at.wrapping_sub(1);
            }
        }
        count
    }

    #[inline(always)]
    fn completed(&self) -> usize {
        self.card.next().wrapping_sub(self.held.first()) as usize
    }

    #[inline(always)]
    fn posted(&self) -> usize {
        self.head.wrapping_sub(self.card.next()) as usize
    }

    /// How many requests the ring lacks.
    #[inline(always)]
    fn vacant(&self) -> usize {
        self.lengths.len() - self.head.wrapping_sub(self.held.first()) as usize
    }

    /// Only while no completion waits to be delivered.
    #[inline(always)]
    fn gather(&mut self, burst: &mut Burst, kernels: Kernels) {
        let (out, posted) = (burst.vacant(), self.posted());
        let target = Target {
            buffers: self.held.run(self.card.next(), posted.min(out.len())),
            out,
            bounds: &self.bounds,
            kernels,
        };
        let tally = self.card.gather(target, &mut self.lengths, posted);
        if tally.0 > 0 {
            // SAFETY: the card has completed these buffers, and a kernel checked their lengths.
            unsafe { self.grow(burst, tally) };
        }
    }

    /// Takes the lengths of some completions, if any are wanted, and tells whether there were any.
    #[inline(always)]
    fn collect(&mut self, wanted: usize) -> bool {
        let posted = self.posted();
        if wanted == 0 || posted == 0 {
            return false;
        }
        let found = self
            .card
            .collect(&mut self.lengths, wanted.min(posted), posted);
        found.unwrap_or_else(|fault| {
            self.fault = Some(fault);
            true
        })
    }

    /// Turns some completed buffers into packets, or drops the first if its length is bad.
    #[inline(always)]
    fn deliver(&mut self, burst: &mut Burst, kernels: Kernels) {
        let (first, out) = (self.held.first(), burst.vacant());
        let lengths = self.lengths.run(first, self.completed().min(out.len()));
        match kernels.wrap(
            lengths,
            self.held.run(first, lengths.len()),
            &self.bounds,
            out,
        ) {
            (0, _) => self.drop_oldest(),
            // SAFETY: the card has completed these buffers, and `wrap` has checked their lengths.
            tally => unsafe { self.grow(burst, tally) },
        }
    }

    /// # Safety
    ///
    /// The first `count` vacant slots of `burst` hold packets of the oldest buffers, which the card
    /// has completed.
    #[inline(always)]
    unsafe fn grow(&mut self, burst: &mut Burst, (count, bytes): Tally) {
        // SAFETY: as the caller says.
        unsafe {
            burst.grow(count);
            self.held.hand_over(count);
        }
        self.counters.count(count, bytes);
        if self.annotated {
            self.annotate(burst, count);
        }
    }

    /// The completions of the last `count` packets are whole until their requests are posted again.
    #[inline(never)]
    fn annotate(&self, burst: &mut Burst, count: usize) {
        let mut index = self.held.first();
        for packet in burst.iter_mut().rev().take(count) {
            index = index.wrapping_sub(1);
            self.card.annotate(index, self.lengths.get(index), packet);
        }
    }

    #[cold]
    fn drop_oldest(&mut self) {
        assert!(self.completed() > 0);
        let buffer = self.held.oldest();
        // SAFETY: the card has completed it. It only moves to the back, to be posted again.
        unsafe {
            self.held.hand_over(1);
            self.held.push(buffer);
        }
        self.counters.errors.add(1);
    }

    #[inline(always)]
    fn refill(&mut self, kernels: Kernels) {
        let (mut head, mut left) = (self.head, self.vacant());
        if self.spare() < left {
            left = self.restock(left);
        }
        while left > 0 {
            let requests = self.requests.run(head.wrapping_sub(self.origin), left);
            let buffers = self.held.run(head, requests.len());
            kernels.post(buffers, self.buffer_size, self.lkey, requests);
            (head, left) = (
                head.wrapping_add(buffers.len() as u32),
                left - buffers.len(),
            );
        }
        self.head = head;
        self.refill_at = head.wrapping_sub((self.lengths.len() - self.batch) as u32);
        // The card must learn of free slots before it is given the work that will fill them.
        self.card.publish();
        // The card may fetch the descriptors as soon as it sees the counter.
        barrier::to_device();
        (self.record).publish(QueueRecord::receive, head.wrapping_sub(self.origin));
    }

    #[inline(always)]
    fn spare(&self) -> usize {
        self.held.end().wrapping_sub(self.head) as usize
    }

    /// Tries to have `wanted` free buffers at hand, and returns how many of them it has.
    #[inline(never)]
    fn restock(&mut self, wanted: usize) -> usize {
        self.held.top_up(self.held.batch.max(wanted - self.spare()));
        if self.spare() < wanted {
            self.counters.no_buffer.add(1);
            self.card.alert();
        }
        wanted.min(self.spare())
    }
}

impl<C: Completions> Drop for Receiver<C> {
    /// Steering may go on naming the queue, so it is stopped here and destroyed with its last user.
    fn drop(&mut self) {
        let halted = self.card.halt();
        self.write_off();
        if let Err(error) = halted {
            self.card.abandon(Box::new(self.held.take()), &error);
        }
    }
}
