//! The health buffer in the init segment, `health_buffer` in Linux.
//!
//! Its contents are those that real cards left, as their owners posted them to the netdev and
//! qemu-devel lists and on GitHub.

use std::ops::Range;

use crate::fault::FirmwareError;

/// Where the buffer is in BAR 0.
pub const BUFFER: Range<u64> = 0x200..0x240;

/// The severity "error", and the bit that makes it valid. No recorded buffer asks for a reset,
/// which the top bit of this byte would.
const SEVERITY_ERROR: u8 = 0x08 | 3;
const CONNECTX5: u32 = 0x20d;
const CONNECTX6_DX: u32 = 0x212;

#[derive(Default)]
struct HealthBuffer {
    assert_var: [u32; 2],
    assert_exit_ptr: u32,
    assert_callra: u32,
    time: u32,
    fw_ver: u32,
    hw_id: u32,
    rfr_severity: u8,
    irisc_index: u8,
    synd: u8,
    ext_synd: u16,
}

fn recorded(error: FirmwareError) -> HealthBuffer {
    match error {
        FirmwareError::Crashed => HealthBuffer {
            assert_var: [0x0521_945b, 0],
            assert_exit_ptr: 0x2149_2f38,
            assert_callra: 0x2102_d5f0,
            time: 1_742_220_438,
            fw_ver: 0x162c_040c,
            hw_id: CONNECTX6_DX,
            rfr_severity: SEVERITY_ERROR,
            irisc_index: 3,
            synd: 0x01,
            ext_synd: 0x8f7a,
        },
        FirmwareError::Internal => HealthBuffer {
            assert_var: [0x0804_0700, 0],
            assert_exit_ptr: 0x00aa_f800,
            assert_callra: 0x00aa_f70c,
            time: 1_634_819_758,
            fw_ver: 0x1020_01ec,
            hw_id: CONNECTX5,
            rfr_severity: SEVERITY_ERROR,
            irisc_index: 9,
            synd: 0x01,
            ext_synd: 0x802b,
        },
        FirmwareError::Unrecoverable => HealthBuffer {
            assert_var: [0xfc3f_c043, 0x0001_b41c],
            assert_exit_ptr: 0x0080_33b4,
            assert_callra: 0x0080_365c,
            fw_ver: 0x1018_03e8,
            hw_id: CONNECTX5,
            synd: 0x08,
            ext_synd: 0x003d,
            ..HealthBuffer::default()
        },
        FirmwareError::Overheated => HealthBuffer {
            assert_var: [0x73, 0x73],
            assert_exit_ptr: 0x20a3_6f94,
            assert_callra: 0x20a0_e5b4,
            fw_ver: 0x1663_1eb8,
            hw_id: CONNECTX6_DX,
            synd: 0x10,
            ..HealthBuffer::default()
        },
    }
}

/// Reads the word of the buffer at an aligned offset in BAR 0.
pub fn read_word(error: FirmwareError, offset: u64) -> u32 {
    let buffer = recorded(error);
    match offset - BUFFER.start {
        0x00 => buffer.assert_var[0],
        0x04 => buffer.assert_var[1],
        0x20 => buffer.assert_exit_ptr,
        0x24 => buffer.assert_callra,
        0x2c => buffer.time,
        0x30 => buffer.fw_ver,
        0x34 => buffer.hw_id,
        0x38 => u32::from(buffer.rfr_severity) << 24,
        0x3c => {
            let [high, low] = buffer.ext_synd.to_be_bytes();
            u32::from_be_bytes([buffer.irisc_index, buffer.synd, high, low])
        }
        _ => 0,
    }
}
