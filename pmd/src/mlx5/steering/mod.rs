//! Getting frames to receive queues: one table filters by address, the next picks a hash.

mod filter;
mod rss;
mod table;

pub(super) use filter::Filter;
use rss::Spreader;
