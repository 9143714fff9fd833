//! A ring of completions, as every family has it.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use super::layout::CqRecord;
use super::{Alarm, DoorbellRecord};
use crate::bus::barrier;
use crate::mem::{Entry, Ring};

/// Stored in place of what was last seen, to force the next poll down the slow path. It has more
/// than 32 bits, so the idle check can never match it.
const FORCE_POLL: u64 = 1 << 32;

/// The last byte of the next CQE, and what it was when the queue last found nothing to do.
pub(crate) struct Watch {
    byte: NonNull<u8>,
    /// That byte XOR `eqe_word`.
    seen: u64,
    /// For a receive queue the owner word of the next EQE, so that one comparison covers both rings.
    /// For a send queue it is zero.
    eqe_word: u32,
}

// SAFETY: it is part of the queue that owns the ring, and moves to the other thread with it.
unsafe impl Send for Watch {}

impl Watch {
    #[inline(always)]
    fn last_byte<const N: usize>(slot: &Entry<N>) -> NonNull<u8> {
        // SAFETY: the last byte is inside the slot.
        unsafe { NonNull::from(slot).cast::<u8>().add(N - 1) }
    }

    #[inline(always)]
    fn move_to(&mut self, byte: NonNull<u8>, seen: u8) {
        (self.byte, self.seen) = (byte, (u32::from(seen) ^ self.eqe_word).into());
    }

    #[inline(always)]
    fn read(&self) -> u32 {
        // SAFETY: a watch is only ever lent out by the queue that keeps its ring mapped.
        unsafe { self.byte.read_volatile() }.into()
    }

    /// Whether neither a CQE nor an EQE has come since. This is all that an idle poll does. The
    /// EQE's owner bit is in another byte than the CQE's, so their changes cannot cancel out.
    #[inline(always)]
    pub fn is_idle(&self, alarm: &Alarm) -> bool {
        u64::from(self.read() ^ alarm.next_eqe_word()) == self.seen
    }
}

/// The card writes a completion's last byte last, and always changes it.
// With the watch first, here and in what holds this, an idle poll need not know its card's family.
#[repr(C)]
pub(crate) struct CompletionQueue<const N: usize, Object> {
    watch: Watch,
    pub alarm: Alarm,
    pub ring: Ring<N>,
    /// The index of the next completion.
    pub next: u32,
    record: DoorbellRecord,
    pub object: Arc<Object>,
}

impl<const N: usize, Object> CompletionQueue<N, Object> {
    pub fn new(ring: Ring<N>, record: DoorbellRecord, object: Object, alarm: Alarm) -> Self {
        CompletionQueue {
            watch: Watch {
                byte: Watch::last_byte(ring.at(0)),
                seen: FORCE_POLL,
                eqe_word: 0,
            },
            ring,
            next: 0,
            record,
            object: Arc::new(object),
            alarm,
        }
    }

    #[inline(always)]
    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    /// For a send queue: whether the next CQE is unchanged.
    #[inline(always)]
    pub fn is_quiet(&self) -> bool {
        u64::from(self.watch.read()) == self.watch.seen
    }

    /// For a receive queue: whether the CQ has failed. If not, the watch moves on to the next EQE.
    #[inline(always)]
    pub fn watch_events(&mut self) -> bool {
        let failed = self.alarm.poll();
        let eqe_word = self.alarm.eqe_word_seen();
        if failed || std::mem::replace(&mut self.watch.eqe_word, eqe_word) != eqe_word {
            self.alert();
        }
        failed
    }

    /// Notes that the next slot, whose last byte was just read as `last`, has not been written.
    #[inline(always)]
    pub fn rest(&mut self, last: u8) {
        (self.watch).move_to(Watch::last_byte(self.ring.at(self.next)), last);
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
        self.next = next.wrapping_add(1);
        self.watch.move_to(Watch::last_byte(behind), last);
        Some(found)
    }

    /// Ends the quiet, whatever the card does.
    #[inline(always)]
    pub fn alert(&mut self) {
        self.watch.seen = FORCE_POLL;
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
