//! Kernel VFIO, through the type1 container.

mod container;
mod device;
mod ioctl;

pub(super) use container::Container;
#[cfg(test)]
pub(super) use container::{explain_mapping, explain_refusal};
