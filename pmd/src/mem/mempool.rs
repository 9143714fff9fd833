//! The free list of every pool, in one table for the process.
//!
//! A packet holds no reference to its pool, only its index in this table, since counting references
//! for each packet would cost more than forwarding it. A mempool therefore keeps its memory until
//! its [`Pool`](super::Pool) has been dropped and its last buffer has come back.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once};

use super::{Buffer, DmaRegion};
use crate::error::{During, Error, Invalid, Result};
use crate::fork;
use crate::sync::lock;

/// The most pools that can be alive at once.
const MAX_POOLS: usize = 256;

struct Mempool {
    free_list: Vec<Buffer>,
    buffers: usize,
    /// Whether its `Pool` has been dropped.
    closed: bool,
    _memory: DmaRegion,
}

/// Aligned so that pools on different cores share no cache line.
#[repr(align(128))]
struct TableEntry {
    mempool: Mutex<Option<Mempool>>,
    /// Kept outside the lock, since every change of a packet's length reads it.
    buffer_size: AtomicUsize,
}

type Locked = MutexGuard<'static, Option<Mempool>>;

static MEMPOOLS: [TableEntry; MAX_POOLS] = [const {
    TableEntry {
        mempool: Mutex::new(None),
        buffer_size: AtomicUsize::new(0),
    }
}; MAX_POOLS];

/// Has `fork` take every mempool's lock, so that a child finds none held by a thread that it lacks.
fn lock_all_across_fork() {
    thread_local! {
        static HELD: Cell<Vec<Locked>> = const { Cell::new(Vec::new()) };
    }
    extern "C" fn lock_all() {
        let _ =
            HELD.try_with(|held| held.set(MEMPOOLS.iter().map(|it| lock(&it.mempool)).collect()));
    }
    extern "C" fn unlock_all() {
        let _ = HELD.try_with(Cell::take);
    }
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| fork::around(lock_all, unlock_all, unlock_all));
}

/// Removes a mempool from the table. Unmapping is slow, so that is done after the lock is released.
#[cold]
fn destroy(mut locked: Locked) {
    let mempool = locked.take();
    drop(locked);
    drop(mempool);
}

/// A mempool's index in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct PoolId(pub u16);

impl PoolId {
    /// Makes a mempool of `count` buffers, `stride` bytes apart in `memory`, for frames of `size` bytes.
    pub(super) fn open(
        memory: DmaRegion,
        count: usize,
        stride: usize,
        size: usize,
    ) -> Result<PoolId> {
        assert!(Buffer::PREFIX + size <= stride && count * stride <= memory.len());
        lock_all_across_fork();
        let start = memory.bytes().cast::<u8>();
        // SAFETY: every offset is inside the memory, as just checked.
        let buffer = |index| Buffer(unsafe { start.add(index * stride + Buffer::PREFIX) });
        let mut free_list = Vec::new();
        (free_list.try_reserve_exact(count).map_err(Into::into)).during(format_args!(
            "allocate the list of a pool's {count} buffers"
        ))?;
        // Buffers are taken from the list's end. Those in use then start with the memory's first page,
        // and so lie on the fewest pages.
        free_list.extend((0..count).rev().map(buffer));
        for (id, entry) in (0..).zip(&MEMPOOLS) {
            if let unused @ None = &mut *lock(&entry.mempool) {
                entry.buffer_size.store(size, Relaxed);
                *unused = Some(Mempool {
                    free_list,
                    buffers: count,
                    closed: false,
                    _memory: memory,
                });
                return Ok(PoolId(id));
            }
        }
        Err(Error::Invalid(Invalid::TooManyPools { max: MAX_POOLS }))
    }

    #[inline]
    fn entry(self) -> &'static TableEntry {
        &MEMPOOLS[self.0 as usize % MAX_POOLS]
    }

    /// Runs `change` under the lock, then destroys the mempool if nothing uses it any more.
    #[inline]
    fn update(self, change: impl FnOnce(&mut Mempool)) {
        let mut locked = lock(&self.entry().mempool);
        if let Some(mempool) = &mut *locked {
            change(mempool);
            if mempool.closed && mempool.free_list.len() == mempool.buffers {
                destroy(locked);
            }
        }
    }

    pub(super) fn close(self) {
        self.update(|mempool| mempool.closed = true);
    }

    #[inline]
    pub(super) fn buffer_size(self) -> usize {
        self.entry().buffer_size.load(Relaxed)
    }

    pub(super) fn available(self) -> usize {
        let locked = lock(&self.entry().mempool);
        locked.as_ref().map_or(0, |mempool| mempool.free_list.len())
    }

    /// Gives up to `count` free buffers to `receive`, which becomes their owner.
    #[inline]
    pub(super) fn get_bulk(self, count: usize, receive: impl FnOnce(&[Buffer])) {
        if let Some(Mempool { free_list, .. }) = &mut *lock(&self.entry().mempool) {
            let rest = free_list.len().saturating_sub(count);
            receive(&free_list[rest..]);
            free_list.truncate(rest);
        }
    }

    /// # Safety
    ///
    /// The buffers are this pool's, the caller owns them, and no card will touch them.
    #[inline]
    pub(super) unsafe fn put(self, buffers: impl Iterator<Item = Buffer>) {
        // The list has had room for every buffer from the start, so this does not allocate.
        self.update(|mempool| mempool.free_list.extend(buffers));
    }

    /// The same for the two parts of a range of a ring.
    ///
    /// # Safety
    ///
    /// As for `put`.
    #[inline]
    pub(super) unsafe fn put_slices(self, slices: [&[Buffer]; 2]) {
        self.update(|mempool| {
            for buffers in slices.into_iter().filter(|it| !it.is_empty()) {
                mempool.free_list.extend_from_slice(buffers);
            }
        });
    }
}
