//! What ConnectX-3 and InfiniHost share.
//!
//! | Term | Meaning |
//! |---|---|
//! | HCR | the one command register; longer inputs and outputs travel in a 4 KiB mailbox |
//! | ICM | an address space for the card's tables, which the driver backs with host memory |
//! | MPT | the table of keys: start, length, rights and where the key's MTT entries begin |
//! | MTT | the table of page addresses |
//!
//! Firmware owns every table but the MTT, which the driver may write itself. Tavor has no ICM, and
//! keeps its tables in memory on the card.

mod hca;
mod hcr;
mod keys;
pub(crate) mod layout;
mod mtt;
mod reset;
mod table;
#[cfg(all(test, feature = "model"))]
mod tests;

pub(crate) use crate::buddy::{Allocator, Block};
pub(crate) use hca::{Hca, Object, TableId};
pub(crate) use hcr::{Command, Dialect};
pub(crate) use keys::{MptConfig, MrTable};
pub(crate) use mtt::{MttTable, Storage};
pub(crate) use table::{TableSpec, check_entry_sizes, lay_out};
