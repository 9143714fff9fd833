//! Commands and structures that only ConnectX-3 has.

pub(super) mod counters;
pub(super) mod port;
pub(super) mod queues;
pub(super) mod setup;
#[cfg(test)]
mod tests;

pub(super) mod opcode {
    crate::layout::opcodes! {
        INIT_PORT = 0x9,
        CLOSE_PORT = 0xa,
        SET_PORT = 0xc,
        MAP_EQ = 0x12,
        SW2HW_EQ = 0x13,
        HW2SW_EQ = 0x14,
        SW2HW_CQ = 0x16,
        HW2SW_CQ = 0x17,
        RST2INIT_QP = 0x19,
        INIT2RTR_QP = 0x1a,
        RTR2RTS_QP = 0x1b,
        ANY2RST_QP = 0x21,
        CONF_SPECIAL_QP = 0x23,
        MOD_STAT_CFG = 0x34,
        QUERY_PORT = 0x43,
        SET_MCAST_FLTR = 0x48,
        DUMP_ETH_STATS = 0x49,
        QUERY_FUNC = 0x56,
        QP_FLOW_STEERING_ATTACH = 0x65,
        QP_FLOW_STEERING_DETACH = 0x66,
    }
}
