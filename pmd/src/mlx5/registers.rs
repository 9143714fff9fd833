//! The physical port, through its registers.

use std::sync::Arc;

use super::backend::{Backend, Command};
use super::layout::port::*;
use crate::error::Result;
use crate::layout::Value;

/// A register as the card gives it, with the fields that have no name here.
pub(super) fn read_bytes<R: Register>(backend: &Arc<dyn Backend>, request: &R) -> Result<Vec<u8>> {
    let command = Command::register(REGISTER_READ, request);
    let reply = backend.execute(&command, command.bytes.len())?;
    Ok(reply[AccessRegisterIn::SIZE..][..R::SIZE].to_vec())
}

pub(super) fn write_bytes<R: Register>(backend: &Arc<dyn Backend>, bytes: &[u8]) -> Result<()> {
    let mut command = Command::register(REGISTER_WRITE, &R::ZERO);
    command.bytes[AccessRegisterIn::SIZE..].copy_from_slice(bytes);
    backend.execute(&command, command.bytes.len()).map(drop)
}

pub(super) fn read<R: Register>(backend: &Arc<dyn Backend>, request: &R) -> Result<R> {
    Ok(R::decode(&read_bytes(backend, request)?))
}

pub(super) fn write<R: Register>(backend: &Arc<dyn Backend>, register: &R) -> Result<()> {
    write_bytes::<R>(backend, &register.to_bytes())
}

/// The registers and features that the function may use.
pub(super) fn features(backend: &Arc<dyn Backend>) -> Result<Pcam> {
    match backend.caps().general.pcam_reg {
        true => read(backend, &Pcam::ZERO),
        // Firmware that is older than the list has the counters.
        false => Ok(Pcam {
            ppcnt: true,
            ..Pcam::ZERO
        }),
    }
}

const PAOS: Paos = Paos {
    local_port: LOCAL_PORT,
    ..Paos::ZERO
};

pub(super) fn set_enabled(backend: &Arc<dyn Backend>, enabled: bool) -> Result<()> {
    let mut paos = PAOS;
    (paos.admin_status, paos.ase) = (if enabled { PORT_UP } else { PORT_DOWN }, true);
    // A port that several hosts share may refuse the write, so it is made only if needed.
    if read(backend, &PAOS)?.admin_status == paos.admin_status {
        return Ok(());
    }
    write(backend, &paos)
}

pub(super) fn is_enabled(backend: &Arc<dyn Backend>) -> Result<bool> {
    Ok(read(backend, &PAOS)?.admin_status == PORT_UP)
}

const PMTU: Pmtu = Pmtu {
    local_port: LOCAL_PORT,
    ..Pmtu::ZERO
};

/// The longest frame that the port can take, with its check sequence.
pub(super) fn max_frame(backend: &Arc<dyn Backend>) -> Result<u16> {
    Ok(read(backend, &PMTU)?.max_mtu)
}

pub(super) fn set_max_frame(backend: &Arc<dyn Backend>, admin_mtu: u16) -> Result<()> {
    write(backend, &Pmtu { admin_mtu, ..PMTU })
}
