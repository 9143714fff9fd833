//! Values by their rules' ids. Those only rise, so a new one goes at the end.

use super::reserve;
use crate::error::Result;
use crate::ether::RuleId;

pub(super) struct Roll<T> {
    /// A removed value leaves a gap, until the gaps are the greater part. The last is no gap.
    places: Vec<(RuleId, Option<T>)>,
    len: usize,
}

impl<T> Roll<T> {
    pub fn new() -> Roll<T> {
        let places = Vec::new();
        Roll { places, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// For one more value.
    pub fn make_room(&mut self) -> Result<()> {
        reserve(&mut self.places, 1)
    }

    pub fn newest(&self) -> Option<RuleId> {
        self.places.last().map(|place| place.0)
    }

    /// `id` is newer than every other.
    pub fn push(&mut self, id: RuleId, value: T) {
        self.places.push((id, Some(value)));
        self.len += 1;
    }

    fn place(&self, id: RuleId) -> Option<usize> {
        self.places.binary_search_by_key(&id, |place| place.0).ok()
    }

    pub fn get(&self, id: RuleId) -> Option<&T> {
        self.places[self.place(id)?].1.as_ref()
    }

    pub fn remove(&mut self, id: RuleId) {
        let removed = self.place(id).and_then(|at| self.places[at].1.take());
        self.len -= usize::from(removed.is_some());
        if self.len < self.places.len() / 2 {
            self.places.retain(|place| place.1.is_some());
        }
        while self.places.pop_if(|place| place.1.is_none()).is_some() {}
    }

    /// The oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (RuleId, &T)> {
        (self.places.iter()).filter_map(|(id, value)| Some((*id, value.as_ref()?)))
    }
}
