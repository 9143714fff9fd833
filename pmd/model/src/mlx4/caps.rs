//! The capabilities that ConnectX-3 firmware reports, and the replies to the queries for them.
//!
//! The offsets come from Linux's `mlx4/fw.c`. The values are assumptions.

use std::ops::Range;

use super::rss::LOG_MAX_RANGE;
use crate::icm::mtt;
use crate::icm::registers::{ERROR_BUFFER, ERROR_WORDS};

pub const FIRMWARE_PAGES: u16 = 1024;
pub const MAX_ICM: u64 = 1 << 42;
pub const VECTORS: u16 = 128;
/// The size of the first half of BAR 2, which holds the UAR pages. The second half has a BlueFlame
/// page for each of them.
pub const UAR_AREA: u64 = 4 << 20;
pub const BLUEFLAME_REGISTER: u64 = 512;
pub const COUNTERS: usize = 128;
pub const LOG_MAX_WQES: u32 = 14;
pub const LOG_MAX_CQES: u32 = 22;
pub const LOG_MAX_LSO: u32 = 17;
pub const LOG_MAX_PDS: u32 = 17;
pub const RESERVED_PDS: u32 = 4;
pub const LOG_MAX_GROUPS: u32 = 17;
pub const MAX_RECEIVE_SEGMENTS: u32 = 32;
pub const LOG_RESERVED_MTTS: u32 = 5;
pub const AUX_ENTRY: u64 = 128;
pub const ALT_ENTRY: u64 = 64;
pub const RDMARC_ENTRY: u64 = 32;
pub const CMPT_ENTRY: u64 = 64;
pub const PORTS: usize = 2;
/// The register that clears legacy interrupts, which the model never raises.
pub const CLEAR_INTERRUPT: Range<u64> = 0xf_0058..0xf_0060;
pub const EQS_PER_PAGE: u32 = 4;

/// The limits of one kind of object.
#[derive(Clone, Copy)]
pub struct Limits {
    pub log_max: u32,
    pub log_reserved: u32,
    pub entry: u64,
}

const fn limits(log_max: u32, log_reserved: u32, entry: u64) -> Limits {
    Limits {
        log_max,
        log_reserved,
        entry,
    }
}

pub const QPS: Limits = limits(24, 6, 256);
pub const SRQS: Limits = limits(23, 6, 128);
pub const CQS: Limits = limits(24, 7, 128);
pub const EQS: Limits = limits(9, 3, 128);
pub const MPTS: Limits = limits(24, 8, 64);

/// The device flags: LSO with long headers, unicast loopback, keeping the FCS, RSS on UDP, B0
/// steering for unicast and multicast, counters, and 64-byte EQEs and CQEs.
const FLAGS: u64 = 1 << 15 | 1 << 32 | 1 << 34 | 1 << 40 | 3 << 41 | 1 << 48 | 3 << 61;
/// The extended flags: UPDATE_QP, and the loopback source check both in the QP context and through
/// UPDATE_QP.
const MORE_FLAGS: u32 = 1 << 16 | 3 << 18;

/// An output mailbox under construction.
pub struct Mailbox(pub Vec<u8>);

impl Mailbox {
    pub fn new() -> Mailbox {
        Mailbox(vec![0; 0x100])
    }

    /// Stores a big-endian number of `len` bytes.
    pub fn put(mut self, at: usize, len: usize, value: impl Into<u64>) -> Mailbox {
        self.0[at..at + len].copy_from_slice(&value.into().to_be_bytes()[8 - len..]);
        self
    }
}

pub fn query_fw() -> Mailbox {
    Mailbox::new()
        .put(0x00, 2, FIRMWARE_PAGES)
        // The version is 2.42.5000. The subminor number is stored between the other two.
        .put(0x02, 2, 2_u16)
        .put(0x04, 2, 5000_u16)
        .put(0x06, 2, 42_u16)
        // These are the command interface revision, and log2 of the most commands in flight.
        .put(0x0a, 2, 3_u16)
        .put(0x0f, 1, 4_u8)
        .put(0x20, 8, CLEAR_INTERRUPT.start)
        .put(0x30, 8, ERROR_BUFFER)
        .put(0x38, 4, ERROR_WORDS)
}

