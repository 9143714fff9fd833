//! The function's vport: its port on the card's embedded switch (e-switch).
//!
//! The e-switch passes a frame to the function's flow tables only if the vport's address lists or its
//! promiscuous mode allow that.

use std::sync::Arc;

use super::backend::{Backend, Command, VportChange};
use super::layout::opcode;
use super::layout::port::*;
use super::refusal::OnRefusal;
use crate::error::Result;
use crate::ether::MacAddress;

pub(super) fn context(backend: &Arc<dyn Backend>) -> Result<VportContext> {
    let query = Command::bare(opcode::QUERY_NIC_VPORT_CONTEXT);
    Ok(backend.query::<QueryVportOut>(&query)?.context)
}

pub(super) fn is_up(backend: &Arc<dyn Backend>) -> Result<bool> {
    let query = Command::bare(opcode::QUERY_VPORT_STATE);
    Ok(backend.query::<QueryVportStateOut>(&query)?.state == VPORT_UP)
}

pub(super) fn set_max_frame(backend: &Arc<dyn Backend>, bytes: u16) -> Result<()> {
    backend.modify_vport(VportChange::Mtu(bytes))
}

/// On a card with the capability `uplink_follow`, Linux leaves the uplink down when it unbinds.
pub(super) fn set_uplink(backend: &Arc<dyn Backend>, up: bool) -> Result<()> {
    backend.modify_vport(VportChange::Uplink { up })
}

pub(super) fn set_local_loopback(backend: &Arc<dyn Backend>, enabled: bool) -> Result<()> {
    backend.modify_vport(VportChange::LocalLoopback(enabled))
}

/// The e-switch ignores this from a virtual function that is not trusted.
pub(super) fn set_promiscuous(
    backend: &Arc<dyn Backend>,
    all: bool,
    multicast: bool,
    on_refusal: OnRefusal,
) -> Result<()> {
    let outcome = backend.modify_vport(VportChange::Promiscuous { all, multicast });
    on_refusal
        .handle(outcome, "the e-switch keeps the vport's promiscuous modes")
        .map(drop)
}

pub(super) fn set_addresses(
    backend: &Arc<dyn Backend>,
    list: u8,
    addresses: &[MacAddress],
    on_refusal: OnRefusal,
) -> Result<()> {
    let outcome = backend.modify_vport(VportChange::Addresses { list, addresses });
    on_refusal
        .handle(outcome, "the e-switch keeps the vport's addresses")
        .map(drop)
}
