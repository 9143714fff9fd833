//! Queue pairs.

use crate::layout::layout;

/// The kind of queue pair that does nothing but change keys.
pub(crate) const SERVICE_UMR: u8 = 0x0c;
pub(crate) const PATH_MIGRATED: u8 = 3;
pub(crate) const NO_RECEIVE_QUEUE: u8 = 3;
/// InfiniBand's code for 4,096 bytes.
pub(crate) const MTU_4096: u8 = 5;

pub(crate) const WQE_UMR: u8 = 0x25;
/// In `fm_ce_se`: wait for earlier changes to keys.
pub(crate) const SMALL_FENCE: u8 = 1 << 5;

layout! {
    /// Page addresses follow.
    CreateQpIn[0x110] = "create_qp_in" {
        qpc: QpContext @ 0x18,
    }

    /// Every change of state has this shape.
    ModifyQpIn[0x110] = "rst2init_qp_in" {
        qpn: u32       @ 0x08[23:0] = ".qpn init2rtr_qp_in.qpn rtr2rts_qp_in.qpn",
        qpc: QpContext @ 0x18 = ".qpc init2rtr_qp_in.qpc rtr2rts_qp_in.qpc",
    }

    QpContext[0xe8] = "qpc" {
        st:                u8   @ 0x00[23:16],
        pm_state:          u8   @ 0x00[12:11],
        latency_sensitive: bool @ 0x04[28],
        pd:                u32  @ 0x04[23:0],
        mtu:               u8   @ 0x08[31:29],
        log_msg_max:       u8   @ 0x08[28:24],
        log_sq_size:       u8   @ 0x08[14:11],
        ts_format:         u8   @ 0x08[7:6],
        rlky:              bool @ 0x08[4],
        uar_page:          u32  @ 0x0c[23:0],
        port:              u8   @ 0x3c[23:16] = ".primary_address_path.vhca_port_num",
        log_ack_req_freq:  u8   @ 0x70[31:28],
        fre:               bool @ 0x70[11],
        cqn_snd:           u32  @ 0x7c[23:0],
        cqn_rcv:           u32  @ 0x9c[23:0],
        dbr_addr:          u64  @ 0xa0,
        rq_type:           u8   @ 0xac[26:24],
    }

    /// The last word of the control segment.
    RequestKey[0x10] = "struct mlx5_wqe_ctrl_seg" {
        key: u32 @ 0x0c[31:0] = ".general_id",
    }
}
