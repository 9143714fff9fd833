//! Finding a slot for a new group of rules, between the groups that must precede and follow it.

/// Priorities below this start out with a share of the slots each, so that they seldom meet.
const SHARES: u32 = 16;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Vacancy {
    pub slot: u32,
    /// The groups that have to make way first, in this order: each one's place in the list of
    /// groups, and its new slot. That slot is free by then and next to its old one, so no move
    /// changes the order of the groups.
    pub moves: Vec<(usize, u32)>,
}

/// `taken` lists the groups' slots in rising order, and the new group goes before its `at`th.
/// `None` if all `slots` are taken.
pub(super) fn vacancy(taken: &[u32], slots: u32, at: usize, priority: u32) -> Option<Vacancy> {
    let gap = |at: usize| {
        let start = at.checked_sub(1).map_or(0, |before| taken[before] + 1);
        start..taken.get(at).copied().unwrap_or(slots)
    };
    let gaps = (0..=taken.len()).filter(|&at| !gap(at).is_empty());
    let nearest = gaps.min_by_key(|nearest| nearest.abs_diff(at))?;
    let (slot, moves) = if nearest < at {
        let down = (nearest..at).map(|group| (group, taken[group] - 1));
        (taken[at - 1], down.collect())
    } else if nearest > at {
        let up = (at..nearest).rev().map(|group| (group, taken[group] + 1));
        (taken[at], up.collect())
    } else {
        let home = priority.min(SHARES - 1) * slots / SHARES;
        (home.clamp(gap(at).start, gap(at).end - 1), Vec::new())
    };
    Some(Vacancy { slot, moves })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_insertion_into_every_filling_keeps_the_order_at_each_step() {
        const SLOTS: u32 = 7;
        let is_sound =
            |taken: &[u32]| taken.is_sorted_by(|a, b| a < b) && taken.iter().all(|&at| at < SLOTS);
        for filling in 0..1 << SLOTS {
            let before: Vec<_> = (0..SLOTS).filter(|slot| filling >> slot & 1 == 1).collect();
            for (at, priority) in (0..=before.len()).flat_map(|at| [(at, 0), (at, 8), (at, !0)]) {
                let Some(Vacancy { slot, moves }) = vacancy(&before, SLOTS, at, priority) else {
                    assert_eq!(before.len(), SLOTS as usize);
                    continue;
                };
                let mut taken = before.clone();
                for (group, slot) in moves {
                    taken[group] = slot;
                    assert!(is_sound(&taken), "{before:?} {at}");
                }
                taken.insert(at, slot);
                assert!(is_sound(&taken), "{before:?} {at}");
            }
        }
    }
}
