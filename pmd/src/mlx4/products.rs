//! The PCI ids of the mlx4 family.

use crate::bus::PciId;

pub(crate) fn product(identity: PciId) -> Option<&'static str> {
    match (identity.vendor, identity.device) {
        (PciId::MELLANOX, 0x1003) => Some("ConnectX-3"),
        (PciId::MELLANOX, 0x1007) => Some("ConnectX-3 Pro"),
        _ => None,
    }
}
