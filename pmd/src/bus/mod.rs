//! PCI functions and the IOMMUs in front of them: kernel VFIO, or the software model.

mod address;
pub(crate) mod barrier;
pub(crate) mod config;
mod doorbell;
mod function;
mod iommu;
#[cfg(feature = "model")]
mod model;
mod nic;
pub(crate) mod sysfs;
mod vfio;
mod window;

pub use address::PciAddress;
pub(crate) use doorbell::Doorbell;
pub(crate) use function::{Attached, Function, Identity};
pub(crate) use iommu::{Iommus, Iova};
pub(crate) use nic::Nic;
pub(crate) use window::Window;
