//! The replies of DUMP_ETH_STATS.

use crate::layout::{Field, Value, layout};

/// Added to the port number in the input modifier, to ask for the flow control counters.
pub(crate) const FLOW_CONTROL: u32 = 1 << 12;

layout! {
    /// Of the counters that exist for each priority, only the first is named.
    Statistics[0xbb0] = "!struct mlx4_en_stat_out_mbox" {
        giants:            u64 @ 0x288,
        bytes_received:    u64 @ 0x3b8,
        /// This includes bad frames.
        received:          u64 @ 0x480,
        in_range_length_errors:      u64 @ 0x578,
        out_of_range_length: u64 @ 0x580,
        symbol_errors:       u64 @ 0x590,
        giants_sent:       u64 @ 0x868,
        bytes_sent:        u64 @ 0x9b8,
        sent:              u64 @ 0xa98,
        jabbers:           u32 @ 0xb88[31:0],
        fcs_errors:           u32 @ 0xb8c[31:0],
        runts:             u32 @ 0xb90[31:0],
        short:             u32 @ 0xb94[31:0],
        dropped:           u32 @ 0xb98[31:0],
        overflow:          u32 @ 0xb9c[31:0],
        too_long:          u32 @ 0xba0[31:0],
        send_drops:        u32 @ 0xba8[31:0],
    }

    /// The pause frames of priority 0, whose counters also count global pause frames.
    FlowControl[0x40] = "!struct mlx4_en_stat_out_flow_control_mbox" {
        received: u64 @ 0x00,
        sent:     u64 @ 0x18,
    }
}

impl Statistics {
    /// Decodes `bytes` with each counter summed over the eight priorities and the untagged frames.
    pub fn summed(bytes: &[u8]) -> Statistics {
        let sum = |first: Field, stride: usize| {
            let each = (0..9).map(|priority| u64::get(&bytes[priority * stride..], first));
            each.fold(0, u64::wrapping_add)
        };
        Statistics {
            giants: sum(Statistics::giants, 8),
            giants_sent: sum(Statistics::giants_sent, 8),
            bytes_received: sum(Statistics::bytes_received, 24),
            received: sum(Statistics::received, 24),
            bytes_sent: sum(Statistics::bytes_sent, 24),
            sent: sum(Statistics::sent, 24),
            ..crate::layout::Layout::decode(bytes)
        }
    }
}
