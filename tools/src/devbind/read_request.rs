//! Reads the largest payload and read request of a PCIe function from sysfs. The offsets are those of
//! Linux's `pci_regs.h`.

use std::fs;

use anyhow::{Result, anyhow, bail};
use mlx_pmd::PciDevice;

const HEADER: usize = 0x40;
const CAPABILITY_LIST: usize = 0x34;
const PCI_EXPRESS: u8 = 0x10;
const DEVICE_CONTROL: usize = 0x08;

/// In bytes.
pub struct Sizes {
    pub payload: u32,
    pub read_request: u32,
}

pub fn sizes(device: &PciDevice) -> Result<Sizes> {
    let path = device.path("config");
    let config =
        fs::read(&path).map_err(|cause| anyhow!("cannot read {}: {cause}", path.display()))?;
    // Linux gives other users the header alone.
    if config.len() <= HEADER {
        bail!("only root may read the card's PCIe settings");
    }
    match device_control(&config) {
        None => bail!("the card shows no PCI Express capability"),
        // In a guest, nothing else in sysfs tells a virtual function from a physical one.
        Some(0) => bail!("the settings read as zero, as those of a virtual function do"),
        Some(control) => Ok(Sizes {
            payload: 128 << (control >> 5 & 7),
            read_request: 128 << (control >> 12 & 7),
        }),
    }
}

fn device_control(config: &[u8]) -> Option<u16> {
    let word = |at: usize| config.get(at..)?.first_chunk().copied();
    let mut next = config[CAPABILITY_LIST];
    // Configuration space has room for 48 capabilities, so a longer list is a loop.
    for _ in 0..48 {
        let at = Some(usize::from(next & !3)).filter(|&at| at >= HEADER)?;
        let id;
        [id, next] = word(at)?;
        if id == PCI_EXPRESS {
            return word(at + DEVICE_CONTROL).map(u16::from_le_bytes);
        }
    }
    None
}
