//! Link aggregation, named as in Linux's `mlx5_ifc.h`.

use super::tisc;
use crate::layout::layout;

layout! {
    /// The LAG of a card.
    lagc[0x08] {
        port_select_mode @ 0x00[10:8],
        lag_state @ 0x00[2:0],
        tx_remap_affinity_2 @ 0x04[11:8],
        tx_remap_affinity_1 @ 0x04[3:0],
    };

    /// The input of CREATE_LAG, and the output of QUERY_LAG.
    create_lag_in[0x10] {} with {
        ctx @ 0x08: lagc,
    };

    modify_lag_in[0x18] {
        field_select @ 0x0c[31:0],
    } with {
        ctx @ 0x10: lagc,
    };

    /// MODIFY_TIS. The fields after `tisn` are its bit mask.
    modify_tis_in[0xc0] {
        tisn @ 0x08[23:0],
        lag_tx_port_affinity @ 0x14[2],
        strict_lag_tx_port_affinity @ 0x14[1],
        prio @ 0x14[0],
    } with {
        ctx @ 0x20: tisc,
    };
}
