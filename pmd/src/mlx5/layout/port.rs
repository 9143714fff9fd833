//! The physical port's registers and the function's vport.

use crate::layout::{Layout, layout};

/// Modifiers of ACCESS_REG.
pub(crate) const REGISTER_WRITE: u16 = 0;
pub(crate) const REGISTER_READ: u16 = 1;

/// Each function has one port.
pub(crate) const LOCAL_PORT: u8 = 1;
pub(crate) const PORT_UP: u8 = 1;
pub(crate) const PORT_DOWN: u8 = 2;
pub(crate) const VPORT_UP: u8 = 1;
/// The modifier of MODIFY_VPORT_STATE that names the switch's side of the physical port.
pub(crate) const UPLINK: u16 = 2;
pub(crate) const ADMIN_DOWN: u8 = 0;
pub(crate) const ADMIN_AUTO: u8 = 2;
pub(crate) const PROTOCOL_ETHERNET: u8 = 4;

pub(crate) const LIST_UNICAST: u8 = 0;
pub(crate) const LIST_MULTICAST: u8 = 1;

/// Values of `min_wqe_inline_mode`.
pub(crate) const INLINE_NONE: u8 = 0;
pub(crate) const INLINE_L2: u8 = 1;
pub(crate) const INLINE_IP: u8 = 2;

/// A structure that ACCESS_REG carries.
pub(crate) trait Register: Layout {
    const ID: u16;
}

macro_rules! registers {
    ($($name:ident = $id:literal,)*) => {$(
        impl Register for $name {
            const ID: u16 = $id;
        }
    )*};
}

registers! {
    Pmtu = 0x5003,
    Ptys = 0x5004,
    Paos = 0x5006,
    Ppcnt = 0x5008,
    Pcam = 0x507f,
    HostEndianness = 0x7004,
}

layout! {
    /// The register follows, here and in the reply.
    AccessRegisterIn[0x10] = "access_register_in" {
        register_id: u16 @ 0x08[15:0],
    }

    /// Zero says little-endian.
    HostEndianness[0x10] = "!mlx5_reg_host_endianness in main.c" {
        big_endian: bool @ 0x00[31],
    }

    Paos[0x10] = "paos_reg" {
        local_port:   u8   @ 0x00[23:16],
        admin_status: u8   @ 0x00[11:8],
        ase:          bool @ 0x04[31],
    }

    Pmtu[0x10] = "pmtu_reg" {
        local_port: u8  @ 0x00[23:16],
        max_mtu:    u16 @ 0x04[31:16],
        admin_mtu:  u16 @ 0x08[31:16],
    }

    Ptys[0x40] = "ptys_reg" {
        local_port:               u8  @ 0x00[23:16],
        proto_mask:               u8  @ 0x00[2:0],
        ext_eth_proto_capability: u32 @ 0x08[31:0],
        ext_eth_proto_oper:       u32 @ 0x20[31:0],
        eth_proto_oper:           u32 @ 0x24[31:0],
    }

    /// Which port registers the function may use.
    Pcam[0x50] = "pcam_reg" {
        ppcnt: bool @ 0x14[8] = ".port_access_reg_cap_mask.regs_5000_to_507f.ppcnt",
    }

    /// Counter group 0, that of IEEE 802.3.
    Ppcnt[0x100] = "ppcnt_reg" {
        local_port: u8           @ 0x00[23:16],
        counters:   IeeeCounters @ 0x08 = ".counter_set.eth_802_3_cntrs_grp_data_layout",
    }

    IeeeCounters[0xf8] = "eth_802_3_cntrs_grp_data_layout" {
        bad_fcs:  u64 @ 0x10
            = ".a_frame_check_sequence_errors_high..a_frame_check_sequence_errors_low",
        too_long: u64 @ 0x60 = ".a_frame_too_long_errors_high..a_frame_too_long_errors_low",
        pauses_received: u64 @ 0x88
            = ".a_pause_mac_ctrl_frames_received_high..a_pause_mac_ctrl_frames_received_low",
        pauses_sent: u64 @ 0x90
            = ".a_pause_mac_ctrl_frames_transmitted_high..a_pause_mac_ctrl_frames_transmitted_low",
    }

    QueryVportStateOut[0x10] = "query_vport_state_out" {
        state: u8 @ 0x0c[3:0],
    }

    ModifyVportStateIn[0x10] = "modify_vport_state_in" {
        admin_state: u8 @ 0x0c[7:4],
    }

    QueryVportCounterIn[0x20] = "query_vport_counter_in" {
        clear: bool @ 0x18[31],
    }

    QueryVportCounterOut[0x210] = "query_vport_counter_out" {
        received_errors: u64 @ 0x10 = ".received_errors.packets",
    }

    QueryVportOut[0x110] = "query_nic_vport_context_out" {
        context: VportContext @ 0x10 = ".nic_vport_context",
    }

    /// An address list follows, where one is set.
    ModifyVportIn[0x200] = "modify_nic_vport_context_in" {
        set_uc_lb:   bool         @ 0x0c[11] = ".field_select.disable_uc_local_lb",
        set_mc_lb:   bool         @ 0x0c[10] = ".field_select.disable_mc_local_lb",
        set_mtu:     bool         @ 0x0c[6] = ".field_select.mtu",
        set_promisc: bool         @ 0x0c[4] = ".field_select.promisc",
        set_list:    bool         @ 0x0c[2] = ".field_select.addresses_list",
        context:     VportContext @ 0x100 = ".nic_vport_context",
    }

    VportContext[0x100] = "nic_vport_context" {
        min_wqe_inline_mode: u8      @ 0x00[26:24],
        disable_mc_local_lb: bool    @ 0x00[2],
        disable_uc_local_lb: bool    @ 0x00[1],
        mtu:                 u16     @ 0x24[15:0],
        promisc_all:         bool    @ 0xf0[29],
        allowed_list_type:   u8      @ 0xf0[26:24],
        allowed_list_size:   u16     @ 0xf0[15:0],
        permanent_address:   Address @ 0xf4,
    }

    Address[0x08] = "mac_address_layout" {
        mac: [u8; 6] @ 0x02 = ".mac_addr_47_32..mac_addr_31_0",
    }

    /// Also deletes an entry, with the address left zero.
    L2EntryIn[0x40] = "set_l2_table_entry_in" {
        table_index: u32     @ 0x14[23:0] = ".table_index delete_l2_table_entry_in.table_index",
        mac_address: Address @ 0x20,
    }
}

impl Ptys {
    /// The speed of the link mode in use. Cards that know the extended modes report only those.
    pub fn speed_mbps(&self) -> Option<u32> {
        if self.ext_eth_proto_capability != 0 {
            return Some(match self.ext_eth_proto_oper.checked_ilog2()? {
                0 => 100,
                1 => 1_000,
                3 => 5_000,
                4 => 10_000,
                5 => 40_000,
                6 => 25_000,
                7 | 8 => 50_000,
                9..=11 => 100_000,
                12..=14 => 200_000,
                15..=17 => 400_000,
                19 | 20 => 800_000,
                23 => 1_600_000,
                _ => return None,
            });
        }
        Some(match self.eth_proto_oper.checked_ilog2()? {
            24 => 100,
            0 | 1 | 25 => 1_000,
            2..=4 | 12..=14 | 26 => 10_000,
            5 => 20_000,
            27..=29 => 25_000,
            6 | 7 | 15 | 16 => 40_000,
            18 | 30 | 31 => 50_000,
            8 => 56_000,
            20..=23 => 100_000,
            _ => return None,
        })
    }
}
