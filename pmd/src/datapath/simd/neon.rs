//! The loops in NEON, four packets at a time.
//!
//! A [`Packet`] is two doublewords. The first is its buffer's address. The second, here called its
//! `info`, has its length, its pool and its receive flags. A vector holds two of either, and the
//! interleaving loads and stores move them between that form and packets. Each loop stops before the
//! first group that is not all within bounds.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::mem::{MaybeUninit, transmute};

use super::formats::{CQE_BYTE_COUNT, CQE_OP_OWN, Counts, Cqe64, MiniCqe};
use crate::bus::barrier;
use crate::datapath::layout::SEGMENT;
use crate::datapath::{PacketBounds, RxBounds};
use crate::mem::{Buffer, Entry, Packet};

const LANES: usize = 4;
/// How many packets a loop takes at a time.
pub(super) const GROUP: usize = LANES;

/// A doubleword for each of four packets.
type Quad = [uint64x2_t; 2];

/// In a shuffle: write a zero byte.
const Z: u8 = 0xff;

/// Reads four items of eight bytes.
#[inline]
fn load<T: Copy>(items: &[T; LANES]) -> Quad {
    const { assert!(size_of::<T>() == 8) };
    // SAFETY: the sizes are equal, and the types read here have no padding.
    unsafe { items.as_ptr().cast::<Quad>().read_unaligned() }
}

/// The addresses and the infos of four packets.
#[inline]
#[target_feature(enable = "neon")]
fn load_packets(packets: &[Packet; LANES]) -> (Quad, Quad) {
    // SAFETY: each load reads two packets, which have no padding.
    let [front, back] =
        [0, 2].map(|first| unsafe { vld2q_u64(packets.as_ptr().add(first).cast()) });
    ([front.0, back.0], [front.1, back.1])
}

/// Writes four items of 16 bytes, each from one of `firsts` and one of `seconds`.
///
/// # Safety
///
/// Any 64 bytes may be written at `out`.
#[inline]
#[target_feature(enable = "neon")]
unsafe fn store_pairs(out: *mut u64, firsts: Quad, seconds: Quad) {
    // SAFETY: each store writes 32 bytes.
    unsafe {
        vst2q_u64(out, uint64x2x2_t(firsts[0], seconds[0]));
        vst2q_u64(out.add(4), uint64x2x2_t(firsts[1], seconds[1]));
    }
}

#[inline]
#[target_feature(enable = "neon")]
fn store_packets(out: &mut [MaybeUninit<Packet>; LANES], buffers: &[Buffer; LANES], infos: Quad) {
    // SAFETY: four packets have 64 bytes, and `MaybeUninit` takes any.
    unsafe { store_pairs(out.as_mut_ptr().cast(), load(buffers), infos) };
}

/// Writes four data segments. `fronts` has their byte counts and keys, in the card's byte order.
#[inline]
#[target_feature(enable = "neon")]
fn store_segments(out: &[Entry<SEGMENT>; LANES], fronts: Quad, addresses: Quad) {
    // The next burst's WQEs will be about here, in lines that the card has read since.
    out[0].prefetch::<9>();
    let addresses =
        addresses.map(|pair| vreinterpretq_u64_u8(vrev64q_u8(vreinterpretq_u8_u64(pair))));
    // SAFETY: entries are cells of plain bytes, and four of them have 64.
    unsafe { store_pairs(out.as_ptr().cast_mut().cast(), fronts, addresses) };
}

/// Rearranges the bytes of each doubleword, and then takes its XOR with `xor`.
#[inline]
#[target_feature(enable = "neon")]
fn shuffle(quad: Quad, order: [u8; 8], xor: u64) -> Quad {
    // SAFETY: any 16 bytes are a vector.
    let order = unsafe { transmute::<[[u8; 8]; 2], uint8x16_t>([order, order.map(|at| at | 8)]) };
    quad.map(|pair| {
        let shuffled = vqtbl1q_u8(vreinterpretq_u8_u64(pair), order);
        veorq_u64(vreinterpretq_u64_u8(shuffled), vdupq_n_u64(xor))
    })
}

