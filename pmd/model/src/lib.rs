//! Strict software models of Mellanox/NVIDIA network cards.
//!
//! A [`Model`] is one PCI function. It learns everything from register writes and from DMA through
//! an [`Iommu`], and moves only when it is [stepped](Model::step). What a driver does against the
//! rules is answered as a card would answer it, and recorded as a [`Violation`].
//!
//! ```
//! use mlx_pmd_model::{Iommu, Model, Profile};
//!
//! let model = Model::builder(Profile::Cx5).build();
//! model.attach(&Iommu::new());
//! let mut vendor = [0; 2];
//! model.config_read(0, &mut vendor);
//! assert_eq!(u16::from_le_bytes(vendor), 0x15b3);
//! model.assert_clean();
//! ```

mod builder;
mod device;
mod direct;
mod fault;
mod frame;
mod hash;
mod icm;
mod iommu;
mod layout;
mod lie;
mod mlx4;
mod mlx5;
mod model;
mod mthca;
mod offload;
mod pci;
mod peer;
mod port;
mod profile;
mod queues;
mod report;
mod runner;
mod spec;
mod tunnel;
pub mod units;
mod vpd;
mod watch;
pub mod wire;

pub use builder::{Builder, RelaxedOrdering};
pub use fault::Fault;
pub use iommu::Iommu;
pub use lie::Statement;
pub use model::{Claim, Model};
pub use peer::{KeyInfo, ProtectionError};
pub use profile::{Profile, UnknownProfile};
pub use queues::{QueueInfo, RingInfo};
pub use report::{Counters, Violation};
pub use runner::Runner;
pub use spec::{Spec, SpecError, WireSpec};
pub use watch::set_work_hook;
