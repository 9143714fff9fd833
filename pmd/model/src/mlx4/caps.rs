//! The capabilities that ConnectX-3 firmware reports, and the replies to the queries for them.
//!
//! The offsets come from Linux's `mlx4/fw.c`. The values of QUERY_DEV_CAP and QUERY_FUNC, and
//! the size of the firmware area, are those of a ConnectX-3 Pro with firmware 2.42.5000, as the
//! GitHub repository Hi-Jiajun/ConnectX3-macOS recorded them. The rest are assumptions.

use std::ops::Range;

use super::rss::LOG_MAX_RANGE;
use crate::icm::mtt;
use crate::icm::registers::{ERROR_BUFFER, ERROR_WORDS};

pub const FIRMWARE_PAGES: u16 = 1542;
pub const MAX_ICM: u64 = 1 << 52;
pub const VECTORS: u16 = 128;
/// The size of the first half of BAR 2, which holds the UAR pages. The second half has a BlueFlame
/// page for each of them.
pub const UAR_AREA: u64 = 4 << 20;
pub const BLUEFLAME_REGISTER: u64 = 512;
pub const COUNTERS: usize = 256;
pub const LOG_MAX_WQES: u32 = 14;
pub const LOG_MAX_CQES: u32 = 22;
pub const LOG_MAX_LSO: u32 = 17;
pub const LOG_MAX_PDS: u32 = 17;
pub const RESERVED_PDS: u32 = 4;
pub const LOG_MAX_GROUPS: u32 = 23;
pub const MAX_RECEIVE_SEGMENTS: u32 = 32;
pub const LOG_RESERVED_MTTS: u32 = 6;
pub const AUX_ENTRY: u64 = 1;
pub const ALT_ENTRY: u64 = 64;
pub const RDMARC_ENTRY: u64 = 32;
pub const CMPT_ENTRY: u64 = 64;
pub const PORTS: usize = 2;
/// The register that clears legacy interrupts, which the model never raises.
pub const CLEAR_INTERRUPT: Range<u64> = 0xf_0058..0xf_0060;
pub const EQS_PER_PAGE: u32 = 4;
/// The EQs of the whole card, and those among them that QUERY_FUNC gives to this function.
pub const SYSTEM_EQS: u32 = 1024;
pub const FUNCTION_EQS: Range<u32> = 28..156;
pub const QPS_PER_RULE: u32 = 244;
/// The free-running clock in BAR 0, and its frequency.
pub const CLOCK: Range<u64> = 0x7_8f50..0x7_8f58;
pub const CLOCK_MHZ: u16 = 427;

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
pub const SRQS: Limits = limits(24, 6, 128);
pub const CQS: Limits = limits(24, 7, 128);
pub const EQS: Limits = limits(9, 3, 128);
pub const MPTS: Limits = limits(24, 8, 64);

/// The `MLX4_DEV_CAP_FLAG_*` of Linux.
const FLAGS: u64 = 0xeeff_1f9d_f677_fbef;
/// Among others: pause counters, CQs that the driver initializes, UPDATE_QP, and the loopback source
/// check both in the QP context and through UPDATE_QP.
const MORE_FLAGS: u32 = 0xb5fd_0000;
/// Among others: CONFIG_DEV, port remapping, RoCE v2, memory windows and service VLAN tags.
const BMME_FLAGS: u32 = 0x3d5b_8ec2;
/// Among others: traffic classes, a driver version in INIT_HCA and events for recoverable errors.
/// The recorded card also has VXLAN offloads in bit 11, which are not modelled.
const ETHERNET_FLAGS: u32 = 0x5e5f_f7f7;
/// The recorded words of QUERY_DEV_CAP that hold only what Linux does not read, or what concerns
/// nothing that is modelled: InfiniBand's reliable transports, rate limits and crash dumps.
const OTHER_WORDS: [(usize, u32); 10] = [
    (0x28, 0x0007_0007),
    (0x30, 0x0001_0000),
    (0x6c, 0x0000_0080),
    (0xc0, 0xc000_0039),
    (0xc8, 0x0008_1849),
    (0xcc, 0x0400_0fa0),
    (0xd0, 0xc028_4200),
    (0xd4, 0xc000_0000),
    (0xd8, 0x8032_40fa),
    (0xe4, 0x0000_1000),
];
/// The same for single bytes, among them end-to-end contexts, XRC domains and the GID table.
const OTHER_BYTES: [(usize, u32); 15] = [
    (0x16, 0x05),
    (0x17, 0x08),
    (0x18, 0x08),
    (0x1c, 0x16),
    (0x23, 0x23),
    (0x2f, 0x1f),
    (0x35, 0x2f),
    (0x36, 0x01),
    (0x3b, 0x7f),
    (0x62, 0x40),
    (0x66, 0x40),
    (0x67, 0x10),
    (0x74, 0xfd),
    (0x78, 0x30),
    (0x7b, 0x01),
];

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
        .put(0x50, 8, CLOCK.start)
}

