//! Firmware's link aggregation (LAG) of the two functions of a card.
//!
//! ```text
//! wire 1 -> first vport --+-> the first function's tables -> its RQs
//! wire 2 -> second vport -'
//! SQ -> TIS, which names a home port -> remap -> wire 1 or 2
//! ```
//!
//! Every queue belongs to the first function. The second only keeps its port up and open.

mod failover;
mod mirror;
mod pairing;

pub(super) use failover::Failover;
pub(super) use mirror::SecondPortFilter;
pub(crate) use pairing::check_pair;
pub(super) use pairing::lacks;
