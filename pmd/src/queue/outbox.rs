//! What a send queue has given to its card.
//!
//! Only some requests ask for a completion, which then frees all that came before it.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::{Bounds, Setup};
use crate::ether::{QueueCounters, QueueError};
use crate::mem::Loans;
use crate::object::Needs;
use crate::reg::Registration;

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

pub(crate) struct Outbox {
    pub loans: Loans,
    /// The next block to write, and the oldest that the card may still read.
    pub head: u32,
    pub tail: u32,
    /// Indexed like the completions, up to `marked`.
    marks: Box<[Mark]>,
    marked: u32,
    /// The loans before this index are covered by a mark.
    covered: u32,
    pins: VecDeque<Pin>,
    pub bounds: Bounds,
    pub fault: Option<QueueError>,
    pub counters: Arc<QueueCounters>,
    card: usize,
}

impl Outbox {
    /// For a card that takes no frame under `shortest` bytes.
    pub fn new(setup: &Setup, shortest: usize, counters: Arc<QueueCounters>) -> Outbox {
        let ring = setup.config.tx_ring;
        Outbox {
            loans: Loans::new(&setup.pool, ring, 0),
            head: 0,
            tail: 0,
            marks: vec![Mark::default(); ring].into(),
            marked: 0,
            covered: 0,
            pins: VecDeque::with_capacity(ring),
            bounds: Bounds::new(setup.pool.id(), shortest, setup.config.longest_frame()),
            fault: None,
            counters,
            card: setup.key.card,
        }
    }

    /// How many more blocks may be in flight.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.marks.len() - self.head.wrapping_sub(self.tail) as usize
    }

    /// How many buffers no completion would free yet.
    #[inline(always)]
    pub fn uncovered(&self) -> usize {
        self.loans.head().wrapping_sub(self.covered) as usize
    }

    /// How many frames have not been seen to leave.
    pub fn pending(&self) -> usize {
        self.loans.lent() + self.pins.iter().map(|pin| pin.frames).sum::<usize>()
    }

    /// Notes that the newest request, which starts at `index`, asks for a completion.
    #[inline(always)]
    pub fn mark(&mut self, index: u16) {
        self.covered = self.loans.head();
        self.marks[self.marked as usize & (self.marks.len() - 1)] = Mark {
            index,
            blocks_end: self.head,
            loans_end: self.covered,
        };
        self.marked = self.marked.wrapping_add(1);
    }

    /// The request that the `nth` completion has to be for.
    #[inline(always)]
    pub fn awaited(&self, nth: u32) -> Option<Mark> {
        (nth != self.marked).then(|| self.marks[nth as usize & (self.marks.len() - 1)])
    }

    /// Frees everything up to a mark.
    ///
    /// # Safety
    ///
    /// The card, which works in order, has completed the marked request.
    #[inline(always)]
    pub unsafe fn retire(&mut self, mark: Mark) {
        self.tail = mark.blocks_end;
        let done = mark.loans_end.wrapping_sub(self.loans.tail());
        // SAFETY: the caller says that the card is past these buffers.
        unsafe { self.loans.recall(done as usize) };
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

    /// The first of `frames`, at most `limit`, that can be sent from `region`.
    pub fn sendable<'a>(
        &self,
        region: &Registration,
        frames: &'a [Range<usize>],
        limit: usize,
    ) -> Result<&'a [Range<usize>], QueueError> {
        let fits = |frame: &&Range<usize>| {
            let len = u32::try_from(frame.len());
            frame.end <= region.span.len() && len.is_ok_and(|len| self.bounds.allows(len))
        };
        if region.card != self.card {
            return Err(QueueError::ForeignRegion);
        } else if frames.first().is_some_and(|first| !fits(&first)) {
            return Err(QueueError::BadRange);
        }
        Ok(&frames[..frames.iter().take(limit).take_while(fits).count()])
    }

    /// Notes that the newest requests, of which the last is marked, send these frames.
    pub fn pin(&mut self, region: &Arc<Registration>, frames: &[Range<usize>]) {
        self.counters.packets.add(frames.len());
        self.counters.bytes.add(frames.iter().map(Range::len).sum());
        self.pins.push_back(Pin {
            blocks_end: self.head,
            frames: frames.len(),
            region: region.clone(),
        });
    }

    /// Moves out all that has to outlive the card's queue.
    pub fn take(&mut self) -> Needs {
        let needs = Needs::default().memory(self.loans.take());
        self.pins
            .drain(..)
            .fold(needs, |needs, Pin { region, .. }| {
                needs.memory(region.span.clone()).parent(region)
            })
    }
}
