//! Structures that only InfiniHost has. The kernel's headers do not declare them.

use crate::layout::layout;

/// The BAR that shows the card's own memory.
pub(super) const MEMORY_BAR: u8 = 4;

layout! {
    /// The reply to QUERY_DDR and to ENABLE_LAM.
    CardMemory[0x100] = "!QUERY_DDR_*_OFFSET in mthca_cmd.c" {
        start: u64 @ 0x00,
    }

    /// The rest of INIT_HCA. Tavor's segment size is left at its default, 64 bytes.
    InitHcaRest[0x200] = "!INIT_HCA_*_OFFSET in mthca_cmd.c" {
        eec_base:        u64 @ 0x40,
        mc_base:         u64 @ 0xc0,
        log_mc_entry:    u16 @ 0xd0[15:0],
        mc_hash_size:    u16 @ 0xd4[15:0],
        log_mc_table:    u8  @ 0xd8[7:0],
        /// Arbel only, like `uarc_base`.
        log_uarc_pages:  u8  @ 0x128[23:16],
        uar_scratch:     u64 @ 0x130,
        uarc_base:       u64 @ 0x138,
    }

    MptPages[0x40] = "!struct mthca_mpt_entry" {
        /// Log2 of the page size, in units of 4 KiB.
        page_size: u32 @ 0x04[31:0],
        mtt_seg:   u64 @ 0x2c,
    }
}
