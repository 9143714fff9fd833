//! What the command-line tools share.

pub mod cli;
pub mod cores;
pub mod devices;
pub mod help;
