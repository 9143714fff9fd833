//! Registers, commands and structures that are the same on ConnectX-3 and InfiniHost.

use crate::layout::{layout, opcodes};
use crate::reg::Access;

/// The unit of ICM, and the size of a mailbox and of a doorbell page.
pub(crate) const PAGE: usize = 4096;
/// The BAR of the command and reset registers.
pub(crate) const CONTROL_BAR: u8 = 0;
/// The BAR of the doorbell pages.
pub(crate) const UAR_BAR: u8 = 2;
pub(crate) const HCR: u64 = 0x8_0680;
pub(crate) const RESET: u64 = 0xf_0010;
/// ConnectX-3 only: reading zero takes the lock that keeps flash updates and resets apart.
pub(crate) const SEMAPHORE: u64 = 0xf_03fc;
/// ConnectX-3 only: reading zero claims the card for this function, and writing zero frees it.
pub(crate) const OWNERSHIP: u64 = 0x8_069c;
pub(crate) const POLLED_TOKEN: u16 = 0xffff;
pub(crate) const MTT_PRESENT: u64 = 1;
/// MTT entries are allocated in segments of this many bytes: Linux's default, and a cache line.
pub(crate) const MTT_SEGMENT: usize = 64;

opcodes! {
    SYS_EN = 0x1,
    SYS_DIS = 0x2,
    QUERY_DEV_CAP = 0x3,
    QUERY_FW = 0x4,
    QUERY_DDR = 0x5,
    INIT_HCA = 0x7,
    CLOSE_HCA = 0x8,
    SW2HW_MPT = 0xd,
    HW2SW_MPT = 0xf,
    WRITE_MTT = 0x11,
    RUN_FW = 0xff6,
    DISABLE_LAM = 0xff7,
    ENABLE_LAM = 0xff8,
    UNMAP_ICM = 0xff9,
    MAP_ICM = 0xffa,
    UNMAP_ICM_AUX = 0xffb,
    MAP_ICM_AUX = 0xffc,
    SET_ICM_SIZE = 0xffd,
    UNMAP_FA = 0xffe,
    MAP_FA = 0xfff,
}

/// The `op_mod` with which an HW2SW command returns no context.
pub(crate) const NO_OUTPUT: u8 = 1;
pub(crate) const STATUS_NO_LOCAL_MEMORY: u8 = 0x22;

pub(crate) fn status_name(status: u8) -> &'static str {
    match status {
        0x01 => "internal error",
        0x02 => "bad operation",
        0x03 => "bad parameter",
        0x04 => "bad system state",
        0x05 => "bad resource",
        0x06 => "resource busy",
        0x07 => "error in the card's memory",
        0x08 => "limits exceeded",
        0x09 => "bad resource state",
        0x0a => "bad index",
        0x0b => "corrupt firmware image",
        0x0c => "ICM error",
        0x10 => "bad queue pair state",
        0x20 => "bad segment",
        0x21 => "region has windows bound",
        STATUS_NO_LOCAL_MEMORY => "the card has no memory of its own",
        0x50 => "needs multi-function support",
        _ => "unknown status",
    }
}

