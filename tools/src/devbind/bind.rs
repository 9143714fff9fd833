//! `--bind` and `--restore`: moves a function between drivers, through the files that Linux's
//! `sysfs-bus-pci` describes.
//!
//! The earlier driver is saved under /run, which a reboot clears along with the binding.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::cli::{Console, write_result};
use anyhow::{Result, anyhow, bail, ensure};
use mlx_pmd::{Host, PciDevice};

pub const VFIO: &str = "vfio-pci";

pub fn bind(host: &Host, devices: &[PciDevice], force: bool, console: Console) -> Result<()> {
    // Nothing is unbound until every device has passed.
    for device in devices.iter().filter(|device| !device.is_on_vfio()) {
        check_loaded(host, VFIO)?;
        device.iommu_group()?;
        if !force
            && let Err(failure) =
                check_unused_by_host(device).and(check_vfio_accepts(device, devices))
        {
            bail!("{failure}; nothing was changed, and --force binds it anyway");
        }
    }
    for device in devices {
        let address = device.address();
        if device.is_on_vfio() {
            console.print_line(format_args!("{address} is already bound to {VFIO}"))?;
            continue;
        }
        let earlier = Binding::of(device)?;
        earlier.save(&saved_binding_path(host, device))?;
        let vfio = Binding {
            driver: Some(VFIO.into()),
            driver_override: VFIO.into(),
        };
        if let Err(error) = vfio.apply(host, device) {
            return Err(match earlier.apply(host, device) {
                Ok(()) => anyhow!("{error}; {address} is back on {}", earlier.name()),
                Err(second) => anyhow!("{error}; going back failed too: {second}"),
            });
        }
        console.print_line(format_args!("{address}: {} -> {VFIO}", earlier.name()))?;
    }
    for device in devices {
        if let Err(error) = check_vfio_accepts(device, devices) {
            log::warn!("{error}");
        }
    }
    Ok(())
}

/// Fails if VFIO would refuse the function even once all of `bound` are on it.
fn check_vfio_accepts(device: &PciDevice, bound: &[PciDevice]) -> Result<()> {
    let joins = |sibling: &PciDevice| bound.iter().any(|one| one.address() == sibling.address());
    if !device.blocking_siblings().iter().all(joins) {
        device.check_siblings()?;
    }
    Ok(device.check_reserved_regions()?)
}

/// Fails if the host would lose something with the function's driver.
fn check_unused_by_host(device: &PciDevice) -> Result<()> {
    let (address, interfaces) = (device.address(), device.interfaces());
    if let Some(card) = device.unsupported_card()? {
        bail!("at {address}, {card}");
    }
    ensure!(
        device.product()?.is_some(),
        "{address} is not a supported card"
    );
    let routed = device.routed_interfaces().join(" and ");
    ensure!(routed.is_empty(), "{address} carries a route on {routed}");
    let attached = device.attached_interfaces().join(" and ");
    ensure!(
        attached.is_empty(),
        "{address} has {attached} in a bridge, bond, switch, VRF or virtual machine"
    );
    let shared = device.interfaces_used_by_namespaces()?.join(" and ");
    ensure!(
        shared.is_empty(),
        "{address} has an upper device of {shared} in another network namespace"
    );
    ensure!(
        !(device.path("net").exists() && interfaces.is_empty()),
        "{address} has its interface in another network namespace, where it may carry a route"
    );
    match device.attribute("sriov_numvfs") {
        Ok(count) if count != "0" => {
            bail!("{address} has {count} virtual functions, which would vanish")
        }
        _ => Ok(()),
    }
}

pub fn restore(host: &Host, devices: &[PciDevice], console: Console) -> Result<()> {
    for device in devices {
        let (address, saved) = (device.address(), saved_binding_path(host, device));
        if let Some(driver) = device.driver().filter(|_| !device.is_on_vfio()) {
            console.print_line(format_args!("{address} is on {driver}, and stays there"))?;
            continue;
        }
        ensure!(
            saved.exists() || device.product()?.is_some(),
            "{address} is not a supported card, and was not bound by this tool"
        );
        check_not_open(host, device)?;
        if let Some(earlier) = Binding::load(&saved)? {
            if let Some(driver) = &earlier.driver {
                check_loaded(host, driver)?;
            }
            earlier.apply(host, device)?;
            fs::remove_file(&saved).map_err(|cause| file_error("remove", &saved, cause))?;
            console.print_line(format_args!("{address}: restored to {}", earlier.name()))?;
            continue;
        }
        // No binding was saved, so another tool bound the card. The kernel's probe chooses its
        // driver.
        Binding::default().apply(host, device)?;
        write(&host.path("sys/bus/pci/drivers_probe"), address)?;
        match device.driver().filter(|_| !device.is_on_vfio()) {
            Some(driver) => console.print_line(format_args!("{address}: restored to {driver}"))?,
            None => bail!(
                "no kernel driver took {address}; load one (mlx5_core, mlx4_core or ib_mthca) with \
                 modprobe, and take the card's id out of vfio-pci's `ids` option"
            ),
        }
    }
    Ok(())
}

