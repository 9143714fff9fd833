//! A ring of completions, as every family has it.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use super::Record;
use super::layout::CqRecord;
use crate::bus::barrier;
use crate::mem::{Entry, Ring};

/// What no byte equals.
const ALERT: u32 = 0x100;

/// The card writes a completion's last byte last, and always changes it.
pub(crate) struct CompletionQueue<const N: usize, Object> {
    pub ring: Ring<N>,
    /// The index of the next completion.
    pub next: u32,
    /// A slot of `ring`, and the last byte that it had when the queue found nothing to do.
    watched: NonNull<Entry<N>>,
    seen: u32,
    record: Record,
    pub object: Arc<Object>,
}

// SAFETY: `watched` points into the ring, which moves to the other thread with it.
unsafe impl<const N: usize, Object: Send + Sync> Send for CompletionQueue<N, Object> {}

impl<const N: usize, Object> CompletionQueue<N, Object> {
    pub fn new(ring: Ring<N>, record: Record, object: Object) -> Self {
        CompletionQueue {
            watched: ring.at(0).into(),
            seen: ALERT,
            ring,
            next: 0,
            record,
            object: Arc::new(object),
        }
    }

    /// Whether nothing has happened since [`rest`](Self::rest). This is all that an idle poll does.
    #[inline(always)]
    pub fn is_quiet(&self) -> bool {
        // SAFETY: the slot is in the ring, which `self` keeps mapped.
        let slot = unsafe { self.watched.as_ref() };
        u32::from(slot.load::<u8>(N - 1)) == self.seen
    }

    /// Notes that the next slot, whose last byte was just read as `last`, has not been written.
    #[inline(always)]
    pub fn rest(&mut self, last: u8) {
        (self.watched, self.seen) = (self.ring.at(self.next).into(), last.into());
    }

    /// Ends the quiet, whatever the card does.
    #[inline(always)]
    pub fn alert(&mut self) {
        self.seen = ALERT;
    }

    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        self.next = self.next.wrapping_add(count as u32);
    }

    /// Lets the card reuse the slots that have been read.
    #[inline(always)]
    pub fn publish(&self) {
        barrier::release();
        self.record.publish(CqRecord::consumed, self.next);
    }
}
