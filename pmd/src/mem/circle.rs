//! A private ring.
#![allow(unsafe_code)]

/// A power-of-two number of values, indexed by a counter that runs freely.
pub(crate) struct Circle<T> {
    items: Box<[T]>,
    /// One less than the length of `items`.
    mask: u32,
}

impl<T: Copy> Circle<T> {
    pub fn new(len: usize, value: T) -> Circle<T> {
        assert!(len.is_power_of_two() && len <= 1 << 30);
        Circle {
            items: vec![value; len].into(),
            mask: len as u32 - 1,
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.items.len()
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> T {
        // SAFETY: the mask keeps the index inside.
        unsafe { *self.items.get_unchecked((index & self.mask) as usize) }
    }

    #[inline(always)]
    pub fn set(&mut self, index: u32, value: T) {
        // SAFETY: the mask keeps the index inside.
        unsafe { *self.items.get_unchecked_mut((index & self.mask) as usize) = value };
    }

    /// `count` values from `index` on, or fewer where the array ends first.
    #[inline(always)]
    pub fn run(&self, index: u32, count: usize) -> &[T] {
        // SAFETY: the mask keeps the index inside.
        let rest = unsafe { self.items.get_unchecked((index & self.mask) as usize..) };
        &rest[..count.min(rest.len())]
    }

    #[inline(always)]
    pub fn run_mut(&mut self, index: u32, count: usize) -> &mut [T] {
        // SAFETY: the mask keeps the index inside.
        let rest = unsafe { self.items.get_unchecked_mut((index & self.mask) as usize..) };
        let count = count.min(rest.len());
        &mut rest[..count]
    }
}
