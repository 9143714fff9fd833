//! Where in the flow table a new flow group goes, and which groups have to move for it.
//!
//! The table is cut into equal slots, one for each flow group, and the groups lie in the order of
//! their priorities. Firmware cannot renumber a group, so moving one means writing all its FTEs
//! again. When no slot is free at the right place, the neighbours therefore move far enough to make
//! room for later groups too, as in an adaptive packed-memory array:
//!
//! ```text
//! before   . . . . . . . . . . . . A B C D      E has to follow D
//! after    A B . C D E . . . . . . . . . .      most free slots are where groups have been arriving
//! ```

use std::ops::Range;

/// Each priority below this has its own part of the table, in which its first group is placed. So
/// these priorities seldom have to move one another.
const RESERVED_PRIORITIES: u32 = 16;

/// After this many groups in a row have each been placed on the same side of the one before, the
/// application is taken to create its rules in rising or falling order.
const STEADY_TREND: i32 = 2;

/// What placement needs to know of a flow group.
#[derive(Clone, Copy)]
struct GroupInfo {
    slot: u32,
    priority: u32,
    /// Newer groups have higher numbers.
    serial: u64,
    /// The length of the streak that ends with this group, in which each group was created next to
    /// the one before. Zero once a newer group has continued it.
    streak: u32,
    /// For how many steps the streak has gone up the table, or down if negative.
    trend: i32,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Vacancy {
    pub slot: u32,
    /// The groups that have to make way first, in this order, each from one slot to another. The
    /// new slot is free by then, and no move changes the order of the groups.
    pub moves: Vec<(u32, u32)>,
}

/// The slots of a flow table, and the groups in them.
pub(super) struct Slots {
    /// These are sorted by slot. Gap `n` is the run of free slots before group `n`, and may be
    /// empty.
    groups: Vec<GroupInfo>,
    capacity: u32,
    next_serial: u64,
}

impl Slots {
    pub fn new(capacity: u32) -> Slots {
        Slots {
            groups: Vec::new(),
            capacity,
            next_serial: 0,
        }
    }

    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    pub fn is_full(&self) -> bool {
        self.groups.len() == self.capacity as usize
    }

    /// How many groups lie before `slot`.
    fn position(&self, slot: u32) -> usize {
        self.groups.partition_point(|group| group.slot < slot)
    }

    /// The free slots before group `at`.
    fn gap(&self, at: usize) -> Range<u32> {
        let start = self.below(at).map_or(0, |below| below.slot + 1);
        start..(self.groups.get(at)).map_or(self.capacity, |above| above.slot)
    }

    fn below(&self, gap: usize) -> Option<&GroupInfo> {
        self.groups[..gap].last()
    }

    /// The newer of the groups beside a gap, whose streak a new group there would continue.
    fn newer_neighbour(&self, gap: usize) -> Option<usize> {
        let neighbours = gap.saturating_sub(1)..self.groups.len().min(gap + 1);
        neighbours.max_by_key(|&at| self.groups[at].serial)
    }

    /// How many more groups to expect in a gap: as many as the streaks that may go on there have
    /// had. A streak has ended once more groups than it has were created elsewhere.
    fn expected_arrivals(&self, gap: usize) -> u64 {
        let below = self.below(gap).filter(|it| it.trend > -STEADY_TREND);
        let above = self.groups.get(gap).filter(|it| it.trend < STEADY_TREND);
        let is_live = |it: &&GroupInfo| self.next_serial - it.serial <= u64::from(it.streak);
        let live = below.into_iter().chain(above).filter(is_live);
        live.map(|it| u64::from(it.streak)).sum()
    }

    pub fn insert(&mut self, slot: u32, priority: u32) {
        let at = self.position(slot);
        let (mut streak, mut trend) = (1, 0);
        if let Some(neighbour) = self.newer_neighbour(at) {
            let before = &mut self.groups[neighbour];
            streak += std::mem::take(&mut before.streak).min(self.capacity);
            trend = match neighbour < at {
                true => before.trend.clamp(0, STEADY_TREND) + 1,
                false => before.trend.clamp(-STEADY_TREND, 0) - 1,
            };
        }
        let group = GroupInfo {
            slot,
            priority,
            serial: self.next_serial,
            streak,
            trend,
        };
        self.groups.insert(at, group);
        self.next_serial += 1;
    }

