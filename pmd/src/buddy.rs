//! A buddy allocator, for table segments, object numbers and steering entries.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::sync::lock;

/// The starts of the free blocks, indexed by order. A block of order `n` has `2^n` numbers.
pub(crate) struct Buddy(Vec<BTreeSet<usize>>);

impl Buddy {
    /// Creates an allocator with no free blocks. It never merges blocks beyond `max_order`.
    pub fn new(max_order: usize) -> Buddy {
        Buddy(vec![BTreeSet::new(); max_order + 1])
    }

    /// Allocates a block, by splitting a larger one if necessary, and returns its start.
    pub fn take(&mut self, order: usize) -> Option<usize> {
        let mut lists = self.0.iter_mut().enumerate().skip(order);
        let (found, start) = lists.find_map(|(order, free)| Some((order, free.pop_first()?)))?;
        for half in order..found {
            self.0[half].insert(start + (1 << half));
        }
        Some(start)
    }

    /// The order of the smallest free block.
    pub fn least_order(&self) -> Option<usize> {
        self.0.iter().position(|free| !free.is_empty())
    }

    /// Frees a block, and merges it with its buddy for as long as that is free too.
    pub fn put(&mut self, start: usize, order: usize) {
        self.merge(start, order, self.0.len() - 1);
    }

    fn merge(&mut self, mut start: usize, mut order: usize, max_order: usize) {
        while order < max_order && self.0[order].remove(&(start ^ 1 << order)) {
            start &= !(1 << order);
            order += 1;
        }
        self.0[order].insert(start);
    }

    /// Frees a range of any length, as the largest aligned blocks that it holds. None is merged
    /// beyond `max_order`.
    pub fn put_all(&mut self, Range { mut start, end }: Range<usize>, max_order: usize) {
        while start < end {
            let order = start.trailing_zeros().min((end - start).ilog2()) as usize;
            let order = order.min(max_order);
            self.merge(start, order, max_order);
            start += 1 << order;
        }
    }
}

/// A [`Buddy`] that threads share, whose blocks free themselves. Each block is aligned to its size.
pub(crate) struct Allocator(Arc<Mutex<Buddy>>);

/// A range of numbers that is allocated until this is dropped.
pub(crate) struct Block {
    pub start: usize,
    order: usize,
    buddy: Arc<Mutex<Buddy>>,
}

impl Allocator {
    pub fn new(numbers: Range<usize>) -> Allocator {
        let max_order = usize::BITS as usize - 1;
        let mut buddy = Buddy::new(max_order);
        buddy.put_all(numbers, max_order);
        Allocator(Arc::new(Mutex::new(buddy)))
    }

    /// Allocates `count` consecutive numbers, rounded up to a power of two.
    pub fn take(&self, count: usize) -> Option<Block> {
        let order = count.next_power_of_two().ilog2() as usize;
        Some(Block {
            start: lock(&self.0).take(order)?,
            order,
            buddy: self.0.clone(),
        })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        lock(&self.buddy).put(self.start, self.order);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn neighbours_merge_no_further_than_they_may() {
        let mut buddy = Buddy::new(4);
        for range in [0..3, 3..4, 4..8] {
            buddy.put_all(range, 2);
        }
        assert_eq!((buddy.least_order(), buddy.take(3)), (Some(2), None));
        assert_eq!(
            [2; 3].map(|order| buddy.take(order)),
            [Some(0), Some(4), None]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn blocks_are_aligned_disjoint_and_merge_again(
            reserved in 1..40usize,
            steps in prop::collection::vec((1..70usize, any::<prop::sample::Index>(), any::<bool>()), 0..80),
        ) {
            let allocator = Allocator::new(reserved..512);
            let mut blocks: Vec<(Block, usize)> = Vec::new();
            for (count, to_free, free) in steps {
                if free && !blocks.is_empty() {
                    blocks.swap_remove(to_free.index(blocks.len()));
                } else if let Some(block) = allocator.take(count) {
                    let (start, end) = (block.start, block.start + count);
                    prop_assert!(start >= reserved && end <= 512);
                    prop_assert_eq!(start % count.next_power_of_two(), 0);
                    prop_assert!(blocks.iter().all(|(other, other_end)| end <= other.start || *other_end <= start));
                    blocks.push((block, end));
                }
            }
            drop(blocks);
            prop_assert!(allocator.take(512).is_none());
            let all: Vec<_> = [256, 128, 64].map(|count| allocator.take(count)).into();
            prop_assert!(all.iter().all(Option::is_some));
        }
    }
}
