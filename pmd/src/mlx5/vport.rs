//! The function's vport: its port on the card's embedded switch (e-switch).
//!
//! The e-switch passes a frame to the function's flow tables only if the vport's address lists or its
//! promiscuous mode allow that.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::backend::{Backend, Command, VportChange};
use super::layout::opcode;
use super::layout::port::*;
use super::refusal::OnRefusal;
use crate::error::Result;
use crate::ether::{MacAddress, RxMode, RxModeStatus};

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

/// The address lists and modes that a vport was last given.
#[derive(Default)]
pub(super) struct VportFilter {
    /// By list type.
    lists: BTreeMap<u8, Vec<MacAddress>>,
    /// Promiscuous and all-multicast.
    modes: Option<(bool, bool)>,
    /// Whether firmware refused those modes, and the port started without them.
    pub modes_refused: bool,
}

impl VportFilter {
    /// Sends what has changed. A refusal that was tolerated is not met again until its setting changes.
    pub fn update(
        &mut self,
        backend: &Arc<dyn Backend>,
        rx_mode: &RxMode,
        on_refusal: OnRefusal,
    ) -> Result<()> {
        for (list, addresses) in [
            (LIST_UNICAST, rx_mode.unicast()),
            (LIST_MULTICAST, rx_mode.multicast()),
        ] {
            if self.lists.get(&list) != Some(&addresses) {
                let outcome = backend.modify_vport(VportChange::Addresses {
                    list,
                    addresses: &addresses,
                });
                on_refusal.handle(outcome, "the e-switch keeps the vport's addresses")?;
                self.lists.insert(list, addresses);
            }
        }
        let modes @ (all, multicast) = (rx_mode.promiscuous, rx_mode.filters.all_multicast);
        if self.modes != Some(modes) {
            let outcome = backend.modify_vport(VportChange::Promiscuous { all, multicast });
            let applied = on_refusal.handle(outcome, "the e-switch keeps the vport's modes")?;
            self.modes_refused = applied.is_none();
            let (was_all, was_multicast) = self.modes.replace(modes).unwrap_or_default();
            warn_if_unconfirmed(backend, "promiscuous", all && !was_all);
            warn_if_unconfirmed(backend, "all-multicast", multicast && !was_multicast);
        }
        Ok(())
    }
}

/// The e-switch ignores these modes from a virtual function that is not trusted.
fn warn_if_unconfirmed(backend: &Arc<dyn Backend>, mode: &str, turned_on: bool) {
    let virtual_function = !backend.caps().general.vport_group_manager;
    let status = RxModeStatus::new(turned_on, virtual_function);
    if status == RxModeStatus::Unconfirmed {
        log_warn!("{}: {mode} mode is {status}", backend.name());
    }
}
