//! The kernels, four packets at a time.
//!
//! A packet is two quadwords: its buffer's address, and its tag, which is the length, the pool
//! and the status. Each kernel stops before the first four that are not all good.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::{Bounds, Length, SLOT_LAST, Slot, Tally};
use crate::bus::barrier;
use crate::datapath::layout::SEGMENT;
use crate::mem::{Buffer, Entry, Packet};

pub(super) const LANES: usize = 4;

/// Swaps the two middle quadwords, which undoes or prepares for the unpack instructions working
/// on each half of a vector apart.
const INTERLEAVE: i32 = 0b11_01_10_00;
/// In a shuffle: write a zero byte.
const Z: i8 = -1;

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
    // The next burst's requests will be about here, in lines that the card has read since.
    out[0].prefetch::<9>();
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

/// Checks tags, each 16-bit part by itself, and adds up their lengths.
struct Gate {
    least: __m256i,
    range: __m256i,
    sum: __m256i,
    count: usize,
}

impl Gate {
    #[inline]
    #[target_feature(enable = "avx2")]
    fn new(bounds: &Bounds) -> Gate {
        // SAFETY: the sizes are equal, and `Bounds` has no padding.
        let [least, range] = unsafe { std::mem::transmute::<Bounds, [i64; 2]>(*bounds) };
        Gate {
            least: _mm256_set1_epi64x(least),
            range: _mm256_set1_epi64x(range),
            sum: _mm256_setzero_si256(),
            count: 0,
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn admit<const N: usize>(&mut self, tags: [__m256i; N]) -> bool {
        let (mut excess, mut sum) = (_mm256_setzero_si256(), self.sum);
        for tags in tags {
            excess = _mm256_max_epu16(excess, _mm256_sub_epi16(tags, self.least));
            sum = _mm256_add_epi32(sum, tags);
        }
        let excess = _mm256_subs_epu16(excess, self.range);
        if _mm256_testz_si256(excess, excess) == 0 {
            return false;
        }
        (self.sum, self.count) = (sum, self.count + N * LANES);
        true
    }

    /// A burst's bytes cannot overflow 32 bits.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn tally(self) -> Tally {
        let upper = _mm256_extracti128_si256::<1>(self.sum);
        let sum = _mm_add_epi32(_mm256_castsi256_si128(self.sum), upper);
        let sum = _mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_unpackhi_epi64(sum, sum)));
        (self.count, sum as u32 as usize)
    }
}

