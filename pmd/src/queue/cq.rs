//! A ring of completions, as every family has it.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use super::layout::CqRecord;
use super::{Alarm, Record};
use crate::bus::barrier;
use crate::mem::{Entry, Ring};

/// What no byte equals.
const ALERT: u32 = 0x100;

/// The last byte of a slot in a ring, and what it was when the queue found nothing to do.
pub(crate) struct Watch {
    byte: NonNull<u8>,
    seen: u32,
}

// SAFETY: it is part of the queue that owns the ring, and moves to the other thread with it.
unsafe impl Send for Watch {}

impl Watch {
    #[inline(always)]
    fn on<const N: usize>(slot: &Entry<N>, seen: u32) -> Watch {
        // SAFETY: the last byte is inside the slot.
        let byte = unsafe { NonNull::from(slot).cast::<u8>().add(N - 1) };
        Watch { byte, seen }
    }

    /// Whether nothing has happened since. This is all that an idle poll does.
    #[inline(always)]
    pub fn is_quiet(&self) -> bool {
        // SAFETY: a watch is only ever lent out by the queue that keeps its ring mapped.
        u32::from(unsafe { self.byte.read_volatile() }) == self.seen
    }
}

/// The card writes a completion's last byte last, and always changes it.
// With the watch first, here and in what holds this, an idle poll need not know its card's family.
#[repr(C)]
pub(crate) struct CompletionQueue<const N: usize, Object> {
    watch: Watch,
    pub ring: Ring<N>,
    /// The index of the next completion.
    pub next: u32,
    record: Record,
    pub object: Arc<Object>,
    alarm: Alarm,
}

impl<const N: usize, Object> CompletionQueue<N, Object> {
    pub fn new(ring: Ring<N>, record: Record, object: Object, alarm: Alarm) -> Self {
        CompletionQueue {
            watch: Watch::on(ring.at(0), ALERT),
            ring,
            next: 0,
            record,
            object: Arc::new(object),
            alarm,
        }
    }

    /// Whether the card has reported that it writes no more to this queue.
    pub fn has_failed(&self) -> bool {
        self.alarm.is_raised()
    }

    #[inline(always)]
    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    #[inline(always)]
    pub fn is_quiet(&self) -> bool {
        self.watch.is_quiet()
    }

    /// Notes that the next slot, whose last byte was just read as `last`, has not been written.
    #[inline(always)]
    pub fn rest(&mut self, last: u8) {
        self.watch = Watch::on(self.ring.at(self.next), last.into());
    }

    /// Passes the next slot and rests behind it, if `judge` finds something in it. `judge` gets the
    /// slot, whether the lap is odd, and the last byte of the slot behind, which it has to find
    /// unwritten.
    #[inline(always)]
    pub fn take_lone<T>(
        &mut self,
        judge: impl FnOnce(&Entry<N>, bool, u8) -> Option<T>,
    ) -> Option<T> {
        let next = self.next;
        let [slot, behind] = self.ring.whole_run(next, 2)? else {
            return None;
        };
        let last: u8 = behind.load(N - 1);
        let found = judge(slot, self.ring.odd_lap(next), last)?;
        (self.next, self.watch) = (next.wrapping_add(1), Watch::on(behind, last.into()));
        Some(found)
    }

    /// Ends the quiet, whatever the card does.
    #[inline(always)]
    pub fn alert(&mut self) {
        self.watch.seen = ALERT;
    }

    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        self.next = self.next.wrapping_add(count as u32);
    }

    /// Starts to fetch about `count` slots from the next on.
    #[inline(always)]
    pub fn prefetch(&self, count: usize) {
        for slots in self.ring.run(self.next, count).chunks_exact(8 * 64 / N) {
            let first = &slots[0];
            first.prefetch::<0>();
            first.prefetch::<1>();
            first.prefetch::<2>();
            first.prefetch::<3>();
            first.prefetch::<4>();
            first.prefetch::<5>();
            first.prefetch::<6>();
            first.prefetch::<7>();
        }
    }

    /// Lets the card reuse the slots that have been read.
    #[inline(always)]
    pub fn publish(&self) {
        barrier::release();
        self.record.publish(CqRecord::consumed, self.next);
    }
}
