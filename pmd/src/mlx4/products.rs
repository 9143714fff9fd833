//! The PCI ids of the mlx4 family, as Linux's `mlx4_pci_table` lists them.

use crate::bus::PciId;

pub(crate) fn product(identity: PciId) -> Option<&'static str> {
    if identity.vendor != PciId::MELLANOX {
        return None;
    }
    Some(match identity.device {
        0x1003 => "ConnectX-3",
        0x1007 => "ConnectX-3 Pro",
        // Linux drives these as it does a ConnectX-3, and knows them only by their chips.
        0x1005 => "MT27510",
        0x1006 => "MT27511",
        0x1008 => "MT27521",
        0x1009 => "MT27530",
        0x100a => "MT27531",
        0x100b => "MT27540",
        0x100c => "MT27541",
        0x100d => "MT27550",
        0x100e => "MT27551",
        0x100f => "MT27560",
        0x1010 => "MT27561",
        _ => return None,
    })
}

/// The name of a card that the driver refuses, and the reason.
pub(crate) fn refusal(identity: PciId) -> Option<(&'static str, &'static str)> {
    const VIRTUAL: &str = "its commands go through the kernel driver of its physical function, \
                           by a channel that this driver lacks";
    const TOO_OLD: &str = "this driver needs device-managed flow steering, and is written for \
                           ConnectX-3 and later";
    if identity.vendor != PciId::MELLANOX {
        return None;
    }
    Some(match identity.device {
        0x1002 => ("ConnectX-2 virtual function", VIRTUAL),
        0x1004 => ("ConnectX-3 virtual function", VIRTUAL),
        // The two generations share most of their ids.
        0x6340 | 0x634a | 0x6354 | 0x6368 | 0x6372 | 0x6732 | 0x673c | 0x6746 | 0x6750 | 0x675a
        | 0x6764 | 0x676e => ("ConnectX or ConnectX-2", TOO_OLD),
        _ => return None,
    })
}
