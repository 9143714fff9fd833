//! Kernel VFIO, through the type1 container.

mod container;
mod device;
mod ioctl;

pub(super) use container::Container;
