//! The buffers that a queue holds.
#![allow(unsafe_code)]

use super::{Buffer, Circle, Pool};

/// A queue's private list of its buffers, oldest first: those that the card has, and a few free
/// ones. Nothing that a card writes is ever turned into an address.
///
/// Dropping it frees every buffer, so a queue must keep it until the card has let go.
pub(crate) struct Holding {
    /// The buffers from `first` up to `end` are held.
    slots: Circle<Buffer>,
    first: u32,
    end: u32,
    /// How many buffers travel to or from the pool under one lock.
    pub batch: usize,
    pool: Pool,
}

impl Holding {
    /// The most free buffers that a queue keeps to itself.
    pub const MAX_SPARE: usize = 128;

    /// An empty list for a ring of `len` and its free buffers. The first will have the index `start`.
    pub fn new(pool: &Pool, len: usize, start: u32, cache_size: usize) -> Holding {
        let slots = (len + Holding::MAX_SPARE).next_power_of_two();
        Holding {
            slots: Circle::new(slots, Buffer::NONE),
            first: start,
            end: start,
            batch: cache_size.clamp(1, Holding::MAX_SPARE),
            pool: pool.clone(),
        }
    }

    /// Moves everything out, for keeping after the queue has gone.
    pub fn take(&mut self) -> Holding {
        std::mem::replace(self, Holding::new(&self.pool, 0, 0, self.batch))
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// The index of the oldest buffer.
    #[inline(always)]
    pub fn first(&self) -> u32 {
        self.first
    }

    /// The index that the next buffer will have.
    #[inline(always)]
    pub fn end(&self) -> u32 {
        self.end
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.end.wrapping_sub(self.first) as usize
    }

    #[inline(always)]
    pub fn oldest(&self) -> Buffer {
        self.slots.get(self.first)
    }

    /// The slots from `index` on: `count` of them, or fewer where the array ends first.
    #[inline(always)]
    pub fn run(&self, index: u32, count: usize) -> &[Buffer] {
        self.slots.run(index, count)
    }

    /// # Safety
    ///
    /// It holds that many buffers, and the oldest `count` have found another owner.
    #[inline(always)]
    pub unsafe fn hand_over(&mut self, count: usize) {
        debug_assert!(count <= self.len());
        self.first = self.first.wrapping_add(count as u32);
    }

    /// Up to `count` empty slots, for [`append`](Holding::append) to commit.
    ///
    /// # Safety
    ///
    /// With that many more, it would hold no more than its ring and `MAX_SPARE`.
    #[inline(always)]
    pub unsafe fn vacant(&mut self, count: usize) -> &mut [Buffer] {
        debug_assert!(self.len() + count <= self.slots.len());
        self.slots.run_mut(self.end, count)
    }

    /// # Safety
    ///
    /// The first `count` vacant slots hold buffers of this pool that their owner gives up.
    #[inline(always)]
    pub unsafe fn append(&mut self, count: usize) {
        self.end = self.end.wrapping_add(count as u32);
    }

    /// # Safety
    ///
    /// There is room, as for `vacant`. The buffer is of this pool, and its owner gives it up.
    #[inline(always)]
    pub unsafe fn push(&mut self, buffer: Buffer) {
        debug_assert!(self.len() < self.slots.len());
        self.slots.set(self.end, buffer);
        self.end = self.end.wrapping_add(1);
    }

    /// # Safety
    ///
    /// As for `push`.
    pub unsafe fn push_front(&mut self, buffer: Buffer) {
        debug_assert!(self.len() < self.slots.len());
        self.first = self.first.wrapping_sub(1);
        self.slots.set(self.first, buffer);
    }

    /// Appends up to `count` free buffers from the pool, under one lock.
    #[inline(never)]
    pub fn top_up(&mut self, count: usize) {
        let count = count.min(self.slots.len() - self.len());
        self.pool.id().take(count, |mut buffers| {
            while !buffers.is_empty() {
                let slots = self.slots.run_mut(self.end, buffers.len());
                let (run, rest) = buffers.split_at(slots.len());
                slots.copy_from_slice(run);
                (self.end, buffers) = (self.end.wrapping_add(run.len() as u32), rest);
            }
        });
    }

    /// Gives the buffers before `index` back to the pool, under one lock.
    ///
    /// # Safety
    ///
    /// It holds them, and no card will touch them.
    #[inline(never)]
    pub unsafe fn free_before(&mut self, index: u32) {
        let count = index.wrapping_sub(self.first) as usize;
        debug_assert!(count <= self.len());
        let front = self.slots.run(self.first, count);
        let back = self.slots.run(0, count - front.len());
        // SAFETY: the caller says that they are free, and they are forgotten next.
        unsafe { self.pool.id().put_runs([front, back]) };
        self.first = index;
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        // SAFETY: queues keep this value until the card has let go of its buffers.
        unsafe { self.free_before(self.end) };
    }
}
