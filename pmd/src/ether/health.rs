//! What firmware records about its own failure.

use std::fmt;

/// The health buffer of a ConnectX-4 or later whose firmware has reported an error. The fields are
/// those that Linux logs, and the card's maker asks for all of them in a support case.
///
/// It prints as one line. [`Card::health_buffer`](crate::Card::health_buffer) returns it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HealthBuffer {
    /// The kind of error, which [`description`](HealthBuffer::description) names. Never zero.
    pub syndrome: u8,
    /// Tells the maker which of firmware's checks failed.
    pub ext_syndrome: u16,
    /// A syslog level, from 0 (emergency) to 7 (debug). Older firmware gives none.
    pub severity: Option<u8>,
    /// Whether firmware asks for a reset (`rfr`).
    pub reset_requested: bool,
    /// Whether only a power cycle will help (`crr`).
    pub cold_reset_required: bool,
    /// Which of the card's processors failed.
    pub irisc_index: u8,
    /// The values that the failed check recorded.
    pub assert_var: [u32; 6],
    /// Where in firmware the check is.
    pub assert_exit_ptr: u32,
    /// The return address of the function that made the check.
    pub assert_callra: u32,
    /// The time of the error by firmware's clock, in seconds.
    pub time: u32,
    /// Firmware's version, packed as the card gives it.
    pub fw_version: u32,
    /// The chip's id.
    pub hw_id: u32,
}

impl HealthBuffer {
    /// The syndrome in words.
    pub fn description(&self) -> &'static str {
        // The numbers are Linux's `MLX5_INITIAL_SEG_HEALTH_SYNDROME_*`.
        match self.syndrome {
            0x01 => "an internal error",
            0x07 => "a processor that does not respond",
            0x08 => "a hardware error beyond recovery",
            0x09 => "a CRC error in its image",
            0x0a => "a PCI error while fetching ICM",
            0x0b => "an ICM page error",
            0x0c => "an overrun of the asynchronous EQ",
            0x0d => "an EQ in error",
            0x0e => "a reference to an invalid EQ",
            0x0f => "an FFSER error",
            0x10 => "a high temperature",
            0x12 => "poisoned PCI data while fetching ICM",
            0x13 => "a trust lockdown",
            _ => "an error of an unknown kind",
        }
    }

    /// The cause in a few words, for an error's text.
    pub(crate) fn summary(&self) -> String {
        let cure = match self.cold_reset_required {
            true => ", and needs a power cycle",
            false => "",
        };
        format!(
            "firmware reports {} (syndrome {:#x}, extended {:#x}){cure}",
            self.description(),
            self.syndrome,
            self.ext_syndrome
        )
    }
}

impl fmt::Display for HealthBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.summary())?;
        if let Some(severity) = self.severity {
            write!(f, " severity {severity},")?;
        }
        write!(
            f,
            " rfr {}, irisc_index {}, assert_var {}, assert_exit_ptr {:#010x}, \
             assert_callra {:#010x}, time {}, fw_ver {:#010x}, hw_id {:#x}",
            u8::from(self.reset_requested),
            self.irisc_index,
            self.assert_var.map(|var| format!("{var:#x}")).join(" "),
            self.assert_exit_ptr,
            self.assert_callra,
            self.time,
            self.fw_version,
            self.hw_id
        )
    }
}
