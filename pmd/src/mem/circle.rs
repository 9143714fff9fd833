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
    fn position(&self, index: u32) -> usize {
        let position = (index & self.mask) as usize;
        // SAFETY: the mask is less than the length, and neither ever changes.
        unsafe { std::hint::assert_unchecked(position < self.items.len()) };
        position
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> T {
        self.items[self.position(index)]
    }

    #[inline(always)]
    pub fn set(&mut self, index: u32, value: T) {
        self.items[self.position(index)] = value;
    }

    /// `count` values from `index` on, or fewer where the array ends first.
    #[inline(always)]
    pub fn run(&self, index: u32, count: usize) -> &[T] {
        let rest = &self.items[self.position(index)..];
        &rest[..count.min(rest.len())]
    }

    #[inline(always)]
    pub fn run_mut(&mut self, index: u32, count: usize) -> &mut [T] {
        let position = self.position(index);
        let rest = &mut self.items[position..];
        let count = count.min(rest.len());
        &mut rest[..count]
    }
}
