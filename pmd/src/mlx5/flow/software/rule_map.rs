//! A map from rule ids to values. Ids only rise, so a sorted `Vec` serves, and inserting is a push.

use super::reserve::reserve;
use crate::error::Result;
use crate::ether::RuleId;

pub(super) struct RuleMap<T> {
    /// A removed value leaves `None` behind, until more than half of the entries are such gaps. The
    /// last entry is never a gap.
    entries: Vec<(RuleId, Option<T>)>,
    len: usize,
}

impl<T> RuleMap<T> {
    pub fn new() -> RuleMap<T> {
        let entries = Vec::new();
        RuleMap { entries, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Makes sure that the next [`push`](RuleMap::push) does not allocate.
    pub fn reserve_one(&mut self) -> Result<()> {
        reserve(&mut self.entries, 1)
    }

    pub fn newest(&self) -> Option<RuleId> {
        self.entries.last().map(|&(id, _)| id)
    }

    /// `id` must be newer than every other.
    pub fn push(&mut self, id: RuleId, value: T) {
        self.entries.push((id, Some(value)));
        self.len += 1;
    }

    fn position(&self, id: RuleId) -> Option<usize> {
        self.entries.binary_search_by_key(&id, |&(id, _)| id).ok()
    }

    pub fn get(&self, id: RuleId) -> Option<&T> {
        self.entries[self.position(id)?].1.as_ref()
    }

    pub fn remove(&mut self, id: RuleId) {
        let removed = self.position(id).and_then(|at| self.entries[at].1.take());
        self.len -= usize::from(removed.is_some());
        if self.len < self.entries.len() / 2 {
            self.entries.retain(|(_, value)| value.is_some());
        }
        while self.entries.pop_if(|(_, value)| value.is_none()).is_some() {}
    }

    /// Iterates from the oldest rule to the newest.
    pub fn iter(&self) -> impl Iterator<Item = (RuleId, &T)> {
        (self.entries.iter()).filter_map(|(id, value)| Some((*id, value.as_ref()?)))
    }
}