pub fn query_func() -> Mailbox {
    Mailbox::new()
        .put(0x04, 2, FUNCTION_EQS.start)
        .put(0x06, 2, FUNCTION_EQS.end)
        // These UAR pages hold the doorbells of the reserved EQs.
        .put(0x0b, 1, FUNCTION_EQS.start / EQS_PER_PAGE)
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
    Mailbox(parameters.to_vec()).put(0x0c, 2, CLOCK_MHZ)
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
        // The ports can blink their lights.
        (0x34, 0x80),
        (0x37, PORTS as u32),
        // This is log2 of the longest message.
        (0x38, 30),
        // CQEs can have timestamps.
        (0x3e, 0x80),
        // These UAR pages are reserved for the doorbells of firmware's EQs.
        (0x48, ((1 << EQS.log_reserved) / EQS_PER_PAGE) << 4),
        (0x49, UAR_AREA.ilog2() - 20),
        // This is log2 of the smallest page.
        (0x4b, 9),
        // BlueFlame is supported, with eight registers in each of up to 2^16 pages.
        (0x4c, 0x80),
        (0x4d, BLUEFLAME_REGISTER.ilog2()),
        (0x4e, 3),
        (0x4f, 16),
        // These are the most data segments in a send WQE and in a receive WQE.
        (0x51, 62),
        (0x55, MAX_RECEIVE_SEGMENTS),
        // Firmware takes the MAC address that the user set, and a QP can have a service VLAN.
        (0x5c, 0x0c),
        (0x5d, 0x03),
        // This is log2 of the most QPs in a multicast group.
        (0x61, 9),
        (0x63, LOG_MAX_GROUPS),
        (0x64, RESERVED_PDS << 4),
        (0x65, LOG_MAX_PDS),
        // Device-managed flow steering is supported, with this limit on a rule's QPs.
        (0x76, 0xe0),
        (0x77, QPS_PER_RULE),
        // Among others: the register PTYS, and CQEs and EQEs as long as a cache line.
        (0x7a, 0xff),
        // MAD_DEMUX is supported.
        (0xb3, 0x01),
    ];
    let sizes = [
        (0x26, SYSTEM_EQS.into()),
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
    for (at, value) in bytes.into_iter().chain(OTHER_BYTES) {
        reply = reply.put(at, 1, value);
    }
    for (at, value) in sizes {
        reply = reply.put(at, 2, value);
    }
    for (at, value) in OTHER_WORDS {
        reply = reply.put(at, 4, value);
    }
    reply
        .put(0x40, 8, FLAGS)
        .put(0x68, 4, COUNTERS as u64)
        .put(0x70, 4, MORE_FLAGS)
        .put(0x94, 4, BMME_FLAGS)
        // This is the reserved key, which stands for all of memory.
        .put(0x98, 4, 0x8000_u32)
        .put(0x9c, 4, ETHERNET_FLAGS)
        .put(0xa0, 8, MAX_ICM)
        // These are the first QP and the number of QPs that high-rate steering can reach.
        .put(0xa8, 4, 64_u32)
        .put(0xac, 4, 254_u32)
}
