//! Queue pairs and the other objects of RDMA, named as in Linux's `mlx5_ifc.h`.

use super::wq;
use crate::layout::layout;

layout! {
    /// The QP context. Of the primary path it has only the fields that force loopback needs.
    qpc[0xe8] {
        lag_tx_port_affinity @ 0x00[27:24],
        st @ 0x00[23:16],
        isolate_vl_tc @ 0x00[13],
        pm_state @ 0x00[12:11],
        latency_sensitive @ 0x04[28],
        pd @ 0x04[23:0],
        mtu @ 0x08[31:29],
        log_msg_max @ 0x08[28:24],
        log_rq_size @ 0x08[22:19],
        log_rq_stride @ 0x08[18:16],
        log_sq_size @ 0x08[14:11],
        ts_format @ 0x08[7:6],
        rlky @ 0x08[4],
        counter_set_id @ 0x0c[31:24],
        uar_page @ 0x0c[23:0],
        user_index @ 0x10[23:0],
        log_page_size @ 0x14[28:24],
        remote_qpn @ 0x14[23:0],
        fl @ 0x18[31],
        pkey_index @ 0x18[15:0],
        ack_timeout @ 0x20[31:27],
        vhca_port_num @ 0x3c[23:16],
        log_ack_req_freq @ 0x70[31:28],
        log_sra_max @ 0x70[23:21],
        retry_count @ 0x70[18:16],
        rnr_retry @ 0x70[15:13],
        fre @ 0x70[11],
        next_send_psn @ 0x78[23:0],
        cqn_snd @ 0x7c[23:0],
        log_rra_max @ 0x90[23:21],
        rre @ 0x90[15],
        rwe @ 0x90[14],
        min_rnr_nak @ 0x94[28:24],
        xrcd @ 0x98[23:0],
        cqn_rcv @ 0x9c[23:0],
        dbr_addr @ 0xa0[63:0],
        q_key @ 0xa8[31:0],
        rq_type @ 0xac[26:24],
        srqn_rmpn_xrqn @ 0xac[23:0],
        dbr_umem_valid @ 0xd0[28],
        dbr_umem_id @ 0xe4[31:0],
    };

    create_qp_in[0x110] {
        wq_umem_offset @ 0x100[63:0],
        wq_umem_id @ 0x108[31:0],
        wq_umem_valid @ 0x10c[31],
    } with {
        ctx @ 0x18: qpc,
    };

    create_rmp_in[0x110] {
        state @ 0x20[23:20],
    } with {
        ring @ 0x50: wq,
    };

    create_xrc_srq_in[0x110] {
        log_xrc_srq_size @ 0x10[27:24],
        log_rq_stride @ 0x14[26:24],
        xrcd @ 0x14[23:0],
        cqn @ 0x18[23:0],
        log_page_size @ 0x20[29:24],
        user_index @ 0x20[23:0],
        pd @ 0x28[23:0],
        db_record_addr @ 0x38[63:0],
    };

    query_hca_vport_pkey_in[0x10] {
        pkey_index @ 0x0c[15:0],
    };

    query_hca_vport_pkey_out[0x14] {
        pkey @ 0x10[15:0],
    };

    set_roce_address_in[0x30] {
        roce_address_index @ 0x08[31:16],
        source_l3_address @ 0x10[127:0],
        vlan_valid @ 0x20[28],
        vlan_id @ 0x20[27:16],
        source_mac_47_32 @ 0x20[15:0],
        source_mac_31_0 @ 0x24[31:0],
        roce_l3_type @ 0x28[11:8],
        roce_version @ 0x28[7:0],
    };

    /// RST2INIT_QP, INIT2RTR_QP and RTR2RTS_QP.
    modify_qp_in[0x110] {
        qpn @ 0x08[23:0],
    } with {
        ctx @ 0x18: qpc,
    };
}
