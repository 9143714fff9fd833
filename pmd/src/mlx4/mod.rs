//! ConnectX-3, as an Ethernet card. The `icm` module explains its tables.
//!
//! | Term | Meaning |
//! |---|---|
//! | UAR | a page of BAR 2 that holds doorbells |
//! | QP | queue pair; each of ours either sends or receives |
//! | RSS QP | a queue pair without rings, which hashes packets over a range of others |
//! | CQ, EQ | completion and event queue |
//!
//! ```text
//! wire -> steering rule -> RSS QP -> QP -> CQ -> RxQueue
//! wire <- QP <- TxQueue, and QP -> CQ to free the buffers
//! ```
//!
//! One function has both ports. The driver picks every object's number, backs its context with ICM,
//! and describes its ring by MTT entries, which it writes directly.

mod card;
mod counters;
mod cq;
mod events;
mod flow;
mod layout;
mod port;
mod qp;
mod receive;
mod send;
mod tables;

pub(crate) use card::Card;
pub(crate) use port::Port;
pub(crate) use receive::Receiver;
pub(crate) use send::Sender;

use crate::bus::Identity;

pub(crate) fn product(identity: Identity) -> Option<&'static str> {
    match (identity.vendor, identity.device) {
        (Identity::MELLANOX, 0x1003) => Some("ConnectX-3"),
        (Identity::MELLANOX, 0x1007) => Some("ConnectX-3 Pro"),
        _ => None,
    }
}
