//! Memory keys, and the requests that change them.

use crate::layout::layout;

/// What a key's entries are: none, page addresses, places under other keys, the memory
/// for steering, or one other key.
pub(crate) const MODE_PHYSICAL: u8 = 0;
pub(crate) const MODE_MTT: u8 = 1;
pub(crate) const MODE_KSM: u8 = 3;
pub(crate) const MODE_ICM: u8 = 4;
pub(crate) const MODE_CROSSING: u8 = 6;

/// The `qpn` of a key that is tied to no queue pair.
pub(crate) const ANY_QP: u32 = 0xff_ffff;
/// Lets the card read and write a page (`MLX5_IB_MTT_PRESENT`).
pub(crate) const MTT_PRESENT: u64 = 3;
/// Lists are measured in these, and padded to `LIST_ALIGNMENT`.
pub(crate) const OCTWORD: usize = 16;
pub(crate) const LIST_ALIGNMENT: usize = 64;
/// Without extended offsets, UMR loads fewer pages than this (`MLX5_MAX_UMR_PAGES`).
pub(crate) const SHORT_OFFSET_PAGES: usize = 1 << 16;

/// The `flags` of a request.
pub(crate) const AT_OFFSET: u8 = 1 << 4;
pub(crate) const MUST_BE_FREE: u8 = 1 << 5;
pub(crate) const MUST_BE_IN_USE: u8 = 2 << 5;
pub(crate) const INLINE: u8 = 1 << 7;

/// The `mkey_mask` of a request: which fields of its context count.
pub(crate) const SET_EXTENT: u64 = 1 | 1 << 1 | 1 << 6;
pub(crate) const SET_PD: u64 = 1 << 7;
pub(crate) const SET_VARIANT: u64 = 1 << 13;
pub(crate) const SET_RIGHTS: u64 = 0xf << 17;
pub(crate) const SET_RELAXED_WRITE: u64 = 1 << 25;
pub(crate) const SET_FREE: u64 = 1 << 29;
pub(crate) const SET_RELAXED_READ: u64 = 1 << 47;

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
        /// In a crossing key, the key that it leads to.
        translations_octword_size: u32  @ 0x34[31:0],
        relaxed_ordering_read:     bool @ 0x38[6],
        log_page_size:             u8   @ 0x38[5:0],
    }

    /// Follows the control segment. A context comes next, and then a pointer to the list.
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

/// A key as descriptors carry it.
pub(crate) fn mkey(index: u32, variant: u8) -> u32 {
    index << 8 | u32::from(variant)
}
