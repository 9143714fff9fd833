//! The table type for the EQs, CQs and QPs of ConnectX-3 and InfiniHost. On these cards the driver
//! chooses each object's number, so the table is a map.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

/// The objects of one kind that the card owns, by number. Each kind adds its commands in an `impl`
/// block of its own.
pub struct ObjectTable<T>(BTreeMap<u32, T>);

impl<T> Default for ObjectTable<T> {
    fn default() -> Self {
        ObjectTable(BTreeMap::new())
    }
}

impl<T> Deref for ObjectTable<T> {
    type Target = BTreeMap<u32, T>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for ObjectTable<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