/// The tags are those of the first, third, second and fourth packet.
#[inline]
#[target_feature(enable = "avx2")]
fn store_packets(out: &mut [MaybeUninit<Packet>; LANES], buffers: &[Buffer; LANES], tags: __m256i) {
    let addresses = _mm256_permute4x64_epi64::<INTERLEAVE>(load(buffers, 0));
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

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn gather(
    slots: &[Slot],
    good: u8,
    buffers: &[Buffer],
    bounds: &Bounds,
    out: &mut [MaybeUninit<Packet>],
) -> Tally {
    const TO_TAG: [i8; 16] = [3, 2, 1, 0, 7, Z, Z, Z, 11, 10, 9, 8, 15, Z, Z, Z];
    // A last byte lands in the tag's pool, which comes out right only if the byte is `good`.
    let pool = pairs(0, (bounds.pool.0 ^ u16::from(good)).into());
    let mut gate = Gate::new(bounds);
    let fours = slots.as_chunks().0.iter().zip(buffers.as_chunks().0);
    for ((slots, buffers), out) in fours.zip(out.as_chunks_mut().0) {
        // The card writes in order, so the three before this one are whole too.
        if slots[LANES - 1].load::<u8>(SLOT_LAST) != good {
            break;
        }
        barrier::from_device();
        // Each half of a slot's second vector ends with a word that is wanted.
        let ends = _mm256_unpackhi_epi64(
            _mm256_unpackhi_epi32(load(slots, 1), load(slots, 3)),
            _mm256_unpackhi_epi32(load(slots, 5), load(slots, 7)),
        );
        let ends = _mm256_permutevar8x32_epi32(ends, _mm256_setr_epi32(0, 4, 2, 6, 1, 5, 3, 7));
        let tags = _mm256_xor_si256(shuffle(ends, TO_TAG), pool);
        if !gate.admit([tags]) {
            break;
        }
        store_packets(out, buffers, tags);
    }
    gate.tally()
}

/// The tags for four [`Length`]s, in the order of [`store_packets`].
#[inline]
#[target_feature(enable = "avx2")]
fn tags_of(lengths: __m256i, pool: __m256i) -> __m256i {
    const TO_TAG: [i8; 16] = [7, 6, 5, 4, Z, Z, Z, Z, 15, 14, 13, 12, Z, Z, Z, Z];
    _mm256_or_si256(
        shuffle(_mm256_permute4x64_epi64::<INTERLEAVE>(lengths), TO_TAG),
        pool,
    )
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn unpack(
    slots: &[Slot],
    vacant: u8,
    buffers: &[Buffer],
    bounds: &Bounds,
    out: &mut [MaybeUninit<Packet>],
) -> Tally {
    let (pool, mut gate) = (pairs(0, bounds.pool.0.into()), Gate::new(bounds));
    let (buffers, out) = (
        buffers.as_chunks().0.as_chunks().0,
        out.as_chunks_mut().0.as_chunks_mut().0,
    );
    let mut title = 1;
    for ((slots, [front, back]), [out_front, out_back]) in
        slots.as_chunks::<8>().0.iter().zip(buffers).zip(out)
    {
        let array = std::slice::from_ref(&slots[std::mem::take(&mut title)]);
        let array = &Entry::split::<16>(array).as_chunks().0[0];
        let tags = [tags_of(load(array, 0), pool), tags_of(load(array, 1), pool)];
        if !gate.admit(tags) {
            break;
        }
        store_packets(out_front, front, tags[0]);
        store_packets(out_back, back, tags[1]);
        for slot in slots {
            slot.store(SLOT_LAST, vacant);
        }
    }
    gate.tally()
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn wrap(
    lengths: &[Length],
    buffers: &[Buffer],
    bounds: &Bounds,
    out: &mut [MaybeUninit<Packet>],
) -> Tally {
    let (pool, mut gate) = (pairs(0, bounds.pool.0.into()), Gate::new(bounds));
    let fours = lengths.as_chunks().0.iter().zip(buffers.as_chunks().0);
    for ((lengths, buffers), out) in fours.zip(out.as_chunks_mut().0) {
        let tags = tags_of(load(lengths, 0), pool);
        if !gate.admit([tags]) {
            break;
        }
        store_packets(out, buffers, tags);
    }
    gate.tally()
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn post(buffers: &[Buffer], size: u32, lkey: u32, out: &[Entry<SEGMENT>]) -> usize {
    const SWAP: [i8; 16] = [7, 6, 5, 4, 3, 2, 1, 0, 15, 14, 13, 12, 11, 10, 9, 8];
    let (front, buffers) = (pairs(size.to_be(), lkey.to_be()), buffers.as_chunks().0);
    for (buffers, out) in buffers.iter().zip(out.as_chunks().0) {
        let addresses = shuffle(
            _mm256_permute4x64_epi64::<INTERLEAVE>(load(buffers, 0)),
            SWAP,
        );
        let segments = [
            _mm256_unpacklo_epi64(front, addresses),
            _mm256_unpackhi_epi64(front, addresses),
        ];
        store_segments(out, segments);
    }
    buffers.len() * LANES
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn describe(
    packets: &[Packet],
    bounds: &Bounds,
    lkey: u32,
    out: &[Entry<SEGMENT>],
    slots: &mut [Buffer],
) -> Tally {
    const TO_SEGMENT: [i8; 16] = [11, 10, 9, 8, Z, Z, Z, Z, 7, 6, 5, 4, 3, 2, 1, 0];
    const KEY_WORDS: i32 = 0b0010_0010;
    let key = _mm256_set1_epi32(lkey.to_be() as i32);
    let mut gate = Gate::new(bounds);
    let fours = packets.as_chunks().0.iter().zip(out.as_chunks().0);
    for ((packets, out), slots) in fours.zip(slots.as_chunks_mut::<LANES>().0) {
        let (first, second) = (load(packets, 0), load(packets, 1));
        if !gate.admit([_mm256_unpackhi_epi64(first, second)]) {
            break;
        }
        let segments = [
            _mm256_blend_epi32::<KEY_WORDS>(shuffle(first, TO_SEGMENT), key),
            _mm256_blend_epi32::<KEY_WORDS>(shuffle(second, TO_SEGMENT), key),
        ];
        store_segments(out, segments);
        let buffers = _mm256_permute4x64_epi64::<INTERLEAVE>(_mm256_unpacklo_epi64(first, second));
        // SAFETY: four buffers are as long as a vector, and these are the packets' own.
        unsafe { _mm256_storeu_si256(slots.as_mut_ptr().cast(), buffers) };
    }
    gate.tally()
}
