//! The shipped driver against the software cards. Every test steps its model by hand.

mod faults;
mod lifecycle;
mod port;
mod receive;
mod rig;
mod send;
mod wraps;
