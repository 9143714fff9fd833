//! What the kernel says about PCI functions. Nothing here changes anything.

mod group;
mod namespaces;
mod netlink;
mod network;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

use super::{Identity, PciAddress};
use crate::error::{During, Error, Result};

/// A machine, seen through the `sys`, `proc` and `dev` folders under its root.
#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
}

impl Host {
    /// This machine.
    pub fn local() -> Host {
        Host::at("/")
    }

    /// A machine whose folders are mounted, or were copied, under `root`.
    pub fn at(root: impl Into<PathBuf>) -> Host {
        Host { root: root.into() }
    }

    /// Where a path such as `sys/bus/pci` lies.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.join(relative)
    }

    /// The device node of a VFIO group, or of the container, whose name is `vfio`.
    pub fn vfio_node(&self, name: &str) -> PathBuf {
        self.path("dev/vfio").join(name)
    }

    fn bus(&self) -> PathBuf {
        self.path("sys/bus/pci/devices")
    }

    /// The function at `address`, if there is one.
    pub fn device(&self, address: PciAddress) -> Result<PciDevice> {
        let device = PciDevice {
            host: self.clone(),
            address,
        };
        if !device.path("").exists() {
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
pub struct PciDevice {
    pub(crate) host: Host,
    address: PciAddress,
}

impl PciDevice {
    /// Its address.
    pub fn address(&self) -> PciAddress {
        self.address
    }

    /// Where a file of its folder lies.
    pub fn path(&self, name: &str) -> PathBuf {
        self.host.bus().join(self.address.to_string()).join(name)
    }

    /// The text of a file of its folder, without the line's end.
    pub fn attribute(&self, name: &str) -> Result<String> {
        let path = self.path(name);
        let text = fs::read_to_string(&path).during(format_args!("read {}", path.display()))?;
        Ok(text.trim().into())
    }

    fn link(&self, name: &str) -> Option<String> {
        let target = fs::read_link(self.path(name)).ok()?;
        Some(target.file_name()?.to_string_lossy().into_owned())
    }

    pub(crate) fn identity(&self) -> Result<Identity> {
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

    /// The driver that it is bound to.
    pub fn driver(&self) -> Option<String> {
        self.link("driver")
    }

    /// Whether vfio-pci, or one of its variants such as mlx5_vfio_pci, drives the function.
    pub fn is_on_vfio(&self) -> bool {
        self.driver()
            .is_some_and(|driver| driver.replace('_', "-").ends_with("vfio-pci"))
    }

    /// The NUMA node that it is plugged into, where the platform says.
    pub fn numa_node(&self) -> Option<u32> {
        // The kernel writes -1 for none.
        self.attribute("numa_node").ok()?.parse().ok()
    }
}
