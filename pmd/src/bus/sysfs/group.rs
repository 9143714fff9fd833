//! Checks whether VFIO can use a function: its driver, its IOMMU group and the group's device node.

use std::io;

use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::PciDevice;
use crate::error::{During, Error, Result};

/// Drivers that leave DMA to VFIO, so that their devices may share a group with ours.
const HARMLESS_DRIVERS: [&str; 2] = ["pci-stub", "pcieport"];

impl PciDevice {
    /// Checks that the function is bound to vfio-pci or one of its variants.
    ///
    /// # Errors
    ///
    /// [`Error::NotBound`] if it has another driver, or none.
    pub fn check_bound_to_vfio(&self) -> Result<()> {
        if self.is_on_vfio() {
            return Ok(());
        }
        let (device, driver) = (self.address.to_string(), self.driver());
        Err(Error::NotBound { device, driver })
    }

    /// The name of the function's IOMMU group.
    ///
    /// # Errors
    ///
    /// [`Error::NoIommu`] if it has none, or only the stand-in group of VFIO's no-IOMMU mode.
    pub fn iommu_group(&self) -> Result<String> {
        let name = self.attribute("iommu_group/name");
        self.link_target("iommu_group")
            .filter(|_| !name.is_ok_and(|name| name == "vfio-noiommu"))
            .filter(|group| !self.host.vfio_node(&format!("noiommu-{group}")).exists())
            .ok_or_else(|| Error::NoIommu {
                device: self.address.to_string(),
            })
    }

    /// The other members of the function's IOMMU group that are bound to kernel drivers. VFIO
    /// refuses the whole group while there is one.
    pub fn blocking_siblings(&self) -> Vec<PciDevice> {
        let mut members = self.host.devices_in(&self.path("iommu_group/devices"));
        members.retain(|member| {
            let blocks = |driver: String| !HARMLESS_DRIVERS.contains(&driver.as_str());
            member.address != self.address
                && !member.is_on_vfio()
                && member.driver().is_some_and(blocks)
        });
        members
    }

    /// Checks that there are no [`blocking_siblings`](PciDevice::blocking_siblings).
    ///
    /// # Errors
    ///
    /// [`Error::SharedGroup`], which names each of them and its driver.
    pub fn check_siblings(&self) -> Result<()> {
        let describe = |sibling: &PciDevice| {
            let warning = match &sibling.routed_interfaces()[..] {
                [] => String::new(),
                routed => format!(", where {} carries a route", routed.join(" and ")),
            };
            let driver = sibling.driver().unwrap_or_default();
            format!("{} (on {driver}{warning})", sibling.address)
        };
        let siblings: Vec<_> = self.blocking_siblings().iter().map(describe).collect();
        if siblings.is_empty() {
            return Ok(());
        }
        let device = self.address.to_string();
        Err(Error::SharedGroup { device, siblings })
    }

    /// Checks that the platform firmware demands no identity mapping (RMRR) for the group.
    ///
    /// # Errors
    ///
    /// [`Error::ReservedRegion`], which lists the ranges.
    pub fn check_reserved_regions(&self) -> Result<()> {
        let listing = self.attribute("iommu_group/reserved_regions");
        let regions: Vec<_> = (listing.iter().flat_map(|listing| listing.lines()))
            .filter_map(|line| line.strip_suffix(" direct"))
            .map(|range| range.replace(' ', "-"))
            .collect();
        if regions.is_empty() {
            return Ok(());
        }
        let device = self.address.to_string();
        Err(Error::ReservedRegion { device, regions })
    }

    /// Checks that this process may open the VFIO container and the function's group. The nodes
    /// are not opened, because opening a group claims it.
    ///
    /// # Errors
    ///
    /// [`Error::Permission`] if access to a node is denied, [`Error::System`] if one is missing,
    /// and those of [`iommu_group`](PciDevice::iommu_group).
    pub fn check_permissions(&self) -> Result<()> {
        for name in ["vfio", &self.iommu_group()?] {
            let node = self.host.vfio_node(name);
            let path = node.display().to_string();
            match access(&node, Access::READ_OK | Access::WRITE_OK) {
                Err(Errno::ACCESS | Errno::PERM) => return Err(Error::Permission { path }),
                other => (other.map_err(io::Error::from)).during(format_args!("use {path}"))?,
            }
        }
        Ok(())
    }

    /// The name of the function's VFIO group, or the reason why it has no usable one.
    pub(crate) fn vfio_group(&self) -> Result<String> {
        self.check_bound_to_vfio()?;
        let group = self.iommu_group()?;
        self.check_siblings().map(|()| group)
    }
}
