//! A ring in ordinary memory, in which a queue keeps what the card must not be able to change.
#![allow(unsafe_code)]

/// A power-of-two number of entries. An index runs freely, and is masked on each use.
pub(crate) struct LocalRing<T> {
    entries: Box<[T]>,
    /// One less than the length of `entries`.
    mask: u32,
}

impl<T: Copy> LocalRing<T> {
    pub fn new(len: usize, value: T) -> LocalRing<T> {
        assert!(len.is_power_of_two() && len <= 1 << 30);
        LocalRing {
            entries: vec![value; len].into(),
            mask: len as u32 - 1,
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline(always)]
    fn position(&self, index: u32) -> usize {
        let position = (index & self.mask) as usize;
        // SAFETY: the mask is less than the length, and neither ever changes.
        unsafe { std::hint::assert_unchecked(position < self.entries.len()) };
        position
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> T {
        self.entries[self.position(index)]
    }

    #[inline(always)]
    pub fn set(&mut self, index: u32, value: T) {
        self.entries[self.position(index)] = value;
    }

    /// `count` entries from `index` on, or fewer if the ring wraps before that.
    #[inline(always)]
    pub fn contiguous(&self, index: u32, count: usize) -> &[T] {
        let rest = &self.entries[self.position(index)..];
        &rest[..count.min(rest.len())]
    }

    #[inline(always)]
    pub fn contiguous_mut(&mut self, index: u32, count: usize) -> &mut [T] {
        let position = self.position(index);
        let rest = &mut self.entries[position..];
        let count = count.min(rest.len());
        &mut rest[..count]
    }
}
