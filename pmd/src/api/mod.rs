//! Cards, ports and queues as applications see them.

mod card;
mod port;
mod queue;

pub use card::{Card, CardInfo, bound_cards};
pub use port::{Port, Queues};
pub use queue::{RxQueue, TxQueue};
