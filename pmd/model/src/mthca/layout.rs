//! Mailboxes and events, as Linux's mthca reads and writes them.

use crate::layout::layout;

layout! {
    query_fw[0x100] {
        pages @ 0x00[31:16],
        major @ 0x00[15:0],
        subminor @ 0x04[31:16],
        minor @ 0x04[15:0],
        log_max_commands @ 0x0c[7:0],
        tavor_start @ 0x20[63:0],
        tavor_end @ 0x28[63:0],
        arbel_clear_interrupt @ 0x20[63:0],
        error_buffer @ 0x30[63:0],
        error_words @ 0x38[31:0],
        arbel_eq_arm @ 0x40[63:0],
        arbel_eq_consumer @ 0x48[63:0],
    };

    query_ddr[0x100] {
        start @ 0x00[63:0],
        end @ 0x08[63:0],
        hidden @ 0x10[4],
    };

    query_adapter[0x100] {
        vendor @ 0x00[31:0],
        device @ 0x04[31:0],
        revision @ 0x08[31:0],
        board @ 0xf0[127:0],
    };

    dev_lim[0x100] {
        log_srq_size @ 0x10[31:24],
        log_qp_size @ 0x10[23:16],
        log_reserved_qps @ 0x10[11:8],
        log_qps @ 0x10[4:0],
        log_reserved_srqs @ 0x14[31:28],
        log_srqs @ 0x14[20:16],
        log_cq_size @ 0x18[23:16],
        log_reserved_cqs @ 0x18[11:8],
        log_cqs @ 0x18[4:0],
        log_mpts @ 0x1c[21:16],
        log_reserved_eqs @ 0x1c[11:8],
        log_eqs @ 0x1c[2:0],
        log_reserved_mtts @ 0x20[31:28],
        log_region_size @ 0x20[23:16],
        log_reserved_mpts @ 0x20[11:8],
        log_mtt_segments @ 0x20[5:0],
        log_address_vectors @ 0x24[5:0],
        log_requests_per_qp @ 0x28[21:16],
        log_responses_per_qp @ 0x28[5:0],
        log_responses @ 0x2c[5:0],
        ack_delay @ 0x34[20:16],
        mtu @ 0x34[15:12],
        port_width @ 0x34[11:8],
        virtual_lanes @ 0x34[7:4],
        ports @ 0x34[3:0],
        log_gids @ 0x38[3:0],
        log_pkeys @ 0x3c[3:0],
        flags @ 0x44[31:0],
        reserved_uars @ 0x48[31:28],
        log_uar_mib @ 0x48[21:16],
        log_min_page @ 0x48[7:0],
        send_segments @ 0x50[23:16],
        send_request_size @ 0x50[15:0],
        receive_segments @ 0x54[23:16],
        receive_request_size @ 0x54[15:0],
        log_qps_per_group @ 0x60[23:16],
        log_groups @ 0x60[7:0],
        reserved_pds @ 0x64[31:28],
        log_pds @ 0x64[21:16],
        eec_entry @ 0x80[31:16],
        qp_entry @ 0x80[15:0],
        extended_eec_entry @ 0x84[31:16],
        extended_qp_entry @ 0x84[15:0],
        eq_entry @ 0x88[31:16],
        cq_entry @ 0x88[15:0],
        srq_entry @ 0x8c[31:16],
        uar_scratch_entry @ 0x8c[15:0],
        mtt_entry @ 0x90[31:16],
        mpt_entry @ 0x90[15:0],
        max_icm @ 0xa0[63:0],
    };

    /// The input of INIT_HCA. Log2 of a table's size shares the last byte of its base address.
    init_hca[0x200] {
        big_endian_host @ 0x14[1],
        qp_base @ 0x30[63:0],
        log_qps @ 0x34[4:0],
        srq_base @ 0x48[63:0],
        log_srqs @ 0x4c[4:0],
        cq_base @ 0x50[63:0],
        log_cqs @ 0x54[4:0],
        extended_qp_base @ 0x60[63:0],
        eq_base @ 0x80[63:0],
        log_eqs @ 0x84[4:0],
        rdb_base @ 0x90[63:0],
        group_base @ 0xc0[63:0],
        log_group_entry @ 0xd0[4:0],
        log_groups @ 0xd8[4:0],
        mpt_base @ 0xf0[63:0],
        tavor_log_segment @ 0xf8[18:16],
        log_mpts @ 0xf8[5:0],
        mtt_base @ 0x100[63:0],
        arbel_log_uar_context_pages @ 0x128[20:16],
        arbel_log_uars @ 0x128[12:8],
        log_uar_pages @ 0x128[7:0],
        uar_scratch_base @ 0x130[63:0],
        arbel_uar_context_base @ 0x138[63:0],
    };

    /// The fields of an MPT entry that are not shared with ConnectX-3.
    mpt[0x40] {
        log_pages @ 0x04[4:0],
    };

    /// The context of an EQ or a CQ, which have the same layout at the start.
    queue[0x40] {
        translated @ 0x00[18],
        eq_armed @ 0x00[8],
        start @ 0x04[63:0],
        log_size @ 0x0c[28:24],
        tavor_eq_pd @ 0x10[23:0],
        eq_interrupt @ 0x14[7:0],
        cq_eq @ 0x14[7:0],
        pd @ 0x18[23:0],
        key @ 0x1c[31:0],
    };

    /// The input mailbox of a QP state transition.
    qp[0x200] {
        pd @ 0x6c[23:0],
        key @ 0x74[31:0],
        send_cq @ 0x84[23:0],
        receive_cq @ 0xa4[23:0],
    };

    /// The EQE for a completed command.
    event[0x20] {
        kind @ 0x00[23:16],
        token @ 0x04[15:0],
        status @ 0x0c[7:0],
        out_param @ 0x10[63:0],
        card_owns @ 0x1c[7],
    };

    tavor_eq_doorbell[0x08] {
        action @ 0x00[31:24],
        eq @ 0x00[5:0],
        parameter @ 0x04[31:0],
    };

    init_ib[0x38] {
        mtu @ 0x00[15:12],
        width @ 0x00[11:8],
        virtual_lanes @ 0x00[7:4],
    };

    set_ib[0x40] {
        capabilities @ 0x04[31:0],
    };

    /// A management datagram. Its attribute starts at 0x40.
    mad[0x100] {
        class @ 0x00[23:16],
        response @ 0x00[7],
        method @ 0x00[6:0],
        attribute @ 0x10[31:16],
        modifier @ 0x14[31:0],
    };

    node_info[0x40] {
        base_version @ 0x00[31:24],
        class_version @ 0x00[23:16],
        kind @ 0x00[15:8],
        ports @ 0x00[7:0],
        system_guid @ 0x04[63:0],
        node_guid @ 0x0c[63:0],
        port_guid @ 0x14[63:0],
        device @ 0x1c[15:0],
        revision @ 0x20[31:0],
    };

    port_info[0x40] {
        prefix @ 0x08[63:0],
        capabilities @ 0x14[31:0],
        width @ 0x1c[3:0],
        state @ 0x20[27:24],
        physical_state @ 0x20[23:20],
        speed @ 0x20[7:4],
        active_mtu @ 0x24[31:28],
        virtual_lanes @ 0x24[23:20],
        max_mtu @ 0x28[19:16],
    };
}
