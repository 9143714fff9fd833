//! Flow rules, modelled on DPDK's `rte_flow`: a pattern of items, and actions for the frames that
//! match it. Nothing here depends on a card.

mod item;
mod matching;
mod rule;

pub use item::{Field, FieldValue, Header, Item};
pub(crate) use matching::{Depth, IPV4, IPV6, MaskedValue, Match, MatchField, MatchMask, TCP, UDP};
pub(crate) use rule::CheckedRule;
pub use rule::{Action, Rule, RuleId, RuleStats};
