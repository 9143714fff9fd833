//! Queue pairs.

use crate::layout::layout;

/// The kind of queue pair that does nothing but change keys.
pub(crate) const SERVICE_UMR: u8 = 0x0c;
pub(crate) const SERVICE_RELIABLE: u8 = 0x00;
pub(crate) const PATH_MIGRATED: u8 = 3;
pub(crate) const NO_RECEIVE_QUEUE: u8 = 3;
/// InfiniBand's codes for these many bytes.
pub(crate) const MTU_1024: u8 = 3;
pub(crate) const MTU_4096: u8 = 5;

pub(crate) const WQE_RDMA_WRITE: u8 = 0x08;
pub(crate) const WQE_RDMA_READ: u8 = 0x10;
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
        isolate_vl_tc:     bool @ 0x00[13],
        pm_state:          u8   @ 0x00[12:11],
        latency_sensitive: bool @ 0x04[28],
        pd:                u32  @ 0x04[23:0],
        mtu:               u8   @ 0x08[31:29],
        log_msg_max:       u8   @ 0x08[28:24],
        log_sq_size:       u8   @ 0x08[14:11],
        ts_format:         u8   @ 0x08[7:6],
        rlky:              bool @ 0x08[4],
        uar_page:          u32  @ 0x0c[23:0],
        remote_qpn:        u32  @ 0x14[23:0],
        force_loopback:    bool @ 0x18[31] = ".primary_address_path.fl",
        ack_timeout:       u8   @ 0x20[31:27] = ".primary_address_path.ack_timeout",
        port:              u8   @ 0x3c[23:16] = ".primary_address_path.vhca_port_num",
        log_ack_req_freq:  u8   @ 0x70[31:28],
        retry_count:       u8   @ 0x70[18:16],
        rnr_retry:         u8   @ 0x70[15:13],
        fre:               bool @ 0x70[11],
        cqn_snd:           u32  @ 0x7c[23:0],
        rre:               bool @ 0x90[15],
        rwe:               bool @ 0x90[14],
        min_rnr_nak:       u8   @ 0x94[28:24],
        cqn_rcv:           u32  @ 0x9c[23:0],
        dbr_addr:          u64  @ 0xa0,
        rq_type:           u8   @ 0xac[26:24],
    }

    /// Follows the control segment of an RDMA request.
    RemoteAddress[0x10] = "struct mlx5_wqe_raddr_seg" {
        raddr: u64 @ 0x00,
        rkey:  u32 @ 0x08[31:0],
    }

    /// The last word of the control segment.
    RequestKey[0x10] = "struct mlx5_wqe_ctrl_seg" {
        key: u32 @ 0x0c[31:0] = ".general_id",
    }
}
