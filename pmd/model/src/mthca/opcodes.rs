//! The opcodes of the InfiniHost commands that the model implements.

use crate::icm::command::opcodes;
use crate::icm::space;

opcodes! {
    SYS_EN = 0x01,
    SYS_DIS = 0x02,
    QUERY_DEV_LIM = 0x03,
    QUERY_FW = 0x04,
    QUERY_DDR = 0x05,
    QUERY_ADAPTER = 0x06,
    INIT_HCA = 0x07,
    CLOSE_HCA = 0x08,
    INIT_IB = 0x09,
    CLOSE_IB = 0x0a,
    SET_IB = 0x0c,
    SW2HW_MPT = 0x0d,
    HW2SW_MPT = 0x0f,
    WRITE_MTT = 0x11,
    MAP_EQ = 0x12,
    SW2HW_EQ = 0x13,
    HW2SW_EQ = 0x14,
    SW2HW_CQ = 0x16,
    HW2SW_CQ = 0x17,
    RST2INIT_QP = 0x19,
    INIT2RTR_QP = 0x1a,
    RTR2RTS_QP = 0x1b,
    RTS2RTS_QP = 0x1c,
    TO_ERROR_QP = 0x1e,
    TO_RESET_QP = 0x21,
    CONF_SPECIAL_QP = 0x23,
    MAD_IFC = 0x24,
    INIT2INIT_QP = 0x2d,
    SYNC_TPT = 0x2f,
    NOP = 0x31,
    DISABLE_LAM = 0xff7,
    ENABLE_LAM = 0xff8,
}

/// Returns the name of a command, or `None` if the model does not implement it.
pub fn command_name(opcode: u16) -> Option<&'static str> {
    opcode_name(opcode).or_else(|| space::opcode_name(opcode))
}
