//! The capabilities that Tavor and Arbel report, and the replies to the queries for them. The
//! values are assumptions that Linux accepts.

use super::layout::{dev_lim, query_adapter, query_ddr, query_fw};
use crate::icm::{mtt, registers};
use crate::pci::VENDOR;

pub const UAR_SIZE: u64 = 8 << 20;
pub const PORTS: u32 = 2;
pub const REVISION: u32 = 0xa1;
/// These three use InfiniBand's encodings: an MTU of 2,048 bytes, widths of 1x and 4x, and eight
/// virtual lanes.
pub const MTU: u32 = 4;
pub const WIDTHS: u32 = 3;
pub const VIRTUAL_LANES: u32 = 4;

/// The card's own address of Tavor's memory. Firmware keeps the top of it for itself.
pub const DDR_START: u64 = 0xd800_0000;
pub const DDR_SIZE: u64 = 128 << 20;
pub const FIRMWARE_START: u64 = DDR_START + DDR_SIZE - (4 << 20);

pub const FIRMWARE_PAGES: u64 = 1280;
pub const MAX_ICM: u64 = 1 << 36;

/// Firmware reports registers relative to its own address for BAR 0, which a driver must mask off.
const BAR_ADDRESS: u64 = 0xfe80_0000;
/// The device flags: RC, UC, UD, shared receive queues, key violation counters, path migration and
/// atomics.
const FLAGS: u32 = 0x0006_0347;
pub const MSIX_VECTORS: u16 = 32;
const CLEAR_INTERRUPT: u64 = 0xf_00d8;
/// The offsets of Arbel's EQ registers, which firmware chooses. The first is a 64-bit mask of EQs
/// to arm. The second has 8 bytes for each EQ's consumer index.
pub const ARBEL_ARM: u64 = 0x4_0000;
pub const ARBEL_CONSUMERS: u64 = 0x4_1000;

/// Which of the two InfiniHost designs a card is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Tavor,
    Arbel,
}

impl Mode {
    /// Returns the PCI device id.
    pub fn device(self) -> u16 {
        match self {
            Mode::Tavor => 0x5a44,
            Mode::Arbel => 0x6282,
        }
    }
}

/// The entry size and the limits of one type of context.
#[derive(Clone, Copy)]
pub struct ContextType {
    pub name: &'static str,
    pub entry: u64,
    pub log_reserved: u32,
    pub log_max: u32,
}

const fn kind(name: &'static str, entry: u64, log_reserved: u32, log_max: u32) -> ContextType {
    ContextType {
        name,
        entry,
        log_reserved,
        log_max,
    }
}

pub const QP: ContextType = kind("QP", 256, 4, 24);
pub const EXTENDED_QP: ContextType = kind("extended QP", 32, 4, 24);
pub const SRQ: ContextType = kind("SRQ", 32, 4, 10);
pub const CQ: ContextType = kind("CQ", 64, 7, 24);
pub const EQ: ContextType = kind("EQ", 64, 0, 6);
pub const MPT: ContextType = kind("MPT", 64, 4, 24);
const LOG_GROUPS: u32 = 13;
pub const UAR_SCRATCH_ENTRY: u64 = 32;
/// Log2 of the MTT's reserved part, in segments on Tavor and in entries on Arbel.
pub const LOG_RESERVED_MTTS: u32 = 4;

pub fn fw_reply(mode: Mode) -> [u8; query_fw::SIZE] {
    let mut out = [0; query_fw::SIZE];
    let (major, minor) = match mode {
        Mode::Tavor => (3, 5),
        Mode::Arbel => (5, 3),
    };
    query_fw::major.set(&mut out, major);
    query_fw::minor.set(&mut out, minor);
    query_fw::log_max_commands.set(&mut out, 4);
    query_fw::error_buffer.set64(&mut out, BAR_ADDRESS + registers::ERROR_BUFFER);
    query_fw::error_words.set(&mut out, registers::ERROR_WORDS);
    if mode == Mode::Tavor {
        query_fw::tavor_start.set64(&mut out, FIRMWARE_START);
        query_fw::tavor_end.set64(&mut out, DDR_START + DDR_SIZE - 1);
        return out;
    }
    query_fw::pages.set(&mut out, FIRMWARE_PAGES as u32);
    for (field, offset) in [
        (query_fw::arbel_clear_interrupt, CLEAR_INTERRUPT),
        (query_fw::arbel_eq_arm, ARBEL_ARM),
        (query_fw::arbel_eq_consumer, ARBEL_CONSUMERS),
    ] {
        field.set64(&mut out, BAR_ADDRESS + offset);
    }
    out
}

