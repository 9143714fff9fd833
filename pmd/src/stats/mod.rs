//! Counters, and the account of every packet.

mod account;
mod balance;
mod counters;
mod hw_counters;
mod queues;
mod statistics;

pub use account::{Account, Basis, Cause, Edge, Entry, Ledger};
pub use counters::{PauseFrames, PortStats, QueueStats};
pub(crate) use counters::{QueueCounters, QueueCounts};
pub(crate) use hw_counters::{HwCounters, MonotonicCounters, Stat};
pub(crate) use statistics::Statistics;
