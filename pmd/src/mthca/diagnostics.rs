//! What diagnostics need of this family: the bytes of each command that may be shown, and the
//! queries for its capabilities.
//!
//! Firmware gives the places of its registers, and on Tavor those of all tables, as bus addresses.
//! So fewer bytes are allowed than on ConnectX-3.

use crate::bus::{Allowed, ByteRanges, CapabilityQuery, ObservedCommand};
use crate::icm::layout::*;

const ALL: ByteRanges = Allowed::ALL;
const NONE: ByteRanges = Allowed::NONE;

/// A command that is not listed here shows only its modifiers.
pub(crate) fn allowed(command: &ObservedCommand) -> Allowed {
    let (input, output): (ByteRanges, ByteRanges) = match command.opcode {
        // These are the version and the limits, and the size of the error buffer.
        QUERY_FW => (NONE, &[(0, 0x20), (0x38, 0x3c)]),
        QUERY_DEV_CAP => (NONE, ALL),
        // These are the flags that follow the memory's start and end.
        QUERY_DDR | ENABLE_LAM => (NONE, &[(0x10, 0x14)]),
        SET_ICM_SIZE => (ALL, ALL),
        // These are the flags that come before the tables.
        INIT_HCA => (&[(0, 0x20)], NONE),
        // This leaves out the start address and that of the MTT segment.
        SW2HW_MPT => (&[(0, 0x10), (0x18, 0x20)], NONE),
        _ => (NONE, NONE),
    };
    Allowed { input, output }
}

/// Opening the card makes all of these queries.
pub(crate) fn capability_query(command: &ObservedCommand) -> Option<CapabilityQuery> {
    let name = match command.opcode {
        QUERY_FW => "firmware",
        QUERY_DEV_CAP => "device",
        QUERY_DDR => "memory",
        _ => return None,
    };
    Some(CapabilityQuery {
        name: name.into(),
        selector: 0,
        offset: 0,
    })
}
