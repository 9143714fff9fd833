//! The InfiniHost models, as seen by a host that shares no code with them or with the driver.
//!
//! Offsets are in bytes and follow Linux's `mthca_cmd.c` and `mthca_mr.c`.

mod host;
#[path = "../card/memory.rs"]
mod memory;
mod rules;