fn check_loaded(host: &Host, driver: &str) -> Result<()> {
    let loaded = driver_file(host, driver, "").exists();
    ensure!(loaded, "{driver} is not loaded; run `modprobe {driver}`");
    Ok(())
}

/// Fails if a process has the device open, because unbinding would wait for it without a deadline.
/// A VFIO group can be open only once, so trying to open it tells.
fn check_not_open(host: &Host, device: &PciDevice) -> Result<()> {
    let Ok(group) = device.iommu_group() else {
        return Ok(());
    };
    let node = host.vfio_node(&group);
    let busy = File::open(&node).is_err_and(|cause| cause.kind() == ErrorKind::ResourceBusy);
    let (address, node) = (device.address(), node.display());
    ensure!(
        !busy,
        "{address} is in use; stop the process that `fuser {node}` names"
    );
    Ok(())
}

/// A function's driver, and its `driver_override`.
#[derive(Default)]
struct Binding {
    driver: Option<String>,
    driver_override: String,
}

impl Binding {
    fn of(device: &PciDevice) -> Result<Binding> {
        Ok(Binding {
            driver: device.driver(),
            driver_override: device.attribute("driver_override")?.replace("(null)", ""),
        })
    }

    fn name(&self) -> &str {
        self.driver.as_deref().unwrap_or("no driver")
    }

    fn apply(&self, host: &Host, device: &PciDevice) -> Result<()> {
        write(&device.path("driver_override"), &self.driver_override)?;
        let current = device.driver();
        if current == self.driver {
            return Ok(());
        }
        if let Some(driver) = current {
            write(&driver_file(host, &driver, "unbind"), device.address())?;
        }
        let bind = self
            .driver
            .as_ref()
            .map(|name| driver_file(host, name, "bind"));
        bind.map_or(Ok(()), |bind| write(&bind, device.address()))
    }

    fn save(&self, path: &Path) -> Result<()> {
        let driver = self.driver.as_deref().unwrap_or("");
        fs::create_dir_all(path.parent().expect("the path has a folder"))
            .and_then(|()| {
                write_result(
                    path,
                    format!("{driver}\n{}\n", self.driver_override).as_bytes(),
                )
            })
            .map_err(|cause| file_error("write", path, cause))
    }

    fn load(path: &Path) -> Result<Option<Binding>> {
        let text = match fs::read_to_string(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.map_err(|cause| file_error("read", path, cause))?,
        };
        Ok(text
            .split_once('\n')
            .map(|(driver, driver_override)| Binding {
                driver: (!driver.is_empty()).then(|| driver.into()),
                driver_override: driver_override.trim().into(),
            }))
    }
}

fn saved_binding_path(host: &Host, device: &PciDevice) -> PathBuf {
    host.path(format!("run/mlx-devbind/{}", device.address()))
}

fn driver_file(host: &Host, driver: &str, name: &str) -> PathBuf {
    host.path("sys/bus/pci/drivers").join(driver).join(name)
}

/// Writes a sysfs attribute. The kernel needs the whole value in one write, and an empty value as a
/// bare newline.
fn write(path: &Path, value: impl std::fmt::Display) -> Result<()> {
    let file = File::options().write(true).truncate(true).open(path);
    file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()))
        .map_err(|cause| file_error("write", path, cause))
}

fn file_error(action: &str, path: &Path, cause: std::io::Error) -> anyhow::Error {
    let hint = match cause.kind() {
        ErrorKind::PermissionDenied => "; run as root",
        ErrorKind::InvalidInput => "; dmesg has the driver's reason",
        _ => "",
    };
    anyhow!("cannot {action} {}: {cause}{hint}", path.display())
}
