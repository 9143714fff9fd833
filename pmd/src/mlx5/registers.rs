//! The access registers of the physical port: its features (PCAM), status (PAOS) and MTU (PMTU).

use std::sync::Arc;

use super::backend::Backend;
use super::layout::port::*;
use crate::error::Result;
use crate::layout::Value;

/// Reads a register as raw bytes, which include the fields that its layout does not declare.
pub(super) fn read_bytes<R: Register>(backend: &Arc<dyn Backend>, request: &R) -> Result<Vec<u8>> {
    backend.read_register(R::ID, &request.to_bytes())
}

pub(super) fn read<R: Register>(backend: &Arc<dyn Backend>, request: &R) -> Result<R> {
    Ok(R::decode(&read_bytes(backend, request)?))
}

pub(super) fn write<R: Register>(backend: &Arc<dyn Backend>, register: &R) -> Result<()> {
    backend.write_register(R::ID, &register.to_bytes())
}

/// The registers and features that the function may use.
pub(super) fn query_pcam(backend: &Arc<dyn Backend>) -> Result<Pcam> {
    match backend.caps().general.pcam_reg {
        true => read(backend, &Pcam::ZERO),
        // Firmware from before PCAM always has PPCNT.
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

pub(super) fn set_admin_status(backend: &Arc<dyn Backend>, enabled: bool) -> Result<()> {
    let mut paos = PAOS;
    (paos.admin_status, paos.ase) = (if enabled { PORT_UP } else { PORT_DOWN }, true);
    // A port that several hosts share may refuse the write, so it is made only if needed.
    if read(backend, &PAOS)?.admin_status == paos.admin_status {
        return Ok(());
    }
    write(backend, &paos)
}

pub(super) fn admin_status(backend: &Arc<dyn Backend>) -> Result<bool> {
    Ok(read(backend, &PAOS)?.admin_status == PORT_UP)
}

const PMTU: Pmtu = Pmtu {
    local_port: LOCAL_PORT,
    ..Pmtu::ZERO
};

/// The longest frame that the port supports, with its FCS.
pub(super) fn max_frame(backend: &Arc<dyn Backend>) -> Result<u16> {
    Ok(read(backend, &PMTU)?.max_mtu)
}

pub(super) fn set_max_frame(backend: &Arc<dyn Backend>, admin_mtu: u16) -> Result<()> {
    write(backend, &Pmtu { admin_mtu, ..PMTU })
}
