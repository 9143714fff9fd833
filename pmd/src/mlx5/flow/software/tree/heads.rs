//! The first node of each of a table's chains.

use std::ops::{Deref, DerefMut};
use std::slice;

use super::Id;

/// Most tables under an IPv6 address have one bucket, which needs no allocation.
pub(super) enum Heads {
    One(Id),
    Many(Box<[Id]>),
}

impl Deref for Heads {
    type Target = [Id];

    #[inline(always)]
    fn deref(&self) -> &[Id] {
        match self {
            Heads::One(head) => slice::from_ref(head),
            Heads::Many(heads) => heads,
        }
    }
}

impl DerefMut for Heads {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Id] {
        match self {
            Heads::One(head) => slice::from_mut(head),
            Heads::Many(heads) => heads,
        }
    }
}
