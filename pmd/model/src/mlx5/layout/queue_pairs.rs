//! Queue pairs and their commands, named as in Linux's `mlx5_ifc.h`.

use crate::layout::layout;

layout! {
    /// Queue pair. Of its primary path it has only the partition and the port.
    qpc[0xe8] {
        st @ 0x00[23:16],
        pm_state @ 0x00[12:11],
        latency_sensitive @ 0x04[28],
        pd @ 0x04[23:0],
        mtu @ 0x08[31:29],
        log_msg_max @ 0x08[28:24],
        log_sq_size @ 0x08[14:11],
        ts_format @ 0x08[7:6],
        rlky @ 0x08[4],
        counter_set_id @ 0x0c[31:24],
        uar_page @ 0x0c[23:0],
        user_index @ 0x10[23:0],
        log_page_size @ 0x14[28:24],
        pkey_index @ 0x18[15:0],
        vhca_port_num @ 0x3c[23:16],
        log_ack_req_freq @ 0x70[31:28],
        fre @ 0x70[11],
        cqn_snd @ 0x7c[23:0],
        xrcd @ 0x98[23:0],
        cqn_rcv @ 0x9c[23:0],
        dbr_addr @ 0xa0[63:0],
        rq_type @ 0xac[26:24],
        srqn_rmpn_xrqn @ 0xac[23:0],
    };

    create_qp_in[0x110] {} with {
        ctx @ 0x18: qpc,
    };

    /// RST2INIT_QP, INIT2RTR_QP and RTR2RTS_QP.
    modify_qp_in[0x110] {
        qpn @ 0x08[23:0],
    } with {
        ctx @ 0x18: qpc,
    };
}