    pub fn remove(&mut self, slot: u32) {
        self.groups.remove(self.position(slot));
    }

    /// Records one of a [`Vacancy`]'s moves.
    pub fn record_move(&mut self, from: u32, to: u32) {
        let at = self.position(from);
        self.groups[at].slot = to;
    }

    /// Finds a slot, in a table that is not full, for a group that has to follow those of lower
    /// priorities and the one in slot `after`. It may lie before other groups of its own priority,
    /// so rules that do not overlap fill the table without a move. `cost` tells how many commands it
    /// takes to move the group in a slot.
    pub fn vacancy(&self, priority: u32, after: Option<u32>, cost: impl Fn(u32) -> u32) -> Vacancy {
        // The group may go into any gap from `first` to `last`. The last is preferred, which keeps
        // the groups of a priority in the order of their age.
        let start = self.groups.partition_point(|it| it.priority < priority);
        let last = self.groups.partition_point(|it| it.priority <= priority);
        let first = after.map_or(start, |slot| self.position(slot) + 1);
        let has_free_slot = |&gap: &usize| !self.gap(gap).is_empty();
        let lower = (first..last).rev().find(has_free_slot);
        // The table's last slots are left for later priorities, such as that of a default rule.
        let keep_tail_free = |lower: usize| {
            let left = self.gap(last).len();
            last == self.groups.len()
                && left <= (self.capacity / RESERVED_PRIORITIES / 2) as usize
                && left < self.gap(lower).len()
        };
        let slot = match lower {
            Some(gap) if !has_free_slot(&last) || keep_tail_free(gap) => self.gap(gap).end - 1,
            _ if !has_free_slot(&last) => return self.make_room(last, cost),
            _ if start < last => self.gap(last).start,
            _ => self.first_slot(priority, last),
        };
        let moves = Vec::new();
        Vacancy { slot, moves }
    }

    /// Picks the slot in the non-empty gap `at` for the first group of a priority. The middle of
    /// the gap is the default. Next to the newest group it stays as near to the priority's own part
    /// of the table as it can, so that a trend which is only starting does not lose half of the
    /// gap.
    fn first_slot(&self, priority: u32, at: usize) -> u32 {
        let gap = self.gap(at);
        let preferred = priority.min(RESERVED_PRIORITIES - 1) * self.capacity / RESERVED_PRIORITIES;
        let is_at_an_end = at == 0 || at == self.groups.len();
        let is_newest = |at: usize| self.groups[at].serial + 1 == self.next_serial;
        if priority < RESERVED_PRIORITIES && gap.contains(&preferred) {
            preferred
        } else if let Some(slot) = self.next_in_trend(at, &gap) {
            slot
        } else if is_at_an_end || self.newer_neighbour(at).is_some_and(is_newest) {
            preferred.clamp(gap.start, gap.end - 1)
        } else {
            gap.start.midpoint(gap.end - 1)
        }
    }

    /// If groups are arriving in gap `at` in rising or falling order, returns the one of its `free`
    /// slots that leaves all the others to the groups that will follow.
    fn next_in_trend(&self, at: usize, free: &Range<u32>) -> Option<u32> {
        let neighbour = self.newer_neighbour(at)?;
        let trend = self.groups[neighbour].trend;
        match neighbour < at {
            true => (trend >= STEADY_TREND).then_some(free.start),
            false => (trend <= -STEADY_TREND).then_some(free.end - 1),
        }
    }

