//! The vocabulary that every Ethernet card shares.

mod address;
mod config;
mod filter;
mod options;
mod queue_error;
mod stats;
mod status;
mod time;

pub use address::MacAddress;
pub(crate) use config::{FCS_LEN, HEADER_LEN, RSS_KEY};
pub use config::{PortConfig, RssFields};
pub(crate) use filter::Filters;
pub use options::CardOptions;
pub use queue_error::QueueError;
pub(crate) use stats::{Drops, QueueCounters};
pub use stats::{PauseFrames, PortStats, QueueStats};
pub use status::{Capabilities, Event, Link};
pub use time::{ClockFormat, Departure};
