//! The buffers that a queue has lent to a card.
#![allow(unsafe_code)]

use super::{Buffer, Pool, PoolId};

/// The driver's private record of what it posted, oldest first, and the queue's own stack of free
/// buffers. Nothing that a card writes is ever turned into an address.
///
/// Dropping it frees every buffer, so a queue must keep it until the card has let go.
pub(crate) struct Loans {
    /// A power of two long. The slots from `tail` up to `head` are on loan.
    slots: Box<[Buffer]>,
    mask: u32,
    head: u32,
    tail: u32,
    spare: Vec<Buffer>,
    /// How many buffers travel to or from the pool under one lock.
    batch: usize,
    id: PoolId,
    pool: Pool,
}

impl Loans {
    /// The most free buffers that a queue keeps to itself.
    pub const MAX_SPARE: usize = 128;

    /// An empty record, whose first loan has the index `start`.
    pub fn new(pool: &Pool, len: usize, start: u32) -> Loans {
        assert!(len.is_power_of_two());
        Loans {
            slots: vec![Buffer::NONE; len].into(),
            mask: len as u32 - 1,
            head: start,
            tail: start,
            spare: Vec::with_capacity(len + Loans::MAX_SPARE),
            // One queue must not hoard a small pool.
            batch: (pool.capacity() / 16).clamp(1, Loans::MAX_SPARE),
            id: pool.id(),
            pool: pool.clone(),
        }
    }

    /// Moves everything out, for keeping after the queue has gone.
    pub fn take(&mut self) -> Loans {
        std::mem::replace(self, Loans::new(&self.pool, 1, 0))
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// The index of the next loan.
    #[inline(always)]
    pub fn head(&self) -> u32 {
        self.head
    }

    /// The index of the oldest loan.
    #[inline(always)]
    pub fn tail(&self) -> u32 {
        self.tail
    }

    #[inline(always)]
    pub fn lent(&self) -> usize {
        self.head.wrapping_sub(self.tail) as usize
    }

    #[inline(always)]
    pub fn room(&self) -> usize {
        self.slots.len() - self.lent()
    }

    /// The slots from `index` on: `count` of them, or fewer where the array ends first.
    #[inline(always)]
    fn run(&self, index: u32, count: usize) -> std::ops::Range<usize> {
        let first = (index & self.mask) as usize;
        first..self.slots.len().min(first + count)
    }

    /// Up to `count` of the oldest loans.
    #[inline(always)]
    pub fn oldest(&self, count: usize) -> &[Buffer] {
        &self.slots[self.run(self.tail, count.min(self.lent()))]
    }

    /// Forgets the `count` oldest loans, whose buffers have become packets.
    #[inline(always)]
    pub fn hand_over(&mut self, count: usize) {
        debug_assert!(count <= self.lent());
        self.tail = self.tail.wrapping_add(count as u32);
    }

    /// Up to `count` empty slots, for [`lend`](Loans::lend) to commit.
    #[inline(always)]
    pub fn vacant(&mut self, count: usize) -> &mut [Buffer] {
        let run = self.run(self.head, count.min(self.room()));
        &mut self.slots[run]
    }

    /// # Safety
    ///
    /// The first `count` vacant slots hold buffers of this pool that their owner gives up.
    #[inline(always)]
    pub unsafe fn lend(&mut self, count: usize) {
        self.head = self.head.wrapping_add(count as u32);
    }

    /// Tries to have a free buffer at hand for every empty slot, under at most one lock.
    #[inline]
    pub fn stock_up(&mut self) {
        let missing = self.room().saturating_sub(self.spare.len());
        if missing > 0 {
            let spare = &mut self.spare;
            self.id.take(missing.max(self.batch), |buffers| {
                spare.extend_from_slice(buffers)
            });
        }
    }

    /// Lends up to `count` of the free buffers at hand, and returns them.
    #[inline]
    pub fn lend_spare(&mut self, count: usize) -> &[Buffer] {
        let run = self.run(self.head, count.min(self.room()).min(self.spare.len()));
        let rest = self.spare.len() - run.len();
        self.head = self.head.wrapping_add(run.len() as u32);
        let slots = &mut self.slots[run];
        slots.copy_from_slice(&self.spare[rest..]);
        self.spare.truncate(rest);
        slots
    }

    /// Ends the `count` oldest loans and frees their buffers, under at most one lock.
    ///
    /// # Safety
    ///
    /// The card has finished with them.
    #[inline]
    pub unsafe fn recall(&mut self, count: usize) {
        let mut left = count.min(self.lent());
        while left > 0 {
            let run = self.run(self.tail, left);
            left -= run.len();
            self.tail = self.tail.wrapping_add(run.len() as u32);
            self.spare.extend_from_slice(&self.slots[run]);
        }
        if self.spare.len() >= self.batch {
            self.return_spare();
        }
    }

    /// Ends the oldest loan and keeps its buffer at hand, to be lent again.
    ///
    /// # Safety
    ///
    /// The card has finished with it.
    pub unsafe fn recycle_oldest(&mut self) {
        if let &[buffer] = self.oldest(1) {
            self.spare.push(buffer);
            self.hand_over(1);
        }
    }

    /// Frees a buffer that was never lent.
    ///
    /// # Safety
    ///
    /// It is of this pool, and its owner gives it up.
    pub unsafe fn discard(&mut self, buffer: Buffer) {
        if self.spare.len() >= Loans::MAX_SPARE {
            self.return_spare();
        }
        self.spare.push(buffer);
    }

    /// Gives the free buffers at hand back to the pool.
    pub fn return_spare(&mut self) {
        if !self.spare.is_empty() {
            // SAFETY: the stack owns its buffers, which no card has, and is emptied below.
            unsafe { self.id.put(self.spare.iter().copied()) };
            self.spare.clear();
        }
    }
}

impl Drop for Loans {
    fn drop(&mut self) {
        // SAFETY: queues keep this value until the card has let go of its buffers.
        unsafe { self.recall(self.lent()) };
        self.return_spare();
    }
}
