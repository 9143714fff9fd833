//! Flow rules: a pattern of headers, and what becomes of the frames that match it.

mod item;
mod matching;

use std::sync::atomic::{AtomicU64, Ordering};

pub use item::{Field, FieldValue, Header, Item};
pub(crate) use matching::{Bits, Depth, IPV4, IPV6, Match, MatchMask, Part, TCP, UDP};

use super::Rss;
use crate::error::{Error, Invalid, Parameter, Result};

/// What a rule does. It needs exactly one of `Queue`, `Rss` and `Drop`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Delivers to one receive queue.
    Queue(usize),
    /// Spreads over the queues of the table, by the outer headers.
    Rss(Rss),
    /// Discards the frame.
    Drop,
    /// Attaches a number of at most [`MAX_MARK`](Action::MAX_MARK) to the packet.
    Mark(u32),
    /// Counts frames and bytes for [`Port::query_rule`](crate::Port::query_rule).
    Count,
}

impl Action {
    /// The highest mark.
    pub const MAX_MARK: u32 = 0xff_ffef;
}

/// A flow rule. Of the rules that match a frame one applies: that with the lowest `priority`, and
/// among equals the oldest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rule {
    /// Zero, the default, goes first.
    pub priority: u32,
    /// Up to 9 headers, from the outermost on. An empty pattern matches every frame.
    pub pattern: Vec<Item>,
    /// Up to 3, in any order.
    pub actions: Vec<Action>,
}

/// Names a rule that was created. It is never used again, and older rules compare lower.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuleId(u64);

impl RuleId {
    pub(crate) fn next() -> RuleId {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        RuleId(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn unknown() -> Error {
        Error::Invalid(Invalid::NoSuchRule)
    }

    pub(crate) fn uncounted() -> Error {
        Error::invalid("the rule has no count action")
    }
}

/// What a rule with [`Action::Count`] has matched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RuleStats {
    /// Frames.
    pub packets: u64,
    /// Their bytes, which like the card's other counters include the check sequence.
    pub bytes: u64,
}

/// Where a rule's frames end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Queue(usize),
    Spread(Rss),
    Drop,
}

impl From<Fate> for Action {
    fn from(fate: Fate) -> Action {
        match fate {
            Fate::Queue(queue) => Action::Queue(queue),
            Fate::Spread(rss) => Action::Rss(rss),
            Fate::Drop => Action::Drop,
        }
    }
}

/// A rule that makes sense, in the form that any kind of steering starts from.
pub(crate) struct Checked {
    pub priority: u32,
    pub matches: Match,
    pub fate: Fate,
    pub mark: Option<u32>,
    pub count: bool,
}

impl Rule {
    /// Ethernet, VLAN, IP and a transport header, on each side of VXLAN.
    const MAX_ITEMS: usize = 9;
    const MAX_TESTS: usize = 32;
    /// Where the frames go, a mark and a count.
    const MAX_ACTIONS: usize = 3;

    /// A rule of priority zero.
    pub fn new(
        pattern: impl IntoIterator<Item = Item>,
        actions: impl IntoIterator<Item = Action>,
    ) -> Rule {
        Rule {
            priority: 0,
            pattern: pattern.into_iter().collect(),
            actions: actions.into_iter().collect(),
        }
    }

    /// The same rule with another priority.
    pub fn with_priority(self, priority: u32) -> Rule {
        Rule { priority, ..self }
    }

    /// Runs the checks that hold on every card, for a port with `queues` receive queues.
    pub(crate) fn check(&self, queues: usize) -> Result<Checked> {
        const FATES: &str = "of the actions queue, RSS and drop";
        let (items, actions) = (self.pattern.len(), self.actions.len());
        Error::check_range("the number of a rule's items", items, 0..=Rule::MAX_ITEMS)?;
        Error::check_range(
            "the number of a rule's actions",
            actions,
            0..=Rule::MAX_ACTIONS,
        )?;
        let tests = self
            .pattern
            .iter()
            .map(|item| item.tests().count())
            .fold(0, usize::max);
        Error::check_range(
            "the number of an item's conditions",
            tests,
            0..=Rule::MAX_TESTS,
        )?;
        let matches = Match::of(&self.pattern)?;
        let (mut fate, mut mark, mut count) = (None, None, None);
        for action in &self.actions {
            match action {
                &Action::Queue(queue) => {
                    Error::check_range(Parameter::RuleQueue, queue, 0..=queues - 1)?;
                    once(&mut fate, Fate::Queue(queue), FATES)
                }
                Action::Rss(rss) => {
                    rss.validate(queues)?;
                    once(&mut fate, Fate::Spread(rss.clone()), FATES)
                }
                Action::Drop => once(&mut fate, Fate::Drop, FATES),
                &Action::Mark(value) => {
                    Error::check_range(
                        Parameter::Mark,
                        value as usize,
                        0..=Action::MAX_MARK as usize,
                    )?;
                    once(&mut mark, value, "mark")
                }
                Action::Count => once(&mut count, (), "count"),
            }?;
        }
        let fate = fate.ok_or_else(|| Error::invalid(format!("a rule needs one {FATES}")))?;
        if fate == Fate::Drop && mark.is_some() {
            return Err(Error::invalid("a rule cannot both mark and drop"));
        }
        Ok(Checked {
            priority: self.priority,
            matches,
            fate,
            mark,
            count: count.is_some(),
        })
    }
}

fn once<T>(place: &mut Option<T>, value: T, what: &str) -> Result<()> {
    match place.replace(value) {
        None => Ok(()),
        Some(_) => Err(Error::invalid(format!("a rule can have only one {what}"))),
    }
}
