//! A flow rule and its actions, and the checks that a rule must pass on every card.

use std::sync::atomic::{AtomicU64, Ordering};

use super::item::Item;
use super::matching::Match;
use crate::error::{Error, Invalid, Parameter, Result};
use crate::ether::Rss;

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
///
/// ```
/// # use mlx_pmd::model::{Model, Profile};
/// # use mlx_pmd::*;
/// # let (model, domain) = (Model::builder(Profile::Cx6dx).build(), Domain::default());
/// # let card = Card::open(domain.attach_model(&model)?, &CardOptions::default())?;
/// # let config = PortConfig::default().with_rx_queues(2);
/// # let pool = Pool::new(&domain, &PoolConfig::for_ports(&config, 1))?;
/// # let mut port = card.port(0)?;
/// # let queues = port.start(&config, &pool)?;
/// // Count DNS queries, and deliver them to queue 1 of a started port.
/// let pattern = [
///     Item::new(Header::Ipv4),
///     Item::new(Header::Udp).is(Field::Destination, 53),
/// ];
/// let id = port.create_rule(&Rule::new(pattern, [Action::Queue(1), Action::Count]))?;
/// assert_eq!(port.query_rule(id)?.packets, 0);
/// port.destroy_rule(id)?;
/// # Ok::<(), Error>(())
/// ```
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

    /// The error for an id that the port does not have.
    pub(crate) fn unknown() -> Error {
        Error::Invalid(Invalid::NoSuchRule)
    }

    /// The error for a query of a rule that does not count.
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

/// A rule that has passed [`Rule::check`]. Both firmware and software steering start from this.
pub(crate) struct CheckedRule<'a> {
    pub priority: u32,
    pub matches: Match,
    /// The action that decides where the frame ends: `Queue`, `Rss` or `Drop`.
    pub terminating: &'a Action,
    pub mark: Option<u32>,
    pub count: bool,
}

impl Rule {
    /// This allows Ethernet, VLAN, IP and a transport header on each side of VXLAN.
    const MAX_ITEMS: usize = 9;
    const MAX_CONDITIONS: usize = 32;
    /// This allows a terminating action, a mark and a count.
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
    pub(crate) fn check(&self, queues: usize) -> Result<CheckedRule<'_>> {
        const TERMINATING: &str = "of the actions queue, RSS and drop";
        self.check_size()?;
        let matches = Match::of(&self.pattern)?;
        let (mut terminating, mut mark, mut count) = (None, None, None);
        for action in &self.actions {
            match action {
                &Action::Queue(queue) => {
                    Error::check_range(Parameter::RuleQueue, queue, 0..=queues - 1)?;
                    set_once(&mut terminating, action, TERMINATING)?;
                }
                Action::Rss(rss) => {
                    rss.validate(queues)?;
                    set_once(&mut terminating, action, TERMINATING)?;
                }
                Action::Drop => set_once(&mut terminating, action, TERMINATING)?,
                &Action::Mark(value) => {
                    let max = Action::MAX_MARK as usize;
                    Error::check_range(Parameter::Mark, value as usize, 0..=max)?;
                    set_once(&mut mark, value, "mark")?;
                }
                Action::Count => set_once(&mut count, (), "count")?,
            }
        }
        let Some(terminating) = terminating else {
            return Err(Error::invalid(format!("a rule needs one {TERMINATING}")));
        };
        if matches!(terminating, Action::Drop) && mark.is_some() {
            return Err(Error::invalid("a rule cannot both mark and drop"));
        }
        Ok(CheckedRule {
            priority: self.priority,
            matches,
            terminating,
            mark,
            count: count.is_some(),
        })
    }

    #[inline]
    fn check_size(&self) -> Result<()> {
        let (items, actions) = (self.pattern.len(), self.actions.len());
        Error::check_range("the number of a rule's items", items, 0..=Rule::MAX_ITEMS)?;
        Error::check_range(
            "the number of a rule's actions",
            actions,
            0..=Rule::MAX_ACTIONS,
        )?;
        let conditions = self.pattern.iter().map(|item| item.conditions().count());
        let most = conditions.fold(0, usize::max);
        Error::check_range(
            "the number of an item's conditions",
            most,
            0..=Rule::MAX_CONDITIONS,
        )
    }
}

fn set_once<T>(slot: &mut Option<T>, value: T, what: &str) -> Result<()> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(Error::invalid(format!("a rule can have only one {what}"))),
    }
}