layout! {
    /// The last word, with the go bit, is written last.
    Hcr[0x1c] = "!HCR_*_OFFSET in cmd.c" {
        input:    u64  @ 0x00,
        modifier: u32  @ 0x08[31:0],
        output:   u64  @ 0x0c,
        token:    u16  @ 0x14[31:16],
        status:   u8   @ 0x18[31:24],
        go:       bool @ 0x18[23],
        toggle:   bool @ 0x18[21],
        op_mod:   u8   @ 0x18[15:12],
        opcode:   u16  @ 0x18[11:0],
    }

    /// One piece of memory for MAP_FA, MAP_ICM_AUX or MAP_ICM, aligned to its size.
    MapEntry[0x10] = "!mlx4_map_cmd in fw.c" {
        icm_address: u64 @ 0x00,
        address:     u64 @ 0x08,
        log_pages:   u8  @ 0x0c[5:0],
    }

    /// The entries follow.
    WriteMttIn[0x10] = "!__mthca_write_mtt" {
        address: u64 @ 0x00,
    }

    /// The reply to QUERY_FW.
    QueryFwOut[0x40] = "!QUERY_FW_*_OFFSET in fw.c" {
        pages:        u16 @ 0x00[31:16],
        major:        u16 @ 0x00[15:0],
        subminor:     u16 @ 0x04[31:16],
        minor:        u16 @ 0x04[15:0],
        /// ConnectX-3 only.
        interface:    u16 @ 0x08[15:0],
        /// Tavor only: where firmware's part of the card's memory begins.
        start:        u64 @ 0x20,
        error_buffer: u64 @ 0x30,
        error_words:  u32 @ 0x38[31:0],
        /// ConnectX-3 only: half the number of the BAR that has the buffer.
        error_bar:    u8  @ 0x3c[31:30],
    }

    /// The reply to QUERY_DEV_CAP. Counts are base-2 logarithms, except for those of ports, UARs
    /// and PDs. The `entry` fields are sizes in bytes.
    DevCap[0x100] = "!QUERY_DEV_CAP_*_OFFSET in fw.c" {
        max_qp_size:   u8  @ 0x10[23:16],
        reserved_qps:  u8  @ 0x10[11:8],
        reserved_srqs: u8  @ 0x14[31:28],
        max_srqs:      u8  @ 0x14[20:16],
        reserved_cqs:  u8  @ 0x18[11:8],
        reserved_mtts: u8  @ 0x20[31:28],
        reserved_mpts: u8  @ 0x20[11:8],
        ports:         u8  @ 0x34[3:0],
        ipoib_csum:    bool @ 0x44[7],
        srq:           bool @ 0x44[6],
        reserved_uars: u8  @ 0x48[31:28],
        /// Log2 of the size of the UAR area, in MiB.
        uar_size:      u8  @ 0x48[21:16],
        min_page_size: u8  @ 0x48[7:0],
        reserved_pds:  u8  @ 0x64[31:28],
        /// RDMARC on ConnectX-3, and EEC on InfiniHost.
        rdmarc_or_eec_entry:   u16 @ 0x80[31:16],
        qpc_entry:     u16 @ 0x80[15:0],
        /// AUXC on ConnectX-3, and EEEC on InfiniHost.
        aux_entry:     u16 @ 0x84[31:16],
        /// ALTC on ConnectX-3, and EQPC on InfiniHost.
        alt_entry:     u16 @ 0x84[15:0],
        eqc_entry:     u16 @ 0x88[31:16],
        cqc_entry:     u16 @ 0x88[15:0],
        srq_entry:     u16 @ 0x8c[31:16],
        /// The control MPT on ConnectX-3, and UAR scratch on InfiniHost.
        cmpt_or_uar_scratch_entry:    u16 @ 0x8c[15:0],
        mpt_entry:     u16 @ 0x90[15:0],
        max_icm_size:  u64 @ 0xa0,
    }

    /// A table's address, whose low bits hold the logarithm of its number of entries.
    TableBase[0x08] = "!INIT_HCA_*_OFFSET in fw.c" {
        base:      u64 @ 0x00,
        log_count: u8  @ 0x04[4:0],
    }

    /// Each family adds fields of its own.
    InitHca[0x200] = "!INIT_HCA_*_OFFSET in fw.c" {
        check_port: bool   @ 0x14[0],
        qpc:        TableBase @ 0x30,
        srqc:       TableBase @ 0x48,
        cqc:        TableBase @ 0x50,
        alt_base:   u64    @ 0x60,
        aux_base:   u64    @ 0x70,
        eqc:        TableBase @ 0x80,
        /// RDB on InfiniHost. The logarithm counts entries per QP, and is zero there.
        rdmarc:  TableBase @ 0x90,
        mpt_base:   u64    @ 0xf0,
        log_mpts:   u8     @ 0xf8[7:0],
        mtt_base:   u64    @ 0x100,
        log_uars:   u8     @ 0x128[15:8],
    }

    /// The common part of an MPT entry. Each family adds the page size and the first MTT entry.
    Mpt[0x40] = "!struct mlx4_mpt_entry and struct mthca_mpt_entry" {
        software_owns: u8   @ 0x00[31:28],
        memory_io:     bool @ 0x00[17],
        remote_write:  bool @ 0x00[13],
        remote_read:   bool @ 0x00[12],
        local_write:   bool @ 0x00[11],
        local_read:    bool @ 0x00[10],
        region:        bool @ 0x00[8],
        key:           u32  @ 0x08[31:0],
        pd:            u32  @ 0x0c[23:0],
        start:         u64  @ 0x10,
        length:        u64  @ 0x18,
    }
}

impl QueryFwOut {
    pub fn version(&self) -> String {
        format!("{}.{}.{}", self.major, self.minor, self.subminor)
    }
}

impl DevCap {
    /// How many MTT segments firmware reserves, on a card whose MTT is in ICM.
    pub fn reserved_mtt_segments(&self) -> usize {
        (8usize << self.reserved_mtts).div_ceil(MTT_SEGMENT)
    }

    pub fn uars(&self) -> usize {
        ((1 << 20) / PAGE) << self.uar_size.min(12)
    }
}

impl Mpt {
    pub fn new(key: u32, pd: u32, start: u64, length: u64, access: Access) -> Mpt {
        Mpt {
            software_owns: 0xf,
            memory_io: true,
            remote_write: access.contains(Access::REMOTE_WRITE),
            remote_read: access.contains(Access::REMOTE_READ),
            local_write: access.contains(Access::LOCAL_WRITE),
            local_read: true,
            region: true,
            key,
            pd,
            start,
            length,
        }
    }
}
