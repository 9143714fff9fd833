//! Choosing between the forms of each loop.
//!
//! The AVX2 form takes packets four at a time, and the portable form goes on from where it stopped.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

#[cfg(target_arch = "x86_64")]
use super::avx2;
use super::formats::{Counts, Cqe64, MiniCqe};
use super::portable;
use crate::datapath::layout::SEGMENT;
use crate::datapath::{PacketBounds, RxBounds};
use crate::mem::{Buffer, Entry, Packet};

/// The vector instructions that a queue uses, chosen when it starts.
#[derive(Clone, Copy)]
pub(crate) struct Simd {
    #[cfg(target_arch = "x86_64")]
    pub(super) avx2: bool,
}

/// The result of a loop's AVX2 form, or zero if that is not in use or has too few items.
macro_rules! vector_part {
    ($self:ident.$function:ident($items:expr $(, $argument:expr)*)) => {
        match $self {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `detect` found AVX2 on this processor.
            Simd { avx2: true } if $items.len() >= avx2::LANES => unsafe {
                avx2::$function($items $(, $argument)*)
            },
            _ => Default::default(),
        }
    };
}

impl Simd {
    pub const NONE: Simd = Simd {
        #[cfg(target_arch = "x86_64")]
        avx2: false,
    };

    /// What this processor has, if vector instructions are allowed at all.
    pub fn detect(_allowed: bool) -> Simd {
        Simd {
            #[cfg(target_arch = "x86_64")]
            avx2: _allowed && is_x86_feature_detected!("avx2") && is_x86_feature_detected!("movbe"),
        }
    }

    /// Calls a copy of `work` that was compiled for these instructions, so that the loops are inlined
    /// into it. `input` is passed apart, because a closure of over two words would go through memory.
    #[inline(always)]
    pub fn dispatch<I, T>(self, input: I, work: impl FnOnce(I, Simd) -> T) -> T {
        #[inline(never)]
        fn portable<I, T>(work: impl FnOnce(I, Simd) -> T, input: I) -> T {
            work(input, Simd::NONE)
        }

        #[cfg(target_arch = "x86_64")]
        if self.avx2 {
            #[target_feature(enable = "avx2,movbe")]
            fn with_avx2<I, T>(work: impl FnOnce(I, Simd) -> T, input: I) -> T {
                work(input, Simd { avx2: true })
            }
            // SAFETY: `detect` found both features on this processor.
            return unsafe { with_avx2(work, input) };
        }
        portable(work, input)
    }

    /// Writes a packet to `out` for each CQE and its buffer. It stops before the first CQE whose
    /// last byte is not `op_own`, or whose byte count is out of bounds.
    #[inline(always)]
    pub fn packets_from_cqes(
        self,
        cqes: &[Cqe64],
        op_own: u8,
        buffers: &[Buffer],
        bounds: &RxBounds,
        out: &mut [MaybeUninit<Packet>],
    ) -> Counts {
        let (buffers, out) = (&buffers[..cqes.len()], &mut out[..cqes.len()]);
        let done = vector_part!(self.packets_from_cqes(cqes, op_own, buffers, bounds, out));
        portable::packets_from_cqes(done, cqes, op_own, buffers, bounds, out)
    }

    /// Does the same for the start of a compressed session, whose title is the first of `cqes`, and
    /// stores `invalid` in the last byte of each entry that it consumes.
    ///
    /// It takes only whole arrays of eight mini-CQEs. The rest of the session has to go through
    /// [`packets_from_mini_cqes`](Simd::packets_from_mini_cqes).
    #[inline(always)]
    pub fn packets_from_session(
        self,
        cqes: &[Cqe64],
        invalid: u8,
        buffers: &[Buffer],
        bounds: &RxBounds,
        out: &mut [MaybeUninit<Packet>],
    ) -> Counts {
        let (buffers, out) = (&buffers[..cqes.len()], &mut out[..cqes.len()]);
        match self {
            #[cfg(target_arch = "x86_64")]
            Simd { avx2: true } => {
                vector_part!(self.packets_from_session(cqes, invalid, buffers, bounds, out))
            }
            _ => portable::packets_from_session(cqes, invalid, buffers, bounds, out),
        }
    }

    /// Writes a packet to `out` for each mini-CQE and its buffer. It stops before the first byte
    /// count that is out of bounds.
    #[inline(always)]
    pub fn packets_from_mini_cqes(
        self,
        mini_cqes: &[MiniCqe],
        buffers: &[Buffer],
        bounds: &RxBounds,
        out: &mut [MaybeUninit<Packet>],
    ) -> Counts {
        let (buffers, out) = (&buffers[..mini_cqes.len()], &mut out[..mini_cqes.len()]);
        let done = vector_part!(self.packets_from_mini_cqes(mini_cqes, buffers, bounds, out));
        portable::packets_from_mini_cqes(done, mini_cqes, buffers, bounds, out)
    }

    /// Writes a receive WQE for each buffer.
    #[inline(always)]
    pub fn write_rx_wqes(self, buffers: &[Buffer], size: u32, lkey: u32, wqes: &[Entry<SEGMENT>]) {
        let wqes = &wqes[..buffers.len()];
        let done = vector_part!(self.write_rx_wqes(buffers, size, lkey, wqes));
        portable::write_rx_wqes(done, buffers, size, lkey, wqes);
    }

    /// Writes each packet's data segment to `segments` and its buffer to `buffers`. It stops before
    /// the first packet that `bounds` does not accept.
    #[inline(always)]
    pub fn write_data_segments(
        self,
        packets: &[Packet],
        bounds: &PacketBounds,
        lkey: u32,
        segments: &[Entry<SEGMENT>],
        buffers: &mut [Buffer],
    ) -> Counts {
        let (segments, buffers) = (&segments[..packets.len()], &mut buffers[..packets.len()]);
        let done = vector_part!(self.write_data_segments(packets, bounds, lkey, segments, buffers));
        portable::write_data_segments(done, packets, bounds, lkey, segments, buffers)
    }

    /// Writes each packet's buffer to `out`. It stops before the first packet that `bounds` does not accept.
    #[inline(always)]
    pub fn list_buffers(
        self,
        packets: &[Packet],
        bounds: &PacketBounds,
        out: &mut [MaybeUninit<Buffer>],
    ) -> Counts {
        let out = &mut out[..packets.len()];
        let done = vector_part!(self.list_buffers(packets, bounds, out));
        portable::list_buffers(done, packets, bounds, out)
    }
}