/// Compares infos with the bounds, in 16-bit lanes, and adds up the lengths of those that pass.
struct BoundsCheck {
    least: uint16x8_t,
    range: uint16x8_t,
    sum: uint32x4_t,
    count: usize,
}

impl BoundsCheck {
    #[inline]
    #[target_feature(enable = "neon")]
    fn new(bounds: &PacketBounds) -> BoundsCheck {
        // SAFETY: the sizes are equal, and `PacketBounds` has no padding.
        let [least, range] = unsafe { transmute::<PacketBounds, [u64; 2]>(*bounds) };
        BoundsCheck {
            least: vreinterpretq_u16_u64(vdupq_n_u64(least)),
            range: vreinterpretq_u16_u64(vdupq_n_u64(range)),
            sum: vdupq_n_u32(0),
            count: 0,
        }
    }

    #[inline]
    #[target_feature(enable = "neon")]
    fn accept<const N: usize>(&mut self, quads: [Quad; N]) -> bool {
        let (mut excess, mut sum) = (vdupq_n_u16(0), self.sum);
        for &infos in quads.as_flattened() {
            excess = vmaxq_u16(excess, vsubq_u16(vreinterpretq_u16_u64(infos), self.least));
            sum = vaddq_u32(sum, vreinterpretq_u32_u64(infos));
        }
        if vmaxvq_u32(vreinterpretq_u32_u16(vqsubq_u16(excess, self.range))) != 0 {
            return false;
        }
        (self.sum, self.count) = (sum, self.count + N * LANES);
        true
    }

