//! The kernels, four packets at a time.
//!
//! A packet is two quadwords: its buffer's address, and its tag, which is the length, the pool
//! and the status. Tags are checked once after the loop, by the least and the greatest seen in each
//! of their 16-bit parts.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::{Bounds, Length, portable};
use crate::mem::{Buffer, Entry, Packet};
use crate::queue::layout::SEGMENT;

pub(super) const LANES: usize = 4;

/// Swaps the two middle quadwords, which undoes or prepares for the unpack instructions working
/// on each half of a vector apart.
const INTERLEAVE: i32 = 0b11_01_10_00;
/// In a shuffle: write a zero byte.
const Z: i8 = -1;
const ANY_STATUS: u32 = 0xffff_0000;

/// Reads the `nth` vector of `items`.
#[inline]
#[target_feature(enable = "avx2")]
fn load<T>(items: &[T; LANES], nth: usize) -> __m256i {
    assert!((nth + 1) * 32 <= size_of_val(items));
    // SAFETY: the vector is inside `items`, and the types read here have no padding.
    unsafe { _mm256_loadu_si256(items.as_ptr().cast::<__m256i>().add(nth)) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn store_segments(out: &[Entry<SEGMENT>; LANES], vectors: [__m256i; 2]) {
    // SAFETY: entries are cells of plain bytes, and four of them are as long as two vectors.
    unsafe {
        out.as_ptr()
            .cast::<[__m256i; 2]>()
            .cast_mut()
            .write_unaligned(vectors)
    };
}

/// Rearranges the bytes of each half of `vector`.
#[inline]
#[target_feature(enable = "avx2")]
fn shuffle(vector: __m256i, order: [i8; 16]) -> __m256i {
    // SAFETY: any 32 bytes are a vector.
    let order = unsafe { std::mem::transmute::<[[i8; 16]; 2], __m256i>([order; 2]) };
    _mm256_shuffle_epi8(vector, order)
}

#[inline]
#[target_feature(enable = "avx2")]
fn pairs(low: u32, high: u32) -> __m256i {
    _mm256_set1_epi64x((u64::from(high) << 32 | u64::from(low)) as i64)
}

struct Tally {
    least: __m256i,
    greatest: __m256i,
    sum: __m256i,
}

impl Tally {
    #[inline]
    #[target_feature(enable = "avx2")]
    fn new(bounds: Bounds) -> Tally {
        Tally {
            least: pairs(bounds.shortest, bounds.pool.0.into()),
            greatest: pairs(
                bounds.shortest + bounds.range,
                u32::from(bounds.pool.0) | ANY_STATUS,
            ),
            sum: _mm256_setzero_si256(),
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn add(&mut self, tags: __m256i) {
        self.least = _mm256_min_epu16(self.least, tags);
        self.greatest = _mm256_max_epu16(self.greatest, tags);
        self.sum = _mm256_add_epi32(self.sum, tags);
    }

    /// The sum of the lengths, if no tag was out of bounds. A burst cannot overflow 32 bits.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn finish(self, bounds: Bounds) -> Option<usize> {
        let start = Tally::new(bounds);
        let moved = _mm256_or_si256(
            _mm256_xor_si256(self.least, start.least),
            _mm256_xor_si256(self.greatest, start.greatest),
        );
        let sum = _mm_add_epi32(
            _mm256_castsi256_si128(self.sum),
            _mm256_extracti128_si256::<1>(self.sum),
        );
        let sum = _mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_unpackhi_epi64(sum, sum)));
        (_mm256_testz_si256(moved, moved) == 1).then_some(sum as u32 as usize)
    }
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn wrap(
    buffers: &[Buffer],
    lengths: &[Length],
    bounds: Bounds,
    out: &mut [MaybeUninit<Packet>],
) -> Option<usize> {
    let (buffers, last_buffers) = buffers.as_chunks::<LANES>();
    let (lengths, last_lengths) = lengths.as_chunks::<LANES>();
    let (out, last_out) = out.as_chunks_mut::<LANES>();
    let pool = pairs(0, bounds.pool.0.into());
    let mut tally = Tally::new(bounds);
    for ((buffers, lengths), out) in buffers.iter().zip(lengths).zip(out) {
        let addresses = _mm256_permute4x64_epi64::<INTERLEAVE>(load(buffers, 0));
        let minis = _mm256_permute4x64_epi64::<INTERLEAVE>(load(lengths, 0));
        let lengths = shuffle(minis, [7, 6, 5, 4, Z, Z, Z, Z, 15, 14, 13, 12, Z, Z, Z, Z]);
        let tags = _mm256_or_si256(lengths, pool);
        tally.add(tags);
        let packets = [
            _mm256_unpacklo_epi64(addresses, tags),
            _mm256_unpackhi_epi64(addresses, tags),
        ];
        // SAFETY: four packets are as long as two vectors, and `MaybeUninit` takes any bytes.
        unsafe {
            out.as_mut_ptr()
                .cast::<[__m256i; 2]>()
                .write_unaligned(packets)
        };
    }
    Some(tally.finish(bounds)? + portable::wrap(last_buffers, last_lengths, bounds, last_out)?)
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn post(buffers: &[Buffer], size: u32, lkey: u32, out: &[Entry<SEGMENT>]) {
    let (buffers, last_buffers) = buffers.as_chunks::<LANES>();
    let (out, last_out) = out.as_chunks::<LANES>();
    let front = pairs(size.to_be(), lkey.to_be());
    for (buffers, out) in buffers.iter().zip(out) {
        let addresses = _mm256_permute4x64_epi64::<INTERLEAVE>(load(buffers, 0));
        let addresses = shuffle(
            addresses,
            [7, 6, 5, 4, 3, 2, 1, 0, 15, 14, 13, 12, 11, 10, 9, 8],
        );
        let segments = [
            _mm256_unpacklo_epi64(front, addresses),
            _mm256_unpackhi_epi64(front, addresses),
        ];
        store_segments(out, segments);
    }
    portable::post(last_buffers, size, lkey, last_out);
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn describe(
    packets: &[Packet],
    bounds: Bounds,
    lkey: u32,
    out: &[Entry<SEGMENT>],
    slots: &mut [Buffer],
) -> Option<usize> {
    const TO_SEGMENT: [i8; 16] = [11, 10, 9, 8, Z, Z, Z, Z, 7, 6, 5, 4, 3, 2, 1, 0];
    let (packets, last_packets) = packets.as_chunks::<LANES>();
    let (out, last_out) = out.as_chunks::<LANES>();
    let (slots, last_slots) = slots.as_chunks_mut::<LANES>();
    let key = _mm256_unpacklo_epi64(pairs(0, lkey.to_be()), _mm256_setzero_si256());
    let mut tally = Tally::new(bounds);
    for ((packets, out), slots) in packets.iter().zip(out).zip(slots) {
        let (first, second) = (load(packets, 0), load(packets, 1));
        tally.add(_mm256_unpackhi_epi64(first, second));
        let segments = [
            _mm256_or_si256(shuffle(first, TO_SEGMENT), key),
            _mm256_or_si256(shuffle(second, TO_SEGMENT), key),
        ];
        store_segments(out, segments);
        let buffers = _mm256_permute4x64_epi64::<INTERLEAVE>(_mm256_unpacklo_epi64(first, second));
        // SAFETY: four buffers are as long as a vector, and these are the packets' own.
        unsafe { _mm256_storeu_si256(slots.as_mut_ptr().cast(), buffers) };
    }
    let last = portable::describe(last_packets, bounds, lkey, last_out, last_slots)?;
    Some(tally.finish(bounds)? + last)
}
