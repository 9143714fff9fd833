//! Two kinds of random choice that the soak makes often.

/// Shorthands on the seeded generator.
pub trait Choose {
    /// True with a probability of one in `count`.
    fn one_in(&mut self, count: usize) -> bool;

    /// One of `choices`, which must not be empty.
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T;
}

impl Choose for fastrand::Rng {
    fn one_in(&mut self, count: usize) -> bool {
        self.usize(..count) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *self.choice(choices).unwrap()
    }
}
