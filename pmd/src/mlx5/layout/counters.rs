//! The counters of the physical port and of steering.

use crate::layout::layout;

/// Counter groups of PPCNT.
pub(crate) const GROUP_IEEE: u8 = 0;
pub(crate) const GROUP_INTERFACE: u8 = 1;

layout! {
    /// The reply has the one group that was asked for.
    Ppcnt[0x100] = "ppcnt_reg" {
        local_port: u8                @ 0x00[23:16],
        grp:        u8                @ 0x00[5:0],
        ieee:       IeeeCounters      @ 0x08 = ".counter_set.eth_802_3_cntrs_grp_data_layout",
        interface:  InterfaceCounters @ 0x08 = ".counter_set.eth_2863_cntrs_grp_data_layout",
    }

    IeeeCounters[0xf8] = "eth_802_3_cntrs_grp_data_layout" {
        sent: u64 @ 0x00
            = ".a_frames_transmitted_ok_high..a_frames_transmitted_ok_low",
        received: u64 @ 0x08
            = ".a_frames_received_ok_high..a_frames_received_ok_low",
        fcs_errors: u64 @ 0x10
            = ".a_frame_check_sequence_errors_high..a_frame_check_sequence_errors_low",
        alignment_errors: u64 @ 0x18
            = ".a_alignment_errors_high..a_alignment_errors_low",
        bytes_sent: u64 @ 0x20
            = ".a_octets_transmitted_ok_high..a_octets_transmitted_ok_low",
        bytes_received: u64 @ 0x28
            = ".a_octets_received_ok_high..a_octets_received_ok_low",
        in_range_length_errors: u64 @ 0x50
            = ".a_in_range_length_errors_high..a_in_range_length_errors_low",
        out_of_range_length: u64 @ 0x58
            = ".a_out_of_range_length_field_high..a_out_of_range_length_field_low",
        too_long: u64 @ 0x60
            = ".a_frame_too_long_errors_high..a_frame_too_long_errors_low",
        symbol_errors: u64 @ 0x68
            = ".a_symbol_error_during_carrier_high..a_symbol_error_during_carrier_low",
        pauses_received: u64 @ 0x88
            = ".a_pause_mac_ctrl_frames_received_high..a_pause_mac_ctrl_frames_received_low",
        pauses_sent: u64 @ 0x90
            = ".a_pause_mac_ctrl_frames_transmitted_high..a_pause_mac_ctrl_frames_transmitted_low",
    }

    InterfaceCounters[0xf8] = "eth_2863_cntrs_grp_data_layout" {
        in_discards:  u64 @ 0x10 = ".if_in_discards_high..if_in_discards_low",
        out_discards: u64 @ 0x38 = ".if_out_discards_high..if_out_discards_low",
        out_errors:   u64 @ 0x40 = ".if_out_errors_high..if_out_errors_low",
    }

    QueryVnicEnvOut[0x210] = "query_vnic_env_out" {
        steering_misses: u64 @ 0x20 = ".vport_env.nic_receive_steering_discard",
        vport_down:      u64 @ 0x28 = ".vport_env.receive_discard_vport_down",
    }
}
