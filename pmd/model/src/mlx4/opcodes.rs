//! The opcodes of the ConnectX-3 commands that the model implements.

use crate::icm::command::opcodes;
use crate::icm::space;

opcodes! {
    QUERY_DEV_CAP = 0x03,
    QUERY_FW = 0x04,
    QUERY_ADAPTER = 0x06,
    INIT_HCA = 0x07,
    CLOSE_HCA = 0x08,
    INIT_PORT = 0x09,
    CLOSE_PORT = 0x0a,
    QUERY_HCA = 0x0b,
    SET_PORT = 0x0c,
    SW2HW_MPT = 0x0d,
    HW2SW_MPT = 0x0f,
    MAP_EQ = 0x12,
    SW2HW_EQ = 0x13,
    HW2SW_EQ = 0x14,
    SW2HW_CQ = 0x16,
    HW2SW_CQ = 0x17,
    RST2INIT_QP = 0x19,
    INIT2RTR_QP = 0x1a,
    RTR2RTS_QP = 0x1b,
    SQERR2RTS_QP = 0x1d,
    TO_ERR_QP = 0x1e,
    TO_RST_QP = 0x21,
    QUERY_QP = 0x22,
    CONF_SPECIAL_QP = 0x23,
    MAD_IFC = 0x24,
    READ_MCG = 0x25,
    WRITE_MCG = 0x26,
    MGID_HASH = 0x27,
    MODIFY_CQ = 0x2c,
    SYNC_TPT = 0x2f,
    NOP = 0x31,
    MOD_STAT_CFG = 0x34,
    CONFIG_DEV = 0x3a,
    ACCESS_REG = 0x3b,
    QUERY_PORT = 0x43,
    SET_VLAN_FLTR = 0x47,
    SET_MCAST_FLTR = 0x48,
    DUMP_ETH_STATS = 0x49,
    HW_HEALTH_CHECK = 0x50,
    QUERY_IF_STAT = 0x54,
    QUERY_FUNC = 0x56,
    UPDATE_QP = 0x61,
    QP_FLOW_STEERING_ATTACH = 0x65,
    QP_FLOW_STEERING_DETACH = 0x66,
    MAD_DEMUX = 0x203,
}

/// Returns the name of a command, or `None` if the model does not implement it.
pub fn command_name(opcode: u16) -> Option<&'static str> {
    opcode_name(opcode).or_else(|| space::opcode_name(opcode))
}

/// Returns the opcode modifiers that the model implements for a command.
pub fn modifiers(opcode: u16) -> &'static [u8] {
    match opcode {
        CLOSE_HCA | HW2SW_MPT | SW2HW_CQ | WRITE_MCG | MGID_HASH => &[0, 1],
        SET_PORT | HW2SW_EQ | HW2SW_CQ | MODIFY_CQ | CONFIG_DEV => &[1],
        TO_RST_QP => &[2],
        MAD_IFC => &[3],
        MOD_STAT_CFG | MAD_DEMUX => &[0, 2],
        SET_MCAST_FLTR => &[0, 1, 2],
        _ => &[0],
    }
}
