//! What differs between owning a card and sharing it with the kernel's driver.
//!
//! Queues, mkeys and flow tables are written against [`Backend`]. Only `vfio` knows how commands
//! reach firmware, how the card is told where a ring lies, and where doorbells and events come from.

mod caps;
mod command;
mod object;
mod operations;
mod vfio;

pub(crate) use caps::HcaCaps;
pub(crate) use command::Command;
pub(crate) use object::{Object, alloc_pd, alloc_uar, allocate};
pub(crate) use operations::{Backend, QueueMemory, VportChange};
pub(crate) use vfio::{Vfio, firmware_version, read_health_buffer};

pub(crate) use crate::object::Dependencies;
