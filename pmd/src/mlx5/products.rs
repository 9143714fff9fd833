//! The PCI ids of the mlx5 family. An id gives only a name: features come from the capabilities.

use crate::bus::PciId;

pub(crate) fn product(identity: PciId) -> Option<&'static str> {
    if identity.vendor != PciId::MELLANOX {
        return None;
    }
    Some(match identity.device {
        0x1013 | 0x1014 => "ConnectX-4",
        0x1015 | 0x1016 => "ConnectX-4 Lx",
        0x1017 | 0x1018 => "ConnectX-5",
        0x1019 | 0x101a => "ConnectX-5 Ex",
        0x101b | 0x101c => "ConnectX-6",
        0x101d => "ConnectX-6 Dx",
        // Virtual functions of ConnectX-6 Dx and later share one id.
        0x101e => "ConnectX",
        0x101f => "ConnectX-6 Lx",
        0x1021 => "ConnectX-7",
        0x1023 => "ConnectX-8",
        0x1025 => "ConnectX-9",
        // The second id is that of a card on NVLink-C2C.
        0x1027 | 0x2101 => "ConnectX-10",
        0xa2d2 | 0xa2d3 => "BlueField",
        0xa2d6 => "BlueField-2",
        0xa2dc => "BlueField-3",
        0xa2df => "BlueField-4",
        _ => return None,
    })
}

/// The name of a card that the driver refuses, and the reason.
pub(crate) fn refusal(identity: PciId) -> Option<(&'static str, &'static str)> {
    let name = match (identity.vendor, identity.device) {
        (PciId::MELLANOX, 0x1011) => "Connect-IB",
        (PciId::MELLANOX, 0x1012) => "Connect-IB virtual function",
        _ => return None,
    };
    Some((name, "it has only InfiniBand ports"))
}
