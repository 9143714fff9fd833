//! Command opcodes, and the names of the ways in which a command fails.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Opcode {
    pub code: u16,
    pub name: &'static str,
}

macro_rules! opcodes {
    ($($name:ident = $code:literal,)*) => {
        $(pub(crate) const $name: Opcode = Opcode { code: $code, name: stringify!($name) };)*

        #[cfg(test)]
        pub(crate) const ALL: &[Opcode] = &[$($name),*];
    };
}

opcodes! {
    QUERY_HCA_CAP = 0x100,
    INIT_HCA = 0x102,
    TEARDOWN_HCA = 0x103,
    ENABLE_HCA = 0x104,
    DISABLE_HCA = 0x105,
    QUERY_PAGES = 0x107,
    MANAGE_PAGES = 0x108,
    SET_HCA_CAP = 0x109,
    QUERY_ISSI = 0x10a,
    SET_ISSI = 0x10b,
    CREATE_MKEY = 0x200,
    DESTROY_MKEY = 0x202,
    CREATE_EQ = 0x301,
    DESTROY_EQ = 0x302,
    CREATE_CQ = 0x400,
    DESTROY_CQ = 0x401,
    QUERY_VPORT_STATE = 0x750,
    MODIFY_VPORT_STATE = 0x751,
    QUERY_NIC_VPORT_CONTEXT = 0x754,
    MODIFY_NIC_VPORT_CONTEXT = 0x755,
    QUERY_VPORT_COUNTER = 0x770,
    ALLOC_Q_COUNTER = 0x771,
    DEALLOC_Q_COUNTER = 0x772,
    QUERY_Q_COUNTER = 0x773,
    ALLOC_PD = 0x800,
    DEALLOC_PD = 0x801,
    ALLOC_UAR = 0x802,
    DEALLOC_UAR = 0x803,
    ACCESS_REG = 0x805,
    ALLOC_TRANSPORT_DOMAIN = 0x816,
    DEALLOC_TRANSPORT_DOMAIN = 0x817,
    SET_L2_TABLE_ENTRY = 0x829,
    DELETE_L2_TABLE_ENTRY = 0x82b,
    CREATE_TIR = 0x900,
    DESTROY_TIR = 0x902,
    CREATE_SQ = 0x904,
    MODIFY_SQ = 0x905,
    DESTROY_SQ = 0x906,
    CREATE_RQ = 0x908,
    MODIFY_RQ = 0x909,
    DESTROY_RQ = 0x90a,
    QUERY_RQ = 0x90b,
    CREATE_TIS = 0x912,
    DESTROY_TIS = 0x914,
    CREATE_RQT = 0x916,
    DESTROY_RQT = 0x918,
    SET_FLOW_TABLE_ROOT = 0x92f,
    CREATE_FLOW_TABLE = 0x930,
    DESTROY_FLOW_TABLE = 0x931,
    CREATE_FLOW_GROUP = 0x933,
    DESTROY_FLOW_GROUP = 0x934,
    SET_FLOW_TABLE_ENTRY = 0x936,
    DELETE_FLOW_TABLE_ENTRY = 0x938,
}

/// Why firmware refused a command that it could read.
pub(crate) fn status_name(status: u8) -> &'static str {
    match status {
        0x01 => "internal error",
        0x02 => "bad operation",
        0x03 => "bad parameter",
        0x04 => "bad system state",
        0x05 => "bad resource",
        0x06 => "resource busy",
        0x07 => "firmware not ready",
        0x08 => "limits exceeded",
        0x09 => "bad resource state",
        0x0a => "bad index",
        0x0f => "no resources",
        0x10 => "bad queue pair state",
        0x30 => "bad packet",
        0x40 => "too many outstanding completions",
        0x50 => "bad input length",
        0x51 => "bad output length",
        _ => "unknown status",
    }
}

/// Why firmware could not read a command.
pub(crate) fn delivery_name(status: u8) -> &'static str {
    match status {
        0x01 => "wrong signature",
        0x02 => "wrong token",
        0x03 => "wrong block number",
        0x04 => "misaligned output mailbox",
        0x05 => "misaligned input mailbox",
        0x06 => "internal error",
        0x07 => "wrong input length",
        0x08 => "wrong output length",
        0x09 => "reserved fields not clear",
        0x10 => "wrong entry type",
        _ => "unknown status",
    }
}
