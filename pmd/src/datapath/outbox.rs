//! What a send queue has given to its card.
//!
//! Only some requests ask for a completion, which then frees all that came before it.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::{Bounds, Setup, batch_for, before};
use crate::ether::QueueError;
use crate::mem::{Buffer, Circle, Holding};
use crate::object::Dependencies;
use crate::reg::Registration;
use crate::stats::QueueCounters;

/// A request that asked for a completion, and what that completion will free.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    /// The request's first block.
    pub index: u16,
    pub blocks_end: u32,
    loans_end: u32,
}

/// Keeps a region registered until the mark at `blocks_end` has completed.
struct Pin {
    blocks_end: u32,
    frames: usize,
    region: Arc<Registration>,
}

/// The frames of a send queue that the card has not confirmed sending.
#[derive(Clone, Copy, Default)]
pub(crate) struct Unsent {
    pub frames: usize,
    pub bytes: usize,
}

pub(crate) struct Outbox {
    /// Free buffers, and from `lent_from` on those that the card may still read.
    held: Holding,
    lent_from: u32,
    ring: u32,
    /// How far `held.end` and `head` may go: a ring past `lent_from` and `tail`.
    loans_limit: u32,
    blocks_limit: u32,
    /// The next block to write, and the oldest that the card may still read.
    pub head: u32,
    pub tail: u32,
    /// Indexed like the completions, up to `marked`.
    marks: Circle<Mark>,
    marked: u32,
    /// A mark is due when the loans reach this index: a batch past those that marks cover.
    mark_at: u32,
    batch: u32,
    pins: VecDeque<Pin>,
    pub bounds: Bounds,
    pub fault: Option<QueueError>,
    pub counters: Arc<QueueCounters>,
    card: usize,
}

impl Outbox {
    /// For a ring of `blocks`, on a card that takes no frame under `shortest` bytes.
    pub fn new(
        setup: &Setup,
        blocks: usize,
        shortest: usize,
        counters: Arc<QueueCounters>,
    ) -> Outbox {
        let ring = setup.config.tx_ring;
        // A timestamp needs a completion.
        // Otherwise the queue keeps a batch of sent buffers, which a small pool may not have to spare.
        let batch = batch_for(ring).min(setup.cache_size) as u32;
        let batch = (setup.config.timestamps).map_or(batch, |_| 0);
        Outbox {
            held: Holding::new(&setup.pool, ring, 0, setup.cache_size),
            lent_from: 0,
            ring: ring as u32,
            loans_limit: ring as u32,
            blocks_limit: blocks as u32,
            head: 0,
            tail: 0,
            marks: Circle::new(blocks, Mark::default()),
            marked: 0,
            mark_at: batch,
            batch,
            pins: VecDeque::with_capacity(blocks),
            bounds: Bounds::new(setup.pool.id(), shortest, setup.config.longest_frame()),
            fault: None,
            counters,
            card: setup.key.card,
        }
    }

