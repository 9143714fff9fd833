//! The shipped driver against the software cards. Every test steps its model by hand.

mod account;
mod bond;
mod connectx3;
mod counters;
mod data_direct;
mod details;
mod faults;
mod interleaving;
mod lifecycle;
mod link;
mod offloads;
mod port;
mod receive;
mod regions;
mod registrar;
mod relaxed;
mod restart;
mod rig;
mod send;
mod smoltcp_device;
mod steering;
mod stray_keys;
mod timestamps;
mod umr;
mod wraps;
mod zero_copy;
