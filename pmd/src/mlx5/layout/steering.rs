//! Flow tables and their destinations. The table type is always zero: NIC receive.

use crate::layout::layout;

pub(crate) const DISPATCH_INDIRECT: u8 = 1;
pub(crate) const HASH_TOEPLITZ: u8 = 2;

pub(crate) const ACTION_FORWARD: u16 = 0x4;
pub(crate) const TO_TABLE: u8 = 1;
pub(crate) const TO_TIR: u8 = 2;
/// In `match_criteria_enable`.
pub(crate) const MATCH_OUTER: u8 = 1;

layout! {
    /// A [`RqtEntry`] follows for each slot.
    CreateRqtIn[0x110] = "create_rqt_in" {
        max_size:    u16 @ 0x34[15:0] = ".rqt_context.rqt_max_size",
        actual_size: u16 @ 0x38[15:0] = ".rqt_context.rqt_actual_size",
    }

    RqtEntry[0x04] = "rq_num" {
        rq_num: u32 @ 0x00[23:0],
    }

    CreateTirIn[0x110] = "create_tir_in" {
        ctx: TirContext @ 0x20,
    }

    TirContext[0xf0] = "tirc" {
        disp_type:            u8         @ 0x04[31:28],
        inline_rqn:           u32        @ 0x1c[23:0],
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
        level:    u8 @ 0x18[23:16] = ".flow_table_context.level",
        log_size: u8 @ 0x18[7:0] = ".flow_table_context.log_size",
    }

    /// Names a table, or a group or an entry in it, to destroy or to make the root.
    TableRef[0x40] = "destroy_flow_table_in" {
        table_id:   u32 @ 0x14[23:0] = ".table_id destroy_flow_group_in.table_id \
            delete_fte_in.table_id set_flow_table_root_in.table_id",
        group_id:   u32 @ 0x18[31:0] = "destroy_flow_group_in.group_id",
        flow_index: u32 @ 0x20[31:0] = "delete_fte_in.flow_index",
    }

    CreateGroupIn[0x400] = "create_flow_group_in" {
        table_id:              u32     @ 0x14[23:0],
        start_flow_index:      u32     @ 0x1c[31:0],
        end_flow_index:        u32     @ 0x24[31:0],
        match_criteria_enable: u8      @ 0x3c[7:0],
        mask:                  Headers @ 0x40 = ".match_criteria.outer_headers",
    }

    /// A [`Destination`] follows.
    SetEntryIn[0x340] = "set_fte_in" {
        table_id:     u32     @ 0x14[23:0],
        flow_index:   u32     @ 0x20[31:0],
        group_id:     u32     @ 0x44[31:0] = ".flow_context.group_id",
        action:       u16     @ 0x4c[15:0] = ".flow_context.action",
        destinations: u32     @ 0x50[23:0] = ".flow_context.destination_list_size",
        value:        Headers @ 0x80 = ".flow_context.match_value.outer_headers",
    }

    Destination[0x08] = "dest_format_struct" {
        destination_type: u8  @ 0x00[31:24],
        destination_id:   u32 @ 0x00[23:0],
    }

    Headers[0x40] = "fte_match_set_lyr_2_4" {
        ethertype:   u16     @ 0x04[15:0],
        dmac:        [u8; 6] @ 0x08 = ".dmac_47_16..dmac_15_0",
        ip_protocol: u8      @ 0x10[31:24],
    }
}

impl TirContext {
    /// In `self_lb_block`: despite that name, Linux and DPDK set a bit to let a function's own
    /// frames back in, and write zero to keep them out.
    pub const ADMIT_OWN_UNICAST: u8 = 0x1;
}

impl HashFields {
    pub const ADDRESSES: u32 = 0x3;
    pub const ADDRESSES_AND_PORTS: u32 = 0xf;
}
