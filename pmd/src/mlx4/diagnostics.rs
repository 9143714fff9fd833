//! What diagnostics need of this family: the bytes of each command that may be shown, and the
//! queries for its capabilities.
//!
//! ICM addresses are offsets that the driver chooses, and say nothing about the host.

use super::Card;
use super::layout::opcode::*;
use super::layout::port::{GENERAL, QueryPortOut};
use crate::bus::{Allowed, ByteRanges, CapabilityQuery, ObservedCommand};
use crate::error::Result;
use crate::icm::Command;
use crate::icm::layout::*;

const ALL: ByteRanges = Allowed::ALL;
const NONE: ByteRanges = Allowed::NONE;
/// A QP context, without the addresses of its paths and `db_rec_addr`. The first path is kept up to
/// its scheduling queue.
const QUEUE_PAIR: ByteRanges = &[(0, 0x30), (0x40, 0x42), (0x78, 0xa8), (0xb0, 0xd8)];

/// A command that is not listed here shows only its modifiers.
pub(crate) fn allowed(command: &ObservedCommand) -> Allowed {
    let (input, output): (ByteRanges, ByteRanges) = match command.opcode {
        // QUERY_FW gives offsets in the BARs, and no bus address.
        QUERY_FW | QUERY_DEV_CAP | DUMP_ETH_STATS => (NONE, ALL),
        // The bus number comes first.
        QUERY_FUNC => (NONE, &[(0x03, 0x10)]),
        // The MAC address follows.
        QUERY_PORT => (NONE, &[(0, 0x10)]),
        SET_ICM_SIZE => (ALL, ALL),
        INIT_HCA | MOD_STAT_CFG | MAP_EQ | SW2HW_EQ | UNMAP_ICM => (ALL, NONE),
        SET_PORT if command.modifier >> 8 == GENERAL => (ALL, NONE),
        // This leaves out the start address.
        SW2HW_MPT => (&[(0, 0x10), (0x18, 0x40)], NONE),
        // This ends before `db_rec_addr`.
        SW2HW_CQ => (&[(0, 0x38)], NONE),
        RST2INIT_QP | INIT2RTR_QP | RTR2RTS_QP => (QUEUE_PAIR, NONE),
        // What the rule matches follows.
        QP_FLOW_STEERING_ATTACH => (&[(0, 0x10)], NONE),
        _ => (NONE, NONE),
    };
    Allowed { input, output }
}

pub(crate) fn capability_query(command: &ObservedCommand) -> Option<CapabilityQuery> {
    let name = match command.opcode {
        QUERY_FW => "firmware".into(),
        QUERY_DEV_CAP => "device".into(),
        QUERY_FUNC => "function".into(),
        QUERY_PORT => format!("port {}", command.modifier),
        _ => return None,
    };
    Some(CapabilityQuery {
        name,
        selector: command.modifier,
        offset: 0,
    })
}

impl Card {
    /// Asks for what opening the card has not, and returns the outcome of each query.
    pub fn query_all_capabilities(&self) -> Vec<Result<()>> {
        let query = |port| Command::new(QUERY_PORT).modifier(port as u32);
        (1..=self.ports())
            .map(|port| self.hca.query::<QueryPortOut>(&query(port)).map(drop))
            .collect()
    }
}
