//! Cards, ports, queues and regions as applications see them.

mod bond;
mod card;
mod clock;
mod counters;
mod direct;
mod family;
mod filters;
mod link;
mod port;
mod queue;
mod region;
mod rss;
mod rules;
#[cfg(all(test, feature = "model"))]
mod tests;

pub use bond::{Bond, SendContext};
pub use card::{Card, CardInfo, bound_cards};
pub use clock::Clock;
pub use direct::DirectFunction;
pub use port::{Port, Queues};
pub use queue::{RxQueue, TxQueue};
pub use region::Region;
