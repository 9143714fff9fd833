//! The commands for RQTs, TIRs, flow tables, flow groups, FTEs and flow counters.
//!
//! The field `table_type` is left out everywhere, because its value for NIC receive tables is zero.

use crate::layout::{Value, layout};

pub(crate) const DISPATCH_INDIRECT: u8 = 1;
pub(crate) const HASH_XOR: u8 = 1;
pub(crate) const HASH_TOEPLITZ: u8 = 2;

pub(crate) const ACTION_DROP: u16 = 0x2;
pub(crate) const ACTION_FORWARD: u16 = 0x4;
pub(crate) const ACTION_COUNT: u16 = 0x8;
pub(crate) const DESTINATION_TABLE: u8 = 1;
pub(crate) const DESTINATION_TIR: u8 = 2;
/// These are the bits of `match_criteria_enable`, one for each section of a [`MatchParam`].
pub(crate) const MATCH_OUTER: u8 = 1;
pub(crate) const MATCH_MISC: u8 = 2;
pub(crate) const MATCH_INNER: u8 = 4;

layout! {
    /// An [`RqtEntry`] follows for each entry of the table.
    CreateRqtIn[0x110] = "create_rqt_in" {
        max_size:    u16 @ 0x34[15:0] = ".rqt_context.rqt_max_size",
        actual_size: u16 @ 0x38[15:0] = ".rqt_context.rqt_actual_size",
    }

    /// An [`RqtEntry`] follows for each entry of the table.
    ModifyRqtIn[0x110] = "modify_rqt_in" {
        rqtn:        u32  @ 0x08[23:0],
        rqn_list:    bool @ 0x14[0] = ".bitmask.rqn_list",
        actual_size: u16  @ 0x38[15:0] = ".ctx.rqt_actual_size",
    }

    RqtEntry[0x04] = "rq_num" {
        rq_num: u32 @ 0x00[23:0],
    }

    CreateTirIn[0x110] = "create_tir_in" {
        ctx: TirContext @ 0x20,
    }

    CreateTirOut[0x10] = "create_tir_out" {
        icm_address_63_40: u32 @ 0x00[23:0],
        icm_address_39_32: u8  @ 0x08[31:24],
        tirn:              u32 @ 0x08[23:0],
        icm_address_31_0:  u32 @ 0x0c[31:0],
    }

    ModifyTirIn[0x110] = "modify_tir_in" {
        tirn:          u32  @ 0x08[23:0],
        self_lb_en:    bool @ 0x14[4] = ".bitmask.self_lb_en",
        self_lb_block: u8   @ 0x44[25:24] = ".ctx.self_lb_block",
    }

    TirContext[0xf0] = "tirc" {
        disp_type:            u8         @ 0x04[31:28],
        rx_hash_symmetric:    bool       @ 0x20[31],
        indirect_table:       u32        @ 0x20[23:0],
        rx_hash_fn:           u8         @ 0x24[31:28],
        self_lb_block:        u8         @ 0x24[25:24],
        transport_domain:     u32        @ 0x24[23:0],
        rx_hash_toeplitz_key: [u8; 40]   @ 0x28,
        hashed:               HashFields @ 0x50 = ".rx_hash_field_selector_outer",
    }

    HashFields[0x04] = "rx_hash_field_select" {
        ipv6:            bool @ 0x00[31] = ".l3_prot_type",
        udp:             bool @ 0x00[30] = ".l4_prot_type",
        selected_fields: u32  @ 0x00[29:0],
    }

    CreateTableIn[0x40] = "create_flow_table_in" {
        context: TableContext @ 0x18 = ".flow_table_context",
    }

    QueryTableOut[0x40] = "query_flow_table_out" {
        context: TableContext @ 0x18 = ".flow_table_context",
    }

    TableContext[0x28] = "flow_table_context" {
        sw_owner: bool @ 0x00[29],
        level:    u8   @ 0x00[23:16],
        log_size: u8   @ 0x00[7:0],
        /// The ICM address of the STE at which a frame enters the table.
        icm_root: u64  @ 0x20 = ".sws.sw_owner_icm_root_0",
    }

    /// The input of every command that only names a table, or a group or an FTE in it. They all
    /// have these fields at the same offsets.
    TableRef[0x40] = "destroy_flow_table_in" {
        table_id:   u32 @ 0x14[23:0] = ".table_id destroy_flow_group_in.table_id \
            delete_fte_in.table_id set_flow_table_root_in.table_id query_flow_table_in.table_id",
        group_id:   u32 @ 0x18[31:0] = "destroy_flow_group_in.group_id",
        flow_index: u32 @ 0x20[31:0] = "delete_fte_in.flow_index",
    }

    CreateGroupIn[0x400] = "create_flow_group_in" {
        table_id:              u32        @ 0x14[23:0],
        start_flow_index:      u32        @ 0x1c[31:0],
        end_flow_index:        u32        @ 0x24[31:0],
        match_criteria_enable: u8         @ 0x3c[7:0],
        mask:                  MatchParam @ 0x40 = ".match_criteria",
    }

    /// A [`DestinationEntry`] follows for each destination, and then a [`CounterEntry`] for each
    /// counter.
    SetFteIn[0x340] = "set_fte_in" {
        table_id:     u32        @ 0x14[23:0],
        flow_index:   u32        @ 0x20[31:0],
        group_id:     u32        @ 0x44[31:0] = ".flow_context.group_id",
        flow_tag:     u32        @ 0x48[23:0] = ".flow_context.flow_tag",
        action:       u16        @ 0x4c[15:0] = ".flow_context.action",
        destinations: u32        @ 0x50[23:0] = ".flow_context.destination_list_size",
        counters:     u32        @ 0x54[23:0] = ".flow_context.flow_counter_list_size",
        value:        MatchParam @ 0x80 = ".flow_context.match_value",
    }

    DestinationEntry[0x08] = "dest_format_struct" {
        destination_type: u8  @ 0x00[31:24],
        destination_id:   u32 @ 0x00[23:0],
    }

    CounterEntry[0x08] = "flow_counter_list" {
        flow_counter_id: u32 @ 0x00[31:0],
    }

    /// The mask of a flow group, or the value of an FTE.
    MatchParam[0x200] = "fte_match_param" {
        outer:     MatchHeaders @ 0x00 = ".outer_headers",
        vxlan_vni: u32          @ 0x54[31:8] = ".misc_parameters.vxlan_vni",
        inner:     MatchHeaders @ 0x80 = ".inner_headers",
    }

    /// The headers of layers 2 to 4. An IPv4 address takes the last four bytes of its field.
    MatchHeaders[0x40] = "fte_match_set_lyr_2_4" {
        smac:         [u8; 6]  @ 0x00 = ".smac_47_16..smac_15_0",
        ethertype:    u16      @ 0x04[15:0],
        dmac:         [u8; 6]  @ 0x08 = ".dmac_47_16..dmac_15_0",
        first_prio:   u8       @ 0x0c[15:13],
        first_cfi:    bool     @ 0x0c[12],
        first_vid:    u16      @ 0x0c[11:0],
        ip_protocol:  u8       @ 0x10[31:24],
        ip_dscp:      u8       @ 0x10[23:18],
        ip_ecn:       u8       @ 0x10[17:16],
        cvlan_tag:    bool     @ 0x10[15],
        svlan_tag:    bool     @ 0x10[14],
        frag:         bool     @ 0x10[13],
        tcp_flags:    u16      @ 0x10[8:0],
        tcp_sport:    u16      @ 0x14[31:16],
        tcp_dport:    u16      @ 0x14[15:0],
        ttl_hoplimit: u8       @ 0x18[7:0],
        udp_sport:    u16      @ 0x1c[31:16],
        udp_dport:    u16      @ 0x1c[15:0],
        src_ip:       [u8; 16] @ 0x20 = ".src_ipv4_src_ipv6",
        dst_ip:       [u8; 16] @ 0x30 = ".dst_ipv4_dst_ipv6",
    }

    /// The reply that allocates a counter, and the command that frees it.
    CounterRef[0x10] = "alloc_flow_counter_out" {
        flow_counter_id: u32 @ 0x08[31:0] = ".flow_counter_id \
            dealloc_flow_counter_in.flow_counter_id",
    }

    QueryCounterIn[0x20] = "query_flow_counter_in" {
        flow_counter_id: u32 @ 0x1c[31:0],
    }

    FlowCount[0x10] = "traffic_counter" {
        packets: u64 @ 0x00,
        octets:  u64 @ 0x08,
    }
}

