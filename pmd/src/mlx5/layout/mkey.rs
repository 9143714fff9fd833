//! The mkey context, and the UMR WQE segments that change it.

use crate::layout::layout;

/// An mkey's access mode says how it translates addresses: not at all (PA), by page addresses
/// (MTT), by addresses under other mkeys (KSM), into steering memory (SW_ICM), or through one other
/// mkey (crossing).
pub(crate) const ACCESS_MODE_PA: u8 = 0;
pub(crate) const ACCESS_MODE_MTT: u8 = 1;
pub(crate) const ACCESS_MODE_KSM: u8 = 3;
pub(crate) const ACCESS_MODE_SW_ICM: u8 = 4;
pub(crate) const ACCESS_MODE_CROSSING: u8 = 6;

/// The relaxed value of `order_read_after_write` (DPDK's `MLX5_MKC_RAW_ORDERING_RO`).
pub(crate) const READ_AFTER_WRITE_RELAXED: u8 = 2;

/// The `qpn` of a key that is tied to no queue pair.
pub(crate) const ANY_QP: u32 = 0xff_ffff;
/// Lets the card read and write a page (`MLX5_IB_MTT_PRESENT`).
pub(crate) const MTT_PRESENT: u64 = 3;
/// Translation lists are measured in 16-byte octwords, and UMR pads them to `UMR_XLT_ALIGNMENT`.
pub(crate) const OCTWORD: usize = 16;
pub(crate) const UMR_XLT_ALIGNMENT: usize = 64;
/// Without extended offsets, UMR loads fewer pages than this (`MLX5_MAX_UMR_PAGES`).
pub(crate) const MAX_UMR_PAGES: usize = 1 << 16;

/// The `flags` of a UMR control segment. Linux's names for the two checks give the state in which
/// the WQE fails: `MLX5_UMR_CHECK_NOT_FREE` and `MLX5_UMR_CHECK_FREE`.
pub(crate) const UMR_TRANSLATION_OFFSET_EN: u8 = 1 << 4;
pub(crate) const UMR_FAIL_UNLESS_FREE: u8 = 1 << 5;
pub(crate) const UMR_FAIL_IF_FREE: u8 = 2 << 5;
pub(crate) const UMR_INLINE: u8 = 1 << 7;

/// The `mkey_mask` of a UMR WQE selects the fields of the mkey context that it changes. The first
/// stands for length, page size and start address.
pub(crate) const MKEY_MASK_TRANSLATION: u64 = 1 | 1 << 1 | 1 << 6;
pub(crate) const MKEY_MASK_PD: u64 = 1 << 7;
pub(crate) const MKEY_MASK_KEY: u64 = 1 << 13;
pub(crate) const MKEY_MASK_ACCESS: u64 = 0xf << 17;
pub(crate) const MKEY_MASK_RELAXED_WRITE: u64 = 1 << 25;
pub(crate) const MKEY_MASK_FREE: u64 = 1 << 29;
pub(crate) const MKEY_MASK_RELAXED_READ: u64 = 1 << 47;

/// The length of a unique id, which follows `QueryVuidOut`.
pub(crate) const VUID_LEN: usize = 128;

layout! {
    /// MTT entries follow, padded to an even number.
    CreateMkeyIn[0x110] = "create_mkey_in" {
        data_direct:                      bool        @ 0x0c[29],
        context:                          MkeyContext @ 0x10 = ".memory_key_mkey_entry",
        translations_octword_actual_size: u32         @ 0x60[31:0],
    }

    MkeyContext[0x40] = "mkc" {
        free:                      bool @ 0x00[30],
        access_mode_4_2:           u8   @ 0x00[28:26],
        relaxed_ordering_write:    bool @ 0x00[18],
        umr_en:                    bool @ 0x00[15],
        atomic:                    bool @ 0x00[14] = ".a",
        remote_write:              bool @ 0x00[13] = ".rw",
        remote_read:               bool @ 0x00[12] = ".rr",
        local_write:               bool @ 0x00[11] = ".lw",
        local_read:                bool @ 0x00[10] = ".lr",
        access_mode_1_0:           u8   @ 0x00[9:8],
        qpn:                       u32  @ 0x04[31:8],
        mkey_7_0:                  u8   @ 0x04[7:0],
        length64:                  bool @ 0x0c[31],
        pd:                        u32  @ 0x0c[23:0],
        start_addr:                u64  @ 0x10,
        len:                       u64  @ 0x18,
        crossing_target_vhca_id:   u16  @ 0x30[31:16],
        /// In a crossing mkey, this holds the mkey that it refers to.
        translations_octword_size: u32  @ 0x34[31:0],
        order_read_after_write:    u8   @ 0x38[9:8] = "!only in DPDK's mlx5_prm.h",
        relaxed_ordering_read:     bool @ 0x38[6],
        log_page_size:             u8   @ 0x38[5:0],
    }

    /// Follows the WQE's control segment. An mkey context comes next, and then a data segment that
    /// points to the translation list.
    UmrControl[0x30] = "struct mlx5_wqe_umr_ctrl_seg" {
        flags:            u8  @ 0x00[31:24],
        xlt_octowords:    u16 @ 0x04[31:16],
        xlt_offset:       u16 @ 0x04[15:0],
        mkey_mask:        u64 @ 0x08,
        xlt_offset_47_16: u32 @ 0x10[31:0],
    }

    KsmEntry[0x10] = "struct mlx5_ksm" {
        key: u32 @ 0x04[31:0],
        va:  u64 @ 0x08,
    }

    QueryVuidIn[0x10] = "query_vuid_in" {
        data_direct: bool @ 0x0c[30],
        vhca_id:     u16  @ 0x0c[15:0],
    }

    QueryVuidOut[0x40] = "query_vuid_out" {
        num_of_entries: u16 @ 0x3c[15:0],
    }
}

/// The 32-bit key that WQEs carry: firmware's index, and a low byte that the driver chooses.
pub(crate) fn mkey(index: u32, variant: u8) -> u32 {
    index << 8 | u32::from(variant)
}

/// The index within such a key, by which commands name the mkey.
pub(crate) fn mkey_index(key: u32) -> u32 {
    key >> 8
}
