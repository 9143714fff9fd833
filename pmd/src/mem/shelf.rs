//! Where the free buffers of every pool lie.
//!
//! A packet has no reference count, only the number of its pool's shelf. A shelf therefore keeps
//! the pool's memory until the pool is closed and its last buffer has come back.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once};

use super::{DmaRegion, Packet};
use crate::error::{During, Error, Result};
use crate::fork;
use crate::sync::lock;

/// The most pools that can be alive at once.
const MAX_POOLS: usize = 256;

/// The start of a packet buffer. It is a plain address: who owns the buffer is told by where the
/// value is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Buffer(pub(super) NonNull<u8>);

// SAFETY: an address alone gives no access.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Fills slots that hold no buffer.
    pub const NONE: Buffer = Buffer(NonNull::dangling());

    /// Every buffer has this many bytes before it: a cache line of notes on its packet, which no
    /// request names, and then the headroom.
    pub const PREFIX: usize = 64 + Packet::HEADROOM;

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0.addr().get() as u64
    }

    #[cfg(test)]
    pub fn made_up(address: usize) -> Buffer {
        Buffer(NonNull::without_provenance(address.try_into().unwrap()))
    }
}

struct Stock {
    free: Vec<Buffer>,
    total: usize,
    closed: bool,
    _memory: DmaRegion,
}

/// Aligned so that pools on different cores share no cache line.
#[repr(align(128))]
struct Shelf {
    stock: Mutex<Option<Stock>>,
    buffer_size: AtomicUsize,
}

static SHELVES: [Shelf; MAX_POOLS] = [const {
    Shelf {
        stock: Mutex::new(None),
        buffer_size: AtomicUsize::new(0),
    }
}; MAX_POOLS];

/// Has `fork` wait for every shelf, so that a child finds none locked by a thread that it lacks.
fn hold_across_fork() {
    thread_local! {
        static HELD: Cell<Vec<MutexGuard<'static, Option<Stock>>>> = const { Cell::new(Vec::new()) };
    }
    extern "C" fn hold() {
        let _ = HELD.try_with(|held| held.set(SHELVES.iter().map(|it| lock(&it.stock)).collect()));
    }
    extern "C" fn release() {
        let _ = HELD.try_with(Cell::take);
    }
    static ARRANGED: Once = Once::new();
    ARRANGED.call_once(|| fork::around(hold, release, release));
}

/// Empties a shelf, and unmaps its memory once the lock is free.
#[cold]
fn retire(mut guard: MutexGuard<'_, Option<Stock>>) {
    let stock = guard.take();
    drop(guard);
    drop(stock);
}

/// The number of a pool's shelf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct PoolId(pub u16);

impl PoolId {
    /// Cuts `memory` into buffers and shelves them.
    pub(super) fn open(
        memory: DmaRegion,
        count: usize,
        stride: usize,
        size: usize,
    ) -> Result<PoolId> {
        assert!(Buffer::PREFIX + size <= stride && count * stride <= memory.len());
        hold_across_fork();
        let start = memory.bytes().cast::<u8>();
        // SAFETY: every offset is inside the memory, as just checked.
        let buffer = |index| Buffer(unsafe { start.add(index * stride + Buffer::PREFIX) });
        let mut free = Vec::new();
        (free.try_reserve_exact(count).map_err(Into::into)).during(format_args!(
            "allocate the list of a pool's {count} buffers"
        ))?;
        free.extend((0..count).map(buffer));
        let mut shelves = (0..).zip(SHELVES.iter().map(|shelf| (shelf, lock(&shelf.stock))));
        let (id, (shelf, mut stock)) = (shelves.find(|(_, (_, stock))| stock.is_none()))
            .ok_or_else(|| Error::invalid(format!("at most {MAX_POOLS} pools can be alive")))?;
        shelf.buffer_size.store(size, Relaxed);
        *stock = Some(Stock {
            free,
            total: count,
            closed: false,
            _memory: memory,
        });
        Ok(PoolId(id))
    }

    #[inline]
    fn shelf(self) -> &'static Shelf {
        &SHELVES[self.0 as usize % MAX_POOLS]
    }

    /// Runs `change` under the lock, then frees the pool if nothing is left of it.
    #[inline]
    fn update(self, change: impl FnOnce(&mut Stock)) {
        let mut guard = lock(&self.shelf().stock);
        if let Some(stock) = &mut *guard {
            change(stock);
            if stock.closed && stock.free.len() == stock.total {
                retire(guard);
            }
        }
    }

    pub(super) fn close(self) {
        self.update(|stock| stock.closed = true);
    }

    #[inline]
    pub(super) fn buffer_size(self) -> usize {
        self.shelf().buffer_size.load(Relaxed)
    }

    pub(super) fn available(self) -> usize {
        let stock = lock(&self.shelf().stock);
        stock.as_ref().map_or(0, |stock| stock.free.len())
    }

    /// Gives up to `count` buffers to `receive`, which becomes their owner.
    #[inline]
    pub(super) fn take(self, count: usize, receive: impl FnOnce(&[Buffer])) {
        if let Some(Stock { free, .. }) = &mut *lock(&self.shelf().stock) {
            let rest = free.len().saturating_sub(count);
            receive(&free[rest..]);
            free.truncate(rest);
        }
    }

    /// # Safety
    ///
    /// The buffers are this pool's, the caller owns them, and no card will touch them.
    #[inline]
    pub(super) unsafe fn put(self, buffers: impl Iterator<Item = Buffer>) {
        // The list has had room for every buffer from the start, so this does not allocate.
        self.update(|stock| stock.free.extend(buffers));
    }

    /// # Safety
    ///
    /// As for `put`.
    #[inline]
    pub(super) unsafe fn put_runs(self, runs: [&[Buffer]; 2]) {
        self.update(|stock| {
            for run in runs.into_iter().filter(|run| !run.is_empty()) {
                stock.free.extend_from_slice(run);
            }
        });
    }
}