    /// A burst's bytes cannot overflow 32 bits.
    #[inline]
    #[target_feature(enable = "neon")]
    fn counts(self) -> Counts {
        Counts {
            packets: self.count,
            bytes: (vgetq_lane_u32::<0>(self.sum) + vgetq_lane_u32::<2>(self.sum)) as usize,
        }
    }
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn packets_from_cqes(
    cqes: &[Cqe64],
    op_own: u8,
    buffers: &[Buffer],
    bounds: &RxBounds,
    out: &mut [MaybeUninit<Packet>],
) -> Counts {
    // Each CQE's last byte goes where the info has its pool. XOR with this turns that into the right
    // pool only if the byte equals `op_own`, so the bounds check covers ownership too.
    let to_packet = bounds.to_packet ^ u64::from(op_own) << 32;
    let mut check = BoundsCheck::new(&bounds.packets);
    let groups = cqes
        .as_chunks::<LANES>()
        .0
        .iter()
        .zip(buffers.as_chunks().0);
    for ((cqes, buffers), out) in groups.zip(out.as_chunks_mut().0) {
        // The card writes in order, so the three before this one are whole too.
        if cqes[LANES - 1].load::<u8>(CQE_OP_OWN) != op_own {
            break;
        }
        barrier::from_device();
        let ends = (cqes.each_ref())
            .map(|cqe| [CQE_BYTE_COUNT, CQE_OP_OWN - 3].map(|at| cqe.load::<u32>(at)));
        let infos = shuffle(load(&ends), [3, 2, 1, 0, 7, Z, Z, Z], to_packet);
        if !check.accept([infos]) {
            break;
        }
        store_packets(out, buffers, infos);
    }
    check.counts()
}

#[inline]
#[target_feature(enable = "neon")]
fn infos_of(mini_cqes: &[MiniCqe; LANES], bounds: &RxBounds) -> Quad {
    shuffle(load(mini_cqes), [7, 6, 5, 4, Z, Z, Z, Z], bounds.to_packet)
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn packets_from_session(
    cqes: &[Cqe64],
    invalid: u8,
    buffers: &[Buffer],
    bounds: &RxBounds,
    out: &mut [MaybeUninit<Packet>],
) -> Counts {
    let mut check = BoundsCheck::new(&bounds.packets);
    let buffers = buffers.as_chunks().0.as_chunks().0;
    let out = out.as_chunks_mut().0.as_chunks_mut().0;
    // The first array comes after the title. Each later one is in the first of its eight entries.
    let mut array_offset = 1;
    for ((cqes, [front, back]), [out_front, out_back]) in
        cqes.as_chunks::<8>().0.iter().zip(buffers).zip(out)
    {
        let array = MiniCqe::array(cqes[std::mem::take(&mut array_offset)].to_array());
        let infos = [0, 1].map(|half| infos_of(&array.as_chunks().0[half], bounds));
        if !check.accept(infos) {
            break;
        }
        store_packets(out_front, front, infos[0]);
        store_packets(out_back, back, infos[1]);
        for cqe in cqes {
            cqe.store(CQE_OP_OWN, invalid);
        }
    }
    check.counts()
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn packets_from_mini_cqes(
    mini_cqes: &[MiniCqe],
    buffers: &[Buffer],
    bounds: &RxBounds,
    out: &mut [MaybeUninit<Packet>],
) -> Counts {
    let mut check = BoundsCheck::new(&bounds.packets);
    let groups = mini_cqes.as_chunks().0.iter().zip(buffers.as_chunks().0);
    for ((mini_cqes, buffers), out) in groups.zip(out.as_chunks_mut().0) {
        let infos = infos_of(mini_cqes, bounds);
        if !check.accept([infos]) {
            break;
        }
        store_packets(out, buffers, infos);
    }
    check.counts()
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn write_rx_wqes(
    buffers: &[Buffer],
    size: u32,
    lkey: u32,
    out: &[Entry<SEGMENT>],
) -> usize {
    let front = vdupq_n_u64(u64::from(lkey.to_be()) << 32 | u64::from(size.to_be()));
    let buffers = buffers.as_chunks().0;
    for (buffers, out) in buffers.iter().zip(out.as_chunks().0) {
        store_segments(out, [front; 2], load(buffers));
    }
    buffers.len() * LANES
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn write_data_segments(
    packets: &[Packet],
    bounds: &PacketBounds,
    lkey: u32,
    out: &[Entry<SEGMENT>],
    buffers_out: &mut [Buffer],
) -> Counts {
    let (key, mut check) = (u64::from(lkey.to_be()) << 32, BoundsCheck::new(bounds));
    let groups = packets.as_chunks().0.iter().zip(out.as_chunks().0);
    for ((packets, out), buffers_out) in groups.zip(buffers_out.as_chunks_mut::<LANES>().0) {
        let (addresses, infos) = load_packets(packets);
        if !check.accept([infos]) {
            break;
        }
        store_segments(
            out,
            shuffle(infos, [3, 2, 1, 0, Z, Z, Z, Z], key),
            addresses,
        );
        // SAFETY: four buffers are as long as a quad, and these are the packets' own.
        unsafe {
            buffers_out
                .as_mut_ptr()
                .cast::<Quad>()
                .write_unaligned(addresses)
        };
    }
    check.counts()
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn list_buffers(
    packets: &[Packet],
    bounds: &PacketBounds,
    out: &mut [MaybeUninit<Buffer>],
) -> Counts {
    let mut check = BoundsCheck::new(bounds);
    for (packets, out) in packets
        .as_chunks()
        .0
        .iter()
        .zip(out.as_chunks_mut::<LANES>().0)
    {
        let (addresses, infos) = load_packets(packets);
        if !check.accept([infos]) {
            break;
        }
        // SAFETY: four buffers are as long as a quad, and these are the packets' own.
        unsafe { out.as_mut_ptr().cast::<Quad>().write_unaligned(addresses) };
    }
    check.counts()
}
