//! The parts that InfiniHost and ConnectX-3 share: the command interface, ICM and memory keys.
//!
//! Both take one command at a time through the host command register (HCR) in BAR 0, with larger
//! parameters in mailboxes. Their context tables are in interconnect context memory (ICM), an
//! address space that the driver backs with host pages. Tavor keeps them in its own memory instead.
//! A memory key selects an entry of the memory protection table (MPT), which points to a run of
//! page addresses in the memory translation table (MTT):
//!
//! ```text
//! key -> MPT entry -> MTT entries (written by the driver) -> bus addresses
//! ```
//!
//! A family takes each command from [`registers::CommandRegisters`], executes it unless a fault was
//! injected, and passes the result back to be finished.

pub mod command;
pub mod like;
pub mod mpt_table;
pub mod mtt;
pub mod registers;
pub mod space;
pub mod table;

/// The size of an ICM page, and of a mailbox.
pub const PAGE: u64 = 4096;
