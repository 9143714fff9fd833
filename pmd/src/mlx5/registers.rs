//! The physical port, through its registers.

use super::firmware::{Command, Firmware};
use super::layout::port::*;
use crate::error::Result;
use crate::layout::Value;

fn access<R: Register>(firmware: &Firmware, direction: u16, register: &R) -> Result<R> {
    let command = Command::register(direction, register);
    let reply = firmware.execute(&command, command.bytes.len())?;
    Ok(R::decode(&reply[AccessRegisterIn::SIZE..]))
}

pub(super) fn set_enabled(firmware: &Firmware, enabled: bool) -> Result<()> {
    let admin_status = if enabled { PORT_UP } else { PORT_DOWN };
    let mut paos = Paos {
        local_port: LOCAL_PORT,
        ..Paos::ZERO
    };
    // A port that several hosts share may refuse the write, so it is made only if needed.
    if access(firmware, REGISTER_READ, &paos)?.admin_status == admin_status {
        return Ok(());
    }
    (paos.admin_status, paos.ase) = (admin_status, true);
    access(firmware, REGISTER_WRITE, &paos).map(drop)
}

const PMTU: Pmtu = Pmtu {
    local_port: LOCAL_PORT,
    ..Pmtu::ZERO
};

/// The longest frame that the port can take, with its check sequence.
pub(super) fn max_frame(firmware: &Firmware) -> Result<u16> {
    Ok(access(firmware, REGISTER_READ, &PMTU)?.max_mtu)
}

pub(super) fn set_max_frame(firmware: &Firmware, admin_mtu: u16) -> Result<()> {
    access(firmware, REGISTER_WRITE, &Pmtu { admin_mtu, ..PMTU }).map(drop)
}

pub(super) fn speed_mbps(firmware: &Firmware) -> Result<Option<u32>> {
    let ptys = Ptys {
        local_port: LOCAL_PORT,
        proto_mask: PROTOCOL_ETHERNET,
        ..Ptys::ZERO
    };
    Ok(access(firmware, REGISTER_READ, &ptys)?.speed_mbps())
}

/// Whether the function may read the port's counters.
pub(super) fn has_counters(firmware: &Firmware) -> Result<bool> {
    Ok(!firmware.facts.general.pcam_reg || access(firmware, REGISTER_READ, &Pcam::ZERO)?.ppcnt)
}

pub(super) fn counters(firmware: &Firmware) -> Result<IeeeCounters> {
    let ppcnt = Ppcnt {
        local_port: LOCAL_PORT,
        ..Ppcnt::ZERO
    };
    Ok(access(firmware, REGISTER_READ, &ppcnt)?.counters)
}

/// Frames that arrived damaged or too long.
pub(super) fn receive_errors(firmware: &Firmware) -> Result<u64> {
    counters(firmware).map(|counters| counters.bad_fcs.wrapping_add(counters.too_long))
}
