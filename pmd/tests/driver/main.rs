//! The shipped driver against the software cards. Every test steps its model by hand.

mod connectx3;
mod faults;
mod lifecycle;
mod port;
mod receive;
mod regions;
mod rig;
mod send;
mod wraps;
mod zero_copy;
