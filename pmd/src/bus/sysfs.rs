//! What the kernel says about PCI functions.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Identity, PciAddress};
use crate::error::{During, Error, Result};

/// Drivers that leave DMA to VFIO, so that their devices may share a group with ours.
const HARMLESS_DRIVERS: [&str; 3] = ["vfio-pci", "pci-stub", "pcieport"];

/// A machine, seen through the `sys` and `dev` folders under its root.
#[derive(Clone, Debug)]
pub(crate) struct Host {
    root: PathBuf,
}

impl Host {
    pub fn local() -> Host {
        Host { root: "/".into() }
    }

    pub fn vfio_node(&self, name: &str) -> PathBuf {
        self.root.join("dev/vfio").join(name)
    }

    fn bus(&self) -> PathBuf {
        self.root.join("sys/bus/pci/devices")
    }

    pub fn device(&self, address: PciAddress) -> Result<PciDevice> {
        let device = PciDevice {
            host: self.clone(),
            address,
            folder: self.bus().join(address.to_string()),
        };
        if !device.folder.exists() {
            return Err(Error::NoSuchDevice {
                device: address.to_string(),
            });
        }
        Ok(device)
    }

    /// Every PCI function, in address order. A machine without a PCI bus has none.
    pub fn devices(&self) -> Vec<PciDevice> {
        self.devices_in(&self.bus())
    }

    fn devices_in(&self, folder: &Path) -> Vec<PciDevice> {
        let addresses = names_in(folder).into_iter().flat_map(|name| name.parse());
        addresses.flat_map(|address| self.device(address)).collect()
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}

/// A PCI function's folder in sysfs.
#[derive(Clone, Debug)]
pub(crate) struct PciDevice {
    pub host: Host,
    pub address: PciAddress,
    folder: PathBuf,
}

impl PciDevice {
    fn attribute(&self, name: &str) -> Result<String> {
        let path = self.folder.join(name);
        let text = fs::read_to_string(&path).during(format_args!("read {}", path.display()))?;
        Ok(text.trim().into())
    }

    fn link(&self, name: &str) -> Option<String> {
        let target = fs::read_link(self.folder.join(name)).ok()?;
        Some(target.file_name()?.to_string_lossy().into_owned())
    }

    pub fn identity(&self) -> Result<Identity> {
        let id = |name| {
            let text = self.attribute(name)?;
            u16::from_str_radix(text.trim_start_matches("0x"), 16)
                .map_err(std::io::Error::other)
                .during(format_args!("read the {name} id of {}", self.address))
        };
        Ok(Identity {
            vendor: id("vendor")?,
            device: id("device")?,
        })
    }

    pub fn driver(&self) -> Option<String> {
        self.link("driver")
    }

    /// Whether vfio-pci, or one of its variants such as mlx5_vfio_pci, drives the function.
    pub fn is_on_vfio(&self) -> bool {
        self.driver()
            .is_some_and(|driver| driver == "vfio-pci" || driver.ends_with("_vfio_pci"))
    }

    /// The kernel writes -1 where the platform has no nodes.
    pub fn numa_node(&self) -> Option<u32> {
        self.attribute("numa_node").ok()?.parse().ok()
    }

    /// The IOMMU group, unless it is one that VFIO made up for no-IOMMU mode.
    fn iommu_group(&self) -> Option<String> {
        let made_up = self.attribute("iommu_group/name");
        self.link("iommu_group")
            .filter(|_| !made_up.is_ok_and(|name| name == "vfio-noiommu"))
            .filter(|group| !self.host.vfio_node(&format!("noiommu-{group}")).exists())
    }

    /// Other members of the group whose drivers keep VFIO from using it.
    fn blocking_siblings(&self) -> Vec<String> {
        let members = self
            .host
            .devices_in(&self.folder.join("iommu_group/devices"));
        members
            .iter()
            .filter(|member| member.address != self.address && !member.is_on_vfio())
            .filter_map(|member| Some((member.address, member.driver()?)))
            .filter(|(_, driver)| !HARMLESS_DRIVERS.contains(&driver.as_str()))
            .map(|(address, driver)| format!("{address} (on {driver})"))
            .collect()
    }

    /// Ranges that the platform firmware wants mapped one to one.
    pub fn direct_regions(&self) -> Vec<String> {
        let regions = self.attribute("iommu_group/reserved_regions");
        let regions = regions.unwrap_or_default();
        regions
            .lines()
            .filter_map(|line| line.strip_suffix(" direct"))
            .map(|range| range.replace(' ', "-"))
            .collect()
    }

    /// The name of the function's VFIO group, or the reason why it has no usable one.
    pub fn vfio_group(&self) -> Result<String> {
        let device = self.address.to_string();
        if !self.is_on_vfio() {
            let driver = self.driver();
            return Err(Error::NotBound { device, driver });
        }
        let Some(group) = self.iommu_group() else {
            return Err(Error::NoIommu { device });
        };
        let siblings = self.blocking_siblings();
        if !siblings.is_empty() {
            return Err(Error::SharedGroup { device, siblings });
        }
        Ok(group)
    }
}
