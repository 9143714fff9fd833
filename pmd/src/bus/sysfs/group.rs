//! Whether VFIO can use a function's IOMMU group.

use super::PciDevice;
use crate::error::{Error, Result};

/// Drivers that leave DMA to VFIO, so that their devices may share a group with ours.
const HARMLESS_DRIVERS: [&str; 2] = ["pci-stub", "pcieport"];

impl PciDevice {
    /// The name of its IOMMU group. One that VFIO made up for no-IOMMU mode does not count.
    pub fn iommu_group(&self) -> Result<String> {
        let made_up = self.attribute("iommu_group/name");
        self.link("iommu_group")
            .filter(|_| !made_up.is_ok_and(|name| name == "vfio-noiommu"))
            .filter(|group| !self.host.vfio_node(&format!("noiommu-{group}")).exists())
            .ok_or_else(|| Error::NoIommu {
                device: self.address.to_string(),
            })
    }

    /// The other members of its IOMMU group that kernel drivers hold, which keeps VFIO from the
    /// whole group.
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

    /// Fails if there are [`blocking_siblings`](PciDevice::blocking_siblings), and names them.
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

    /// Fails if the platform firmware wants some range mapped one to one for the group.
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

    /// The name of the function's VFIO group, or the reason why it has no usable one.
    pub(crate) fn vfio_group(&self) -> Result<String> {
        if !self.is_on_vfio() {
            let (device, driver) = (self.address.to_string(), self.driver());
            return Err(Error::NotBound { device, driver });
        }
        let group = self.iommu_group()?;
        self.check_siblings().map(|()| group)
    }
}
