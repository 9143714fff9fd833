//! The PCI ids of InfiniHost cards.

use crate::bus::PciId;

const TOPSPIN: u16 = 0x1867;

/// Where a card keeps its tables. Only the PCI id tells the two modes apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Tavor,
    Arbel,
}

pub(crate) fn product(identity: PciId) -> Option<(&'static str, Mode)> {
    if ![PciId::MELLANOX, TOPSPIN].contains(&identity.vendor) {
        return None;
    }
    Some(match identity.device {
        0x5a44 => ("InfiniHost", Mode::Tavor),
        0x6278 => ("InfiniHost III Ex", Mode::Tavor),
        0x6282 => ("InfiniHost III Ex", Mode::Arbel),
        0x5e8c | 0x6274 => ("InfiniHost III Lx", Mode::Arbel),
        _ => return None,
    })
}
