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

    #[inline(always)]
    pub fn new(len: u32) -> Length {
        Length([0, len.to_be()])
    }

    #[inline(always)]
    pub fn get(self) -> u32 {
        u32::from_be(self.0[Length::WORD])
    }
}

/// A completion as [`gather`](Kernels::gather) reads it: mlx5's.
pub(crate) type Slot = Entry<64>;
pub(crate) const SLOT_LENGTH: usize = 0x2c;
const SLOT_LAST: usize = 0x3f;

/// How many packets a kernel made, and the sum of their lengths.
pub(crate) type Tally = (usize, usize);

/// Which packets a queue takes. Each half is laid out like a packet's tag.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Bounds {
    shortest: u32,
    pool: PoolId,
    no_status: u16,
    /// How much more each part may be.
    range: u32,
    same_pool: u16,
    any_status: u16,
}

impl Bounds {
    pub fn new(pool: PoolId, shortest: usize, longest: usize) -> Bounds {
        assert!(shortest <= longest && longest <= u16::MAX.into());
        Bounds {
            shortest: shortest as u32,
            pool,
            no_status: 0,
            range: (longest - shortest) as u32,
            same_pool: 0,
            any_status: u16::MAX,
        }
    }

    #[inline(always)]
    pub fn pool(&self) -> PoolId {
        self.pool
    }

    #[inline(always)]
    pub fn allows(&self, len: u32) -> bool {
        len.wrapping_sub(self.shortest) <= self.range
    }

    /// Whether a frame of this length can be sent or received.
    #[inline(always)]
    pub fn fits(&self, len: usize) -> bool {
        u32::try_from(len).is_ok_and(|len| self.allows(len))
    }

    /// Whether it is a plain packet of the pool, with an allowed length.
    #[inline(always)]
    pub fn admits(&self, packet: &Packet) -> bool {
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

/// How many packets the vector form of a kernel takes from the front, if it is in use.
macro_rules! vectors {
    ($self:ident.$kernel:ident($items:expr $(, $argument:expr)*) else $none:expr) => {
        match $self {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `choose` found AVX2 on this processor.
            Kernels { avx2: true } if $items.len() >= avx2::LANES => unsafe {
                avx2::$kernel($items $(, $argument)*)
            },
            _ => $none,
        }
    };
}

impl Kernels {
    #[inline(always)]
    pub fn choose(_vector: bool) -> Kernels {
        Kernels {
            #[cfg(target_arch = "x86_64")]
            avx2: _vector && is_x86_feature_detected!("avx2") && is_x86_feature_detected!("movbe"),
        }
    }

    /// Runs `work` as compiled for these kernels, so that they are inlined into it. A closure of
    /// over two words would travel through memory, so `input` is apart.
    #[inline(always)]
    pub fn specialise<I, T>(self, input: I, work: impl FnOnce(I, Kernels) -> T) -> T {
        #[inline(never)]
        fn portable<I, T>(work: impl FnOnce(I, Kernels) -> T, input: I) -> T {
            work(input, Kernels::choose(false))
        }

        #[cfg(target_arch = "x86_64")]
        if self.avx2 {
            #[target_feature(enable = "avx2,movbe")]
            fn vector<I, T>(work: impl FnOnce(I, Kernels) -> T, input: I) -> T {
                work(input, Kernels { avx2: true })
            }
            // SAFETY: `choose` found both features on this processor.
            return unsafe { vector(work, input) };
        }
        portable(work, input)
    }

    /// Writes a packet to `out` for each buffer, as long as its completion ends with `good` and has
    /// a length within bounds.
    #[inline(always)]
    pub fn gather(
        self,
        slots: &[Slot],
        good: u8,
        buffers: &[Buffer],
        bounds: &Bounds,
        out: &mut [MaybeUninit<Packet>],
    ) -> Tally {
        let (buffers, out) = (&buffers[..slots.len()], &mut out[..slots.len()]);
        let done = vectors!(self.gather(slots, good, buffers, bounds, out) else (0, 0));
        portable::gather(done, slots, good, buffers, bounds, out)
    }

    /// May do the same for the start of a compressed session, in whole arrays of eight lengths: the
    /// first follows the title, and each other starts its eight slots. Their last bytes become
    /// `vacant`. What is left, which without vectors is all, has to go through `wrap`.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn unpack(
        self,
        slots: &[Slot],
        vacant: u8,
        buffers: &[Buffer],
        bounds: &Bounds,
        out: &mut [MaybeUninit<Packet>],
    ) -> Tally {
        let (buffers, out) = (&buffers[..slots.len()], &mut out[..slots.len()]);
        vectors!(self.unpack(slots, vacant, buffers, bounds, out) else (0, 0))
    }

    /// Writes a packet to `out` for each buffer, as long as its length is within bounds.
    #[inline(always)]
    pub fn wrap(
        self,
        lengths: &[Length],
        buffers: &[Buffer],
        bounds: &Bounds,
        out: &mut [MaybeUninit<Packet>],
    ) -> Tally {
        let (buffers, out) = (&buffers[..lengths.len()], &mut out[..lengths.len()]);
        let done = vectors!(self.wrap(lengths, buffers, bounds, out) else (0, 0));
        portable::wrap(done, lengths, buffers, bounds, out)
    }

    /// Writes a receive request for each buffer.
    #[inline(always)]
    pub fn post(self, buffers: &[Buffer], size: u32, lkey: u32, out: &[Entry<SEGMENT>]) {
        let out = &out[..buffers.len()];
        let done = vectors!(self.post(buffers, size, lkey, out) else 0);
        portable::post(done, buffers, size, lkey, out);
    }

    /// Writes each packet's data segment to `out` and its buffer to `slots`, as long as it is
    /// within bounds.
    #[inline(always)]
    pub fn describe(
        self,
        packets: &[Packet],
        bounds: &Bounds,
        lkey: u32,
        out: &[Entry<SEGMENT>],
        slots: &mut [Buffer],
    ) -> Tally {
        let (out, slots) = (&out[..packets.len()], &mut slots[..packets.len()]);
        let done = vectors!(self.describe(packets, bounds, lkey, out, slots) else (0, 0));
        portable::describe(done, packets, bounds, lkey, out, slots)
    }
}
