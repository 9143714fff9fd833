//! Tests of the InfiniHost models, through a host that shares no code with the models or with the
//! driver.
//!
//! Offsets are in bytes and follow Linux's `mthca_cmd.c` and `mthca_mr.c`.

#[path = "../common/mod.rs"]
mod common;
mod host;
mod rules;