pub fn query_adapter() -> Mailbox {
    let mut reply = Mailbox::new();
    // Firmware reverses the bytes in each word of the board id.
    for (word, text) in reply.0[0xf0..]
        .chunks_mut(4)
        .zip(b"MODEL_CX3\0\0\0".chunks(4))
    {
        word.copy_from_slice(text);
        word.reverse();
    }
    reply
}

/// Replies to CONFIG_DEV. Both ports report the L4 checksum in a CQE bit, and set IPOK for any IP
/// packet.
pub fn config_dev() -> Mailbox {
    Mailbox::new().put(0x83, 1, 0x33_u8)
}

/// Replies to QUERY_HCA with the parameters of INIT_HCA and the core clock in MHz.
pub fn query_hca(parameters: &[u8]) -> Mailbox {
    Mailbox(parameters.to_vec()).put(0x0c, 2, 427_u16)
}

pub fn query_dev_cap() -> Mailbox {
    let bytes = [
        (0x10, LOG_MAX_WQES),
        (0x11, LOG_MAX_WQES),
        (0x12, QPS.log_reserved),
        (0x13, QPS.log_max),
        (0x14, SRQS.log_reserved << 4),
        (0x15, SRQS.log_max),
        (0x19, LOG_MAX_CQES),
        (0x1a, CQS.log_reserved),
        (0x1b, CQS.log_max),
        (0x1d, MPTS.log_max),
        (0x1e, EQS.log_reserved),
        (0x1f, EQS.log_max),
        (0x20, LOG_RESERVED_MTTS << 4),
        // This is log2 of the largest memory region.
        (0x21, 64),
        (0x22, MPTS.log_reserved),
        (0x2d, LOG_MAX_LSO),
        // RSS supports the XOR and Toeplitz functions.
        (0x2e, 0x30 | LOG_MAX_RANGE),
        (0x37, PORTS as u32),
        // This is log2 of the longest message.
        (0x38, 30),
        // These UAR pages are reserved for the doorbells of firmware's EQs.
        (0x48, ((1 << EQS.log_reserved) / EQS_PER_PAGE) << 4),
        (0x49, UAR_AREA.ilog2() - 20),
        (0x4b, 12),
        // BlueFlame is supported, with eight registers in a page.
        (0x4c, 0x80),
        (0x4d, BLUEFLAME_REGISTER.ilog2()),
        (0x4e, 3),
        // These are the most data segments in a send WQE and in a receive WQE.
        (0x51, 62),
        (0x55, MAX_RECEIVE_SEGMENTS),
        // This is log2 of the most QPs in a multicast group.
        (0x61, 8),
        (0x63, LOG_MAX_GROUPS),
        (0x64, RESERVED_PDS << 4),
        (0x65, LOG_MAX_PDS),
        // Device-managed flow steering is supported, with this limit on a rule's QPs.
        (0x76, 0x80),
        (0x77, 22),
        // CONFIG_DEV is supported.
        (0x94, 0x20),
    ];
    let sizes = [
        (0x52, 63 * 16),
        (0x56, u64::from(MAX_RECEIVE_SEGMENTS) * 16),
        (0x80, RDMARC_ENTRY),
        (0x82, QPS.entry),
        (0x84, AUX_ENTRY),
        (0x86, ALT_ENTRY),
        (0x88, EQS.entry),
        (0x8a, CQS.entry),
        (0x8c, SRQS.entry),
        (0x8e, CMPT_ENTRY),
        (0x90, mtt::ENTRY),
        (0x92, MPTS.entry),
    ];
    let mut reply = Mailbox::new();
    for (at, value) in bytes {
        reply = reply.put(at, 1, value);
    }
    for (at, value) in sizes {
        reply = reply.put(at, 2, value);
    }
    reply
        .put(0x40, 8, FLAGS)
        .put(0x68, 4, COUNTERS as u64)
        .put(0x70, 4, MORE_FLAGS)
        .put(0xa0, 8, MAX_ICM)
}