/// Where the [`FlowCount`] lies in the reply to QUERY_FLOW_COUNTER.
pub(crate) const FLOW_COUNT_OFFSET: usize = 0x10;

impl MatchParam {
    /// The sections in which this mask has a bit set.
    pub fn match_criteria_enable(&self) -> u8 {
        let bit = |used: bool, bit| if used { bit } else { 0 };
        bit(self.outer != MatchHeaders::ZERO, MATCH_OUTER)
            | bit(self.vxlan_vni != 0, MATCH_MISC)
            | bit(self.inner != MatchHeaders::ZERO, MATCH_INNER)
    }
}

impl From<MatchHeaders> for MatchParam {
    fn from(outer: MatchHeaders) -> MatchParam {
        MatchParam {
            outer,
            ..MatchParam::ZERO
        }
    }
}

impl CreateTirOut {
    pub fn icm_address(&self) -> u64 {
        let high = u64::from(self.icm_address_63_40) << 8 | u64::from(self.icm_address_39_32);
        high << 32 | u64::from(self.icm_address_31_0)
    }
}

impl TirContext {
    /// This is a bit of `self_lb_block`. Despite that name, Linux and DPDK set a bit to let a
    /// function's own frames back in, and write zero to keep them out.
    pub const LOOPBACK_UNICAST: u8 = 0x1;
}

impl HashFields {
    pub const ADDRESSES: u32 = 0x3;
    pub const ADDRESSES_AND_PORTS: u32 = 0xf;
}
