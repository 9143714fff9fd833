//! Counters, and the account of every packet.

mod account;
mod balance;
mod books;
mod counters;
mod queues;
mod readings;

pub use account::{Account, Basis, Cause, Edge, Entry, Ledger};
pub(crate) use books::Books;
pub use counters::{PauseFrames, PortStats, QueueStats};
pub(crate) use counters::{QueueCounters, QueueCounts};
pub(crate) use readings::{Readings, Stat, Tally};