    /// How many more blocks may be in flight.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.blocks_limit.wrapping_sub(self.head) as usize
    }

    #[inline(always)]
    fn lent(&self) -> usize {
        self.held.end().wrapping_sub(self.lent_from) as usize
    }

    /// How many more buffers may be in flight.
    #[inline(always)]
    pub fn loans_left(&self) -> usize {
        self.loans_limit.wrapping_sub(self.held.end()) as usize
    }

    /// Up to `count` slots for the buffers of new requests, for [`lend`](Outbox::lend) to commit.
    #[inline(always)]
    pub fn vacant(&mut self, count: usize) -> &mut [Buffer] {
        // SAFETY: no more than a ring is lent, and no more than `MAX_SPARE` are free.
        unsafe { self.held.vacant(count.min(self.loans_left())) }
    }

    /// That many of them or none, with the bounds for their packets.
    #[inline(always)]
    pub fn whole_vacant(&mut self, count: usize) -> Option<(&mut [Buffer], &Bounds)> {
        // SAFETY: as in `vacant`.
        let slots = (count <= self.loans_left()).then(|| unsafe { self.held.vacant(count) })?;
        Some((slots.get_mut(..count)?, &self.bounds))
    }

    /// # Safety
    ///
    /// The first `count` vacant slots hold buffers of this pool that their owner gives up.
    #[inline(always)]
    pub unsafe fn lend(&mut self, count: usize) {
        // SAFETY: as the caller says.
        unsafe { self.held.append(count) };
    }

    /// # Safety
    ///
    /// A loan is left. The buffer is of this pool, and its owner gives it up.
    #[inline(always)]
    pub unsafe fn lend_one(&mut self, buffer: Buffer) {
        // SAFETY: as the caller says.
        unsafe { self.held.push(buffer) };
    }

    /// Frees the buffer of a packet that cannot be sent, and counts it.
    ///
    /// # Safety
    ///
    /// It is of this pool, and its owner gives it up.
    #[cold]
    pub unsafe fn discard(&mut self, buffer: Buffer) {
        if self.spare() >= Holding::MAX_SPARE {
            self.return_spare();
        }
        // SAFETY: there is room for another free buffer, and the caller says the rest.
        unsafe { self.held.push_front(buffer) };
        self.counters.errors.add(1);
    }

    #[inline(always)]
    fn spare(&self) -> usize {
        self.lent_from.wrapping_sub(self.held.first()) as usize
    }

    /// Gives the free buffers back to the pool.
    #[inline(always)]
    pub fn return_spare(&mut self) {
        if self.spare() > 0 {
            // SAFETY: the card has completed the requests of those before `lent_from`.
            unsafe { self.held.free_before(self.lent_from) };
        }
    }

    /// How many buffers no completion would free yet.
    #[inline(always)]
    pub fn uncovered(&self) -> usize {
        (self.held.end()).wrapping_sub(self.mark_at.wrapping_sub(self.batch)) as usize
    }

    #[inline(always)]
    pub fn mark_is_due(&self) -> bool {
        !before(self.held.end(), self.mark_at)
    }

    /// How many frames have not been seen to leave.
    pub fn pending(&self) -> usize {
        self.lent() + self.pins.iter().map(|pin| pin.frames).sum::<usize>()
    }

    /// Notes that the newest request, which starts at `index`, asks for a completion.
    #[inline(always)]
    pub fn mark(&mut self, index: u16) {
        self.mark_at = self.held.end().wrapping_add(self.batch);
        let mark = Mark {
            index,
            blocks_end: self.head,
            loans_end: self.held.end(),
        };
        self.marks.set(self.marked, mark);
        self.marked = self.marked.wrapping_add(1);
    }

    /// How many requests have asked for a completion, modulo 2^32.
    pub fn marked(&self) -> u32 {
        self.marked
    }

    /// The request that the `nth` completion has to be for.
    #[inline(always)]
    pub fn awaited(&self, nth: u32) -> Option<Mark> {
        (nth != self.marked).then(|| self.mark_of(nth))
    }

    #[inline(always)]
    pub fn mark_of(&self, nth: u32) -> Mark {
        self.marks.get(nth)
    }

    /// Frees everything up to a mark.
    ///
    /// # Safety
    ///
    /// The card, which works in order, has completed the marked request.
    #[inline(always)]
    pub unsafe fn retire(&mut self, mark: Mark) {
        (self.tail, self.lent_from) = (mark.blocks_end, mark.loans_end);
        self.blocks_limit = self.tail.wrapping_add(self.marks.len() as u32);
        self.loans_limit = self.lent_from.wrapping_add(self.ring);
        if self.spare() >= self.held.batch {
            self.return_spare();
        }
        if !self.pins.is_empty() {
            self.unpin();
        }
    }

    #[cold]
    fn unpin(&mut self) {
        let (head, in_flight) = (self.head, self.head.wrapping_sub(self.tail));
        let done = |pin: &mut Pin| head.wrapping_sub(pin.blocks_end) >= in_flight;
        while self.pins.pop_front_if(done).is_some() {}
    }

    pub fn check_region(&self, region: &Registration) -> Result<(), QueueError> {
        (region.card == self.card)
            .then_some(())
            .ok_or(QueueError::ForeignRegion)
    }

    /// The first of `frames`, at most `limit`, that can be sent from `region`.
    pub fn sendable<'a>(
        &self,
        region: &Registration,
        frames: &'a [Range<usize>],
        limit: usize,
    ) -> Result<&'a [Range<usize>], QueueError> {
        let fits = |frame: &&Range<usize>| {
            frame.end <= region.dma_region.len() && self.bounds.fits(frame.len())
        };
        self.check_region(region)?;
        if frames.first().is_some_and(|first| !fits(&first)) {
            return Err(QueueError::BadRange);
        }
        Ok(&frames[..frames.iter().take(limit).take_while(fits).count()])
    }

    /// Notes that the newest requests, of which the last is marked, send these frames.
    pub fn pin(&mut self, region: &Arc<Registration>, frames: &[Range<usize>]) {
        (self.counters).count(frames.len(), frames.iter().map(Range::len).sum());
        self.hold(region, frames.len());
    }

    /// Keeps the region until the newest request, which is marked, has completed. That many frames
    /// are on their way without a buffer.
    pub fn hold(&mut self, region: &Arc<Registration>, frames: usize) {
        self.pins.push_back(Pin {
            blocks_end: self.head,
            frames,
            region: region.clone(),
        });
    }

    /// Moves out all that has to outlive the card's queue.
    pub fn take(&mut self) -> Dependencies {
        let dependencies = Dependencies::default().with_memory(self.held.take());
        self.pins
            .drain(..)
            .fold(dependencies, |dependencies, Pin { region, .. }| {
                dependencies
                    .with_memory(region.dma_region.clone())
                    .with_object(region)
            })
    }
}