    /// The groups around the empty gap `at` that are to move, and the number of free slots among and
    /// beside them. The window grows on its cheaper side. The more it costs, the nearer it must come
    /// to its share of all free slots, so that a costly move is not needed again soon.
    fn groups_to_move(&self, at: usize, cost: impl Fn(u32) -> u32) -> (Range<usize>, u32) {
        let costs = Vec::from_iter(self.groups.iter().map(|it| f64::from(cost(it.slot))));
        let all_cost: f64 = costs.iter().sum();
        let all_free = f64::from(self.capacity) - self.groups.len() as f64;
        let (mut window, mut free, mut cost_so_far) = (at..at, 0, [0.0; 2]);
        loop {
            let down = (window.start.checked_sub(1)).map(|group| cost_so_far[0] + costs[group]);
            let up = costs.get(window.end).map(|cost| cost_so_far[1] + cost);
            match (down, up) {
                (Some(down), up) if up.is_none_or(|up| down <= up) => {
                    (cost_so_far[0], window.start) = (down, window.start - 1);
                    free += self.gap(window.start).len() as u32;
                }
                (_, Some(up)) => {
                    (cost_so_far[1], window.end) = (up, window.end + 1);
                    free += self.gap(window.end).len() as u32;
                }
                _ => return (window, free),
            }
            let cost_so_far = cost_so_far[0] + cost_so_far[1];
            let share = all_free * cost_so_far / all_cost;
            if free > 0 && f64::from(free) >= share * (cost_so_far.ln() / all_cost.ln()).powi(2) {
                return (window, free);
            }
        }
    }

    /// Spreads out the groups around the empty gap `at`, with the new group among them.
    fn make_room(&self, at: usize, cost: impl Fn(u32) -> u32) -> Vacancy {
        let (window, free) = self.groups_to_move(at, cost);
        // Streaks of up to three arise by chance, and get no more room than any other gap.
        let weight = |gap: usize| 1 + self.expected_arrivals(gap).pow(2) / 16;
        let all_weight: u64 = (window.start..=window.end).map(weight).sum();
        let (mut next, mut weight_so_far, mut free_given) = (self.gap(window.start).start, 0, 0);
        let (mut slot, mut down, mut up) = (0, Vec::new(), Vec::new());
        for gap in window.start..=window.end {
            weight_so_far += weight(gap);
            let free_due =
                ((u64::from(free - 1) * weight_so_far + all_weight / 2) / all_weight) as u32;
            let len = free_due - std::mem::replace(&mut free_given, free_due);
            if gap == at {
                let free = next..next + len + 1;
                slot = self.next_in_trend(at, &free).unwrap_or(next + len / 2);
                next += 1;
            }
            next += len;
            if gap < window.end {
                let from = self.groups[gap].slot;
                if next < from {
                    down.push((from, next));
                } else if next > from {
                    up.push((from, next));
                }
                next += 1;
            }
        }
        // Groups that move down go lowest first, and those that move up highest first, so that each
        // finds its new slot free.
        let moves = down.into_iter().chain(up.into_iter().rev()).collect();
        Vacancy { slot, moves }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_insertion_into_every_filling_keeps_the_order_at_each_step() {
        const SLOTS: u32 = 8;
        let is_ordered =
            |taken: &[u32]| taken.is_sorted_by(|a, b| a < b) && taken.iter().all(|&at| at < SLOTS);
        for filling in 0..(1 << SLOTS) - 1 {
            let before: Vec<_> = (0..SLOTS).filter(|slot| filling >> slot & 1 == 1).collect();
            for (at, base) in (0..=before.len()).flat_map(|at| [(at, 0), (at, 100)]) {
                let mut slots = Slots::new(SLOTS);
                for (nth, &slot) in (0..).zip(&before) {
                    slots.insert(slot, base + 2 * nth + 1);
                }
                let cost = |slot| 4 + slot % 3 * 60;
                let Vacancy { slot, moves } = slots.vacancy(base + 2 * at as u32, None, cost);
                let mut taken = before.clone();
                for (from, to) in moves {
                    *taken.iter_mut().find(|slot| **slot == from).unwrap() = to;
                    assert!(is_ordered(&taken), "{before:?} {at}");
                }
                taken.insert(at, slot);
                assert!(is_ordered(&taken), "{before:?} {at}");
            }
        }
    }
}
