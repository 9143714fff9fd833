//! A batch of packets.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

use super::Packet;
use crate::error::{Error, Result};

/// A list of packets with a fixed capacity. It acts as a slice, and allocates only when created.
#[derive(Debug)]
pub struct Burst {
    packets: Vec<Packet>,
}

impl Burst {
    /// The largest capacity.
    pub const MAX: usize = 512;

    /// An empty burst with room for `capacity` packets, from 1 to [`Burst::MAX`].
    pub fn new(capacity: usize) -> Result<Burst> {
        Error::check_range("a burst's capacity", capacity, 1..=Burst::MAX)?;
        Ok(Burst {
            packets: Vec::with_capacity(capacity),
        })
    }

    /// How many packets the burst can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.packets.capacity()
    }

    /// Appends a packet, or hands it back if the burst is full.
    #[inline]
    pub fn push(&mut self, packet: Packet) -> Result<(), Packet> {
        if self.len() == self.capacity() {
            return Err(packet);
        }
        self.packets.push(packet);
        Ok(())
    }

    /// Removes the last packet.
    #[inline]
    pub fn pop(&mut self) -> Option<Packet> {
        self.packets.pop()
    }

    /// Removes every packet, first to last.
    #[inline]
    pub fn drain(&mut self) -> impl ExactSizeIterator<Item = Packet> + '_ {
        self.packets.drain(..)
    }

    /// Frees every packet.
    #[inline]
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// Frees the packets after the first `len`.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        if len < self.len() {
            self.free_from(len);
        }
    }

    fn free_from(&mut self, len: usize) {
        for run in self.packets[len..].chunk_by(|a, b| a.pool() == b.pool()) {
            // SAFETY: the burst owns these packets, and forgets them below.
            unsafe { run[0].pool().put(run.iter().map(Packet::buffer)) };
        }
        // SAFETY: this only shortens the list.
        unsafe { self.packets.set_len(len) };
    }

    /// Keeps, in order, the packets that `keep` accepts, and frees the others.
    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(&mut Packet) -> bool) {
        let mut kept = 0;
        for index in 0..self.len() {
            if keep(&mut self.packets[index]) {
                self.packets.swap(kept, index);
                kept += 1;
            }
        }
        self.truncate(kept);
    }

    /// The unused slots.
    #[inline(always)]
    pub(crate) fn vacant(&mut self) -> &mut [MaybeUninit<Packet>] {
        self.packets.spare_capacity_mut()
    }

    /// # Safety
    ///
    /// The first `count` slots of [`vacant`](Burst::vacant) hold packets that nobody else owns.
    #[inline(always)]
    pub(crate) unsafe fn grow(&mut self, count: usize) {
        // SAFETY: the caller has filled the slots.
        unsafe { self.packets.set_len(self.len() + count) };
    }

    /// Removes the first `count` packets without freeing them: a queue has their buffers.
    #[inline(always)]
    pub(crate) fn forget_first(&mut self, count: usize) {
        let rest = self.len().saturating_sub(count);
        if rest > 0 {
            self.move_to_back(count);
        }
        // SAFETY: this only shortens the list.
        unsafe { self.packets.set_len(rest) };
    }

    #[inline(always)]
    pub(crate) fn forget_all(&mut self) {
        // SAFETY: this only shortens the list.
        unsafe { self.packets.set_len(0) };
    }

    #[cold]
    fn move_to_back(&mut self, count: usize) {
        self.packets.rotate_left(count);
    }
}

impl Deref for Burst {
    type Target = [Packet];

    #[inline(always)]
    fn deref(&self) -> &[Packet] {
        &self.packets
    }
}

impl DerefMut for Burst {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Packet] {
        &mut self.packets
    }
}

impl<'a> IntoIterator for &'a Burst {
    type Item = &'a Packet;
    type IntoIter = std::slice::Iter<'a, Packet>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a> IntoIterator for &'a mut Burst {
    type Item = &'a mut Packet;
    type IntoIter = std::slice::IterMut<'a, Packet>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

impl Drop for Burst {
    fn drop(&mut self) {
        self.clear();
    }
}
