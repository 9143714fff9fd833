//! TODO

pub mod frame;
pub mod hash;
pub mod offload;
pub mod tunnel;
