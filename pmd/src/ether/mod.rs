//! The vocabulary that every Ethernet card shares.

mod account;
mod address;
mod books;
mod config;
mod filter;
mod limits;
mod link;
mod module;
mod options;
mod queue_error;
mod stats;
mod status;
mod time;

pub use account::{Account, Basis, Cause, Edge, Entry, Ledger};
pub use address::MacAddress;
pub(crate) use books::{Books, Readings, Stat};
pub(crate) use config::{FCS_LEN, HEADER_LEN, RSS_KEY};
pub use config::{PortConfig, RssFields};
pub(crate) use filter::Filters;
pub use limits::Limits;
pub use link::{Fec, FecStatus, Pause, Speed, Speeds};
pub use module::{Module, ModulePage};
pub use options::CardOptions;
pub use queue_error::QueueError;
pub(crate) use stats::QueueCounters;
pub use stats::{PauseFrames, PortStats, QueueStats};
pub use status::{Capabilities, Event, Link};
pub use time::{ClockFormat, Departure};
