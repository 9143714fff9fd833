//! ConnectX-4 and later.
//!
//! | Term | Meaning |
//! |---|---|
//! | UAR | a page of BAR 0 that holds doorbells |
//! | EQ | event queue: page requests, link changes, failed completion queues |
//! | RQ, SQ | receive and send queue; each entry is a WQE, a work request |
//! | CQ | completion queue; each entry is a CQE |
//! | record | a counter in host memory that tells the card how far a queue has come |
//! | mkey | a key through which the card reaches packet memory, described by MTT entries |
//! | UMR | a work request that changes an mkey, posted on a queue pair (QP) |
//! | TIR, RQT | where a flow entry sends a packet, and the table that its hash picks an RQ from |
//! | STE, ICM | a steering entry in the card's own format, and the memory on its side that holds them |
//! | TIS | where an SQ's packets enter the port |
//! | LAG | link aggregation: firmware's bond of a card's two functions |
//! | vport | the function's side of the switch inside the card |
//!
//! ```text
//! wire -> vport -> filters -> rules and RSS -> TIR -> RQT -> RQ -> CQ -> RxQueue
//! wire <- vport <- TIS <- SQ <- TxQueue, and SQ -> CQ to free the buffers
//! ```
//!
//! A buffer goes from the pool to an RQ, becomes a packet when its CQE arrives, moves into an SQ
//! when the packet is sent, and is free again after a later CQE of that SQ.
//!
//! Everything else is a firmware command. Objects are destroyed when dropped, before the objects
//! they depend on, and their memory outlives the card's confirmation.

mod backend;
mod bond;
mod card;
mod clock;
mod counters;
mod flow;
mod hca;
mod lag;
mod layout;
mod link;
mod mkey;
mod path;
mod port;
mod products;
mod qp;
mod registers;
mod rqt;
mod vport;

pub(crate) use backend::Vfio;
pub(crate) use card::Card;
pub(crate) use flow::Rules;
pub(crate) use lag::check_pair;
pub(crate) use mkey::SecondFunction;
pub(crate) use path::{Receiver, Sender};
pub(crate) use port::{Placement, Port};
pub(crate) use products::product;
