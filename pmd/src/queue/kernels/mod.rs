//! The loops that run once per packet, each in a portable and a vector form with equal results.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
mod portable;
#[cfg(test)]
mod tests;

use std::mem::MaybeUninit;

use super::layout::{DataSegment, SEGMENT};
use crate::layout::Layout;
use crate::mem::{Buffer, Entry, Packet, PoolId};

/// A word of status and a packet's length, as both mlx5's mini completions and ConnectX-3's
/// completions have them, so that they are copied whole.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct Length([u32; 2]);

impl Length {
    /// Longer than any buffer.
    pub const INVALID: Length = Length([u32::MAX; 2]);
    pub const WORD: usize = 1;

    #[inline(always)]
    pub fn array(slot: [u8; 64]) -> [Length; 8] {
        // SAFETY: the sizes are equal, and any bytes are a `Length`.
        unsafe { std::mem::transmute(slot) }
    }

    /// Takes both words as they lie in memory.
    #[inline(always)]
    pub fn from_raw(words: u64) -> Length {
        Length([words as u32, (words >> 32) as u32])
    }

    /// The bytes of the status word, as the card wrote them.
    #[inline(always)]
    pub fn status(self) -> u32 {
        u32::from_be(self.0[0])
    }

    /// Takes a byte count in the card's byte order.
    #[inline(always)]
    pub fn set_raw(&mut self, byte_cnt: u32) {
        self.0[Length::WORD] = byte_cnt;
    }

    #[inline(always)]
    pub fn get(self) -> u32 {
        u32::from_be(self.0[Length::WORD])
    }
}

/// Which packets a queue takes.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    shortest: u32,
    /// How much longer the longest is.
    range: u32,
    pool: PoolId,
}

impl Bounds {
    pub fn new(pool: PoolId, shortest: usize, longest: usize) -> Bounds {
        Bounds {
            shortest: shortest as u32,
            range: (longest - shortest) as u32,
            pool,
        }
    }

    #[inline(always)]
    pub fn pool(self) -> PoolId {
        self.pool
    }

    #[inline(always)]
    pub fn allows(self, len: u32) -> bool {
        len.wrapping_sub(self.shortest) <= self.range
    }

    #[inline(always)]
    pub fn admits(self, packet: &Packet) -> bool {
        let (_, len, pool) = packet.fields();
        pool == self.pool && self.allows(len)
    }
}

#[inline(always)]
pub(crate) fn data_segment(addr: u64, byte_count: u32, lkey: u32) -> [u8; SEGMENT] {
    DataSegment {
        byte_count,
        lkey,
        addr,
    }
    .to_array()
}

/// The forms that this processor can run.
#[derive(Clone, Copy)]
pub(crate) struct Kernels {
    #[cfg(target_arch = "x86_64")]
    avx2: bool,
}

/// Calls the vector form where there is one and `$items` fill a vector.
macro_rules! dispatch {
    ($self:ident.$kernel:ident($items:expr $(, $argument:expr)*)) => {{
        #[cfg(target_arch = "x86_64")]
        if $self.avx2 && $items.len() >= avx2::LANES {
            // SAFETY: `choose` found AVX2 on this processor.
            return unsafe { avx2::$kernel($items $(, $argument)*) };
        }
        portable::$kernel($items $(, $argument)*)
    }};
}

impl Kernels {
    #[inline(always)]
    pub fn choose(_vector: bool) -> Kernels {
        Kernels {
            #[cfg(target_arch = "x86_64")]
            avx2: _vector && is_x86_feature_detected!("avx2") && is_x86_feature_detected!("movbe"),
        }
    }

    /// Runs `work` as compiled for these kernels, so that they are inlined into it.
    #[inline(always)]
    pub fn specialise<T>(self, work: impl FnOnce(Kernels) -> T) -> T {
        #[inline(never)]
        fn portable<T>(work: impl FnOnce(Kernels) -> T) -> T {
            work(Kernels::choose(false))
        }

        #[cfg(target_arch = "x86_64")]
        if self.avx2 {
            #[target_feature(enable = "avx2,movbe")]
            fn vector<T>(work: impl FnOnce(Kernels) -> T) -> T {
                work(Kernels { avx2: true })
            }
            // SAFETY: `choose` found both features on this processor.
            return unsafe { vector(work) };
        }
        portable(work)
    }

    /// Writes a packet to `out` for each length and its buffer, and returns the sum of the lengths.
    /// If a length is out of bounds it returns `None`, and `out` holds nothing usable.
    #[inline(always)]
    pub fn wrap(
        self,
        buffers: &[Buffer],
        lengths: &[Length],
        bounds: Bounds,
        out: &mut [MaybeUninit<Packet>],
    ) -> Option<usize> {
        let (buffers, out) = (&buffers[..lengths.len()], &mut out[..lengths.len()]);
        dispatch!(self.wrap(buffers, lengths, bounds, out))
    }

    /// Writes a receive request for each buffer.
    #[inline(always)]
    pub fn post(self, buffers: &[Buffer], size: u32, lkey: u32, out: &[Entry<SEGMENT>]) {
        let out = &out[..buffers.len()];
        dispatch!(self.post(buffers, size, lkey, out))
    }

    /// Writes each packet's data segment to `out` and its buffer to `slots`, and returns the sum
    /// of the lengths. If a packet is out of bounds it returns `None`, and neither is usable.
    #[inline(always)]
    pub fn describe(
        self,
        packets: &[Packet],
        bounds: Bounds,
        lkey: u32,
        out: &[Entry<SEGMENT>],
        slots: &mut [Buffer],
    ) -> Option<usize> {
        let (out, slots) = (&out[..packets.len()], &mut slots[..packets.len()]);
        dispatch!(self.describe(packets, bounds, lkey, out, slots))
    }
}
