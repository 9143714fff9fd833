//! What InfiniHost and ConnectX-3 share.
//!
//! Both take one command at a time through a register in BAR 0, with parameters in *mailboxes*.
//! Their tables lie in *ICM*, an address space that the driver backs with host pages, or on Tavor
//! in the card's own memory. A key names an entry of the *MPT*, which points at a run of page
//! addresses in the *MTT*:
//!
//! ```text
//! key -> MPT entry -> MTT entries (stored by the driver) -> bus addresses
//! ```
//!
//! A family serves commands like this:
//!
//! ```text
//! if let Some(taken) = registers.take(host) {
//!     let outcome = taken.injected.is_none().then(|| execute(&taken.command));
//!     if let Some(completion) = registers.finish(host, &taken, name, outcome) { post an event }
//! }
//! ```

pub mod command;
pub mod mpt_table;
pub mod mtt;
pub mod registers;
pub mod space;
pub mod table;

/// The unit of ICM, and the size of a mailbox.
pub const PAGE: u64 = 4096;
