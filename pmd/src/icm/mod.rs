//! What ConnectX-3 and InfiniHost share: the command interface, context memory and memory keys.
//!
//! | Term | Meaning |
//! |---|---|
//! | HCA | host channel adapter: the card |
//! | HCR | host command register; longer inputs and outputs travel in a 4 KiB mailbox |
//! | ICM | InfiniHost context memory: an address space for the card's tables, backed by host memory |
//! | MPT | memory protection table: each key's start, length, access rights and first MTT entry |
//! | MTT | memory translation table: page addresses, allocated in segments of eight |
//!
//! ```text
//! lkey -> MPT entry -> MTT entries -> pages of the region
//!         '---- both in ICM ----'  -> 256 KiB chunks of host memory, mapped by MAP_ICM on demand
//! ```
//!
//! Firmware writes every table but the MTT, which the driver may write itself. An InfiniHost in Tavor
//! mode has no ICM, and keeps its tables in memory on the card.

mod command;
mod hca;
mod hcr;
pub(crate) mod layout;
mod mr_table;
mod mtt;
mod reset;
mod table;
#[cfg(all(test, feature = "model"))]
mod tests;

pub(crate) use crate::buddy::{Allocator, Block};
pub(crate) use command::Command;
pub(crate) use hca::{Hca, IcmTable, Object};
pub(crate) use hcr::Generation;
pub(crate) use mr_table::{MptConfig, MrTable};
pub(crate) use mtt::{MttStorage, MttTable};
pub(crate) use table::{TableLayout, assign_addresses, check_entry_sizes};
