//! Ports and steering rules.

use crate::layout::layout;

/// The operation modifier of SET_PORT.
pub(crate) const ETHERNET: u8 = 1;
/// What SET_PORT sets.
pub(crate) const GENERAL: u32 = 0;
pub(crate) const MAC_TABLE: u32 = 2;
/// The operation modifier of SET_MCAST_FLTR.
pub(crate) const FILTER_OFF: u8 = 1;

pub(crate) const RULE_REGULAR: u8 = 0;
/// Takes what no other rule does.
pub(crate) const RULE_ALL_DEFAULT: u8 = 1;
/// Takes the multicast frames that no regular rule does.
pub(crate) const RULE_MULTICAST_DEFAULT: u8 = 3;
pub(crate) const PRIORITY_NIC: u16 = 0x5000;
pub(crate) const MATCH_ETHERNET: u16 = 0xe001;

/// The modifier of SET_PORT.
pub(crate) fn setting(what: u32, port: u8) -> u32 {
    what << 8 | u32::from(port)
}

layout! {
    QueryPortOut[0x20] = "!QUERY_PORT_*_OFFSET in fw.c" {
        link_up:   bool    @ 0x00[31],
        ethernet:  bool    @ 0x00[25],
        max_frame: u16     @ 0x00[15:0],
        speed:     u8      @ 0x04[23:16],
        log_macs:  u8      @ 0x08[11:8],
        mac:       [u8; 6] @ 0x12,
    }

    General[0x28] = "!struct mlx4_set_port_general_context" {
        set_send_pause:  bool @ 0x00[2],
        set_heed_pause:  bool @ 0x00[1],
        set_max_frame:   bool @ 0x00[0],
        max_frame:       u16  @ 0x04[15:0],
        send_pause:      bool @ 0x08[31],
        heed_pause:      bool @ 0x0c[31],
    }

    /// An entry of the port's table of addresses.
    MacEntry[0x08] = "!MLX4_MAC_VALID in port.c" {
        valid: bool    @ 0x00[31],
        mac:   [u8; 6] @ 0x02,
    }

    /// What a regular rule matches follows.
    Rule[0x10] = "struct mlx4_net_trans_rule_hw_ctrl" {
        prio:           u16  @ 0x00[31:16],
        kind:           u8   @ 0x00[15:8] = ".type",
        allow_loopback: bool @ 0x00[3] = "<.flags",
        port:           u8   @ 0x04[7:0],
        qpn:            u32  @ 0x08[31:0],
    }

    EthernetMatch[0x30] = "struct mlx4_net_trans_rule_hw_eth" {
        /// In words.
        size:        u8      @ 0x00[31:24],
        id:          u16     @ 0x00[15:0],
        dst_mac:     [u8; 6] @ 0x0a,
        dst_mac_msk: [u8; 6] @ 0x12,
    }
}

impl QueryPortOut {
    pub fn speed_mbps(&self) -> Option<u32> {
        Some(match self.speed & 0x6f {
            0x04 => 100,
            0x02 => 1_000,
            0x00 | 0x01 => 10_000,
            0x08 => 20_000,
            0x40 => 40_000,
            0x20 => 56_000,
            _ => return None,
        })
    }
}
