//! The host's copy of an STE hash table, which is `dr_ste_htbl` in rdma-core.
//!
//! In ICM a table is an array with one STE for each bucket. Further STEs of a bucket, its collision
//! entries, are allocated one by one and chained by their miss addresses into the bucket's miss list.

use std::ops::{Deref, DerefMut};
use std::slice;

use crate::mlx5::layout::software::{LookupType, Tag};

/// The index of an STE's host copy in the tree's list.
pub(super) type SteId = u32;

/// Stands for an empty bucket, or the end of a miss list.
pub(super) const NONE: SteId = 0;

pub(super) struct HashTable {
    /// Their number is a power of two, and never less than `ste_count`.
    pub buckets: Buckets,
    /// The ICM index of the first bucket.
    pub icm_index: u32,
    /// The STEs in use, collision entries included.
    pub ste_count: u32,
    pub lookup_type: LookupType,
}

impl HashTable {
    pub fn bucket_of(&self, hash: u32) -> usize {
        hash as usize & (self.buckets.len() - 1)
    }
}

/// The hash by which the card picks a bucket. Its CRC-32 starts from zero and is not inverted at the
/// end, so both inversions of the standard one are undone here.
pub(super) fn hash(tag: &Tag) -> u32 {
    let mut crc = crc32fast::Hasher::new_with_initial(!0);
    crc.update(tag);
    (!crc.finalize()).swap_bytes()
}

/// The first STE of each bucket's miss list.
pub(super) enum Buckets {
    /// Most tables below an IPv6 address have a single bucket, which this keeps off the heap.
    One(SteId),
    Many(Box<[SteId]>),
}

impl Deref for Buckets {
    type Target = [SteId];

    #[inline(always)]
    fn deref(&self) -> &[SteId] {
        match self {
            Buckets::One(head) => slice::from_ref(head),
            Buckets::Many(heads) => heads,
        }
    }
}

impl DerefMut for Buckets {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [SteId] {
        match self {
            Buckets::One(head) => slice::from_mut(head),
            Buckets::Many(heads) => heads,
        }
    }
}

#[cfg(test)]
mod tests {
    /// The reference is `crc32(0, tag, 16)` as Linux calls it, computed bit by bit and byte-swapped.
    #[test]
    fn the_hash_equals_a_bitwise_crc32() {
        let by_bits = |tag: [u8; 16]| {
            let bits = tag
                .into_iter()
                .flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1));
            let step =
                |crc: u32, bit: u8| (crc >> 1) ^ (((crc ^ u32::from(bit)) & 1) * 0xedb8_8320);
            bits.fold(0, step).swap_bytes()
        };
        for tag in [[0; 16], [0xff; 16], std::array::from_fn(|i| 17 * i as u8)] {
            assert_eq!(super::hash(&tag), by_bits(tag));
        }
    }
}
