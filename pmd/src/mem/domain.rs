//! DMA domains.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use super::Hugepages;
use super::iova::IovaSpace;
use crate::bus::sysfs::Host;
use crate::bus::{Attached, Iommus, PciAddress};
use crate::error::{Error, Result};
use crate::fork::Process;
use crate::sync::lock;

/// An address space that cards share. Cards in one domain can use the same [`Pool`], and so
/// forward to each other without a copy.
///
/// Attach every device first, then create the pools, then open the cards: a pool that does not fit
/// then shows before any card has been reset. What firmware wants is known only after that.
///
/// [`Pool`]: crate::Pool
#[derive(Clone, Default)]
pub struct Domain {
    space: Arc<Mutex<Space>>,
    pub(super) hugepages: Hugepages,
    /// The node that memory comes from, where it is not that of the first device.
    pub(super) numa_node: Option<u32>,
    pub(crate) process: Process,
}

#[derive(Default)]
pub(super) struct Space {
    pub iommus: Iommus,
    pub iovas: IovaSpace,
    /// That of the first device which has one.
    pub numa_node: Option<u32>,
}

impl Domain {
    /// An empty domain.
    pub fn new(hugepages: Hugepages) -> Domain {
        Domain {
            hugepages,
            ..Domain::default()
        }
    }

    /// Adds a card that is bound to vfio-pci. The card itself is not touched yet.
    pub fn attach(&self, address: PciAddress) -> Result<Device> {
        self.process.check()?;
        let attached = self.space().iommus.attach(&Host::local(), address)?;
        Ok(self.device(attached))
    }

    /// Adds a software card.
    #[cfg(feature = "model")]
    pub fn attach_model(&self, model: &mlx_pmd_model::Model) -> Result<Device> {
        self.process.check()?;
        let attached = self.space().iommus.attach_model(model)?;
        Ok(self.device(attached))
    }

    fn device(&self, mut attached: Attached) -> Device {
        let (process, open) = (self.process, attached.open);
        attached.open = Box::new(move || process.check().and_then(|()| open()));
        let mut space = self.space();
        space.numa_node = space.numa_node.or(attached.numa_node);
        Device {
            domain: self.on_node(attached.numa_node),
            attached,
        }
    }

    pub(super) fn check_node(node: Option<u32>) -> Result<()> {
        // Linux's own limit.
        Error::check_range("the NUMA node", node.unwrap_or(0) as usize, 0..=1023)
    }

    pub(super) fn on_node(&self, numa_node: Option<u32>) -> Domain {
        Domain {
            numa_node,
            ..self.clone()
        }
    }

    pub(super) fn space(&self) -> MutexGuard<'_, Space> {
        lock(&self.space)
    }

    pub(crate) fn is_same(&self, other: &Domain) -> bool {
        Arc::ptr_eq(&self.space, &other.space)
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Domain").finish_non_exhaustive()
    }
}

/// A card that has joined a [`Domain`], ready for [`Card::open`](crate::Card::open).
pub struct Device {
    pub(crate) domain: Domain,
    pub(crate) attached: Attached,
}

impl Device {
    /// The NUMA node that the card is plugged into, where the platform says.
    pub fn numa_node(&self) -> Option<u32> {
        self.attached.numa_node
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.attached.name).finish()
    }
}