pub fn ddr_reply(hidden: bool) -> [u8; query_ddr::SIZE] {
    let mut out = [0; query_ddr::SIZE];
    query_ddr::start.set64(&mut out, DDR_START);
    query_ddr::end.set64(&mut out, DDR_START + DDR_SIZE - 1);
    query_ddr::hidden.set(&mut out, hidden.into());
    out
}

pub fn adapter_reply(mode: Mode) -> [u8; query_adapter::SIZE] {
    let mut out = [0; query_adapter::SIZE];
    let name = match mode {
        Mode::Tavor => b"MODEL_tavor",
        Mode::Arbel => b"MODEL_arbel",
    };
    let board = query_adapter::board.bytes_mut(&mut out);
    board[..name.len()].copy_from_slice(name);
    // Firmware swaps the bytes of each word of the name.
    board.chunks_mut(4).for_each(<[u8]>::reverse);
    if mode == Mode::Tavor {
        query_adapter::vendor.set(&mut out, VENDOR.into());
        query_adapter::device.set(&mut out, mode.device().into());
        query_adapter::revision.set(&mut out, REVISION);
    }
    out
}

pub fn dev_lim_reply(mode: Mode) -> [u8; dev_lim::SIZE] {
    use dev_lim::*;
    let mut out = [0; SIZE];
    let common = [
        (log_srq_size, 14),
        (log_qp_size, 14),
        (log_reserved_qps, QP.log_reserved),
        (log_qps, QP.log_max),
        (log_reserved_srqs, SRQ.log_reserved),
        (log_srqs, SRQ.log_max),
        (log_cq_size, 17),
        (log_reserved_cqs, CQ.log_reserved),
        (log_cqs, CQ.log_max),
        (log_reserved_mpts, MPT.log_reserved),
        (log_mpts, MPT.log_max),
        (log_reserved_eqs, EQ.log_reserved),
        (log_eqs, EQ.log_max),
        (log_reserved_mtts, LOG_RESERVED_MTTS),
        (log_region_size, 64),
        (log_requests_per_qp, 7),
        (log_responses_per_qp, 7),
        (log_responses, 27),
        (ack_delay, 15),
        (mtu, MTU),
        (port_width, WIDTHS),
        (virtual_lanes, VIRTUAL_LANES),
        (ports, PORTS),
        (log_gids, 3),
        (log_pkeys, 5),
        (flags, FLAGS),
        (reserved_uars, 1),
        (log_uar_mib, (UAR_SIZE >> 20).ilog2()),
        (log_min_page, 12),
        (send_segments, 59),
        (send_request_size, 1008),
        (log_qps_per_group, 5),
        (log_groups, LOG_GROUPS),
        (reserved_pds, 4),
        (log_pds, 24),
        (eec_entry, 256),
        (extended_eec_entry, 32),
        (qp_entry, QP.entry as u32),
        (extended_qp_entry, EXTENDED_QP.entry as u32),
        (eq_entry, EQ.entry as u32),
        (cq_entry, CQ.entry as u32),
        (srq_entry, SRQ.entry as u32),
        (uar_scratch_entry, UAR_SCRATCH_ENTRY as u32),
    ];
    let own: &[_] = match mode {
        Mode::Tavor => &[(log_mtt_segments, 20), (log_address_vectors, 24)],
        Mode::Arbel => &[
            (log_mtt_segments, 26),
            (receive_segments, 32),
            (receive_request_size, 512),
            (mtt_entry, mtt::ENTRY as u32),
            (mpt_entry, MPT.entry as u32),
        ],
    };
    for &(field, value) in common.iter().chain(own) {
        field.set(&mut out, value);
    }
    if mode == Mode::Arbel {
        max_icm.set64(&mut out, MAX_ICM);
    }
    out
}
