//! The function's vport: which frames the card's switch passes to it.

use std::sync::Arc;

use super::backend::{Backend, Command};
use super::backend::{Dependencies, Object};
use super::layout::opcode;
use super::layout::port::*;
use crate::error::Result;
use crate::ether::MacAddress;
use crate::layout::{Layout, Value};

pub(super) fn context(backend: &Arc<dyn Backend>) -> Result<VportContext> {
    let query = Command::bare(opcode::QUERY_NIC_VPORT_CONTEXT);
    Ok(backend.query::<QueryVportOut>(&query)?.context)
}

pub(super) fn is_up(backend: &Arc<dyn Backend>) -> Result<bool> {
    let query = Command::bare(opcode::QUERY_VPORT_STATE);
    Ok(backend.query::<QueryVportStateOut>(&query)?.state == VPORT_UP)
}

fn modify(change: impl FnOnce(&mut ModifyVportIn)) -> Command {
    let mut input = ModifyVportIn::ZERO;
    change(&mut input);
    Command::new(opcode::MODIFY_NIC_VPORT_CONTEXT, &input)
}

pub(super) fn set_max_frame(backend: &Arc<dyn Backend>, bytes: u16) -> Result<()> {
    backend.run(&modify(|input| {
        input.set_mtu = true;
        input.context.mtu = bytes;
    }))
}

/// Linux leaves the uplink down when it lets go of a card that has the capability.
pub(super) fn set_uplink(backend: &Arc<dyn Backend>, up: bool) -> Result<()> {
    let general = &backend.caps().general;
    if !(general.uplink_follow && general.eswitch_manager) {
        return Ok(());
    }
    let admin_state = if up { ADMIN_AUTO } else { ADMIN_DOWN };
    let input = ModifyVportStateIn { admin_state };
    backend.run(&Command::new(opcode::MODIFY_VPORT_STATE, &input).modifier(UPLINK))
}

/// Whether the switch hands the function its own frames, on cards that let it choose.
pub(super) fn set_local_loopback(backend: &Arc<dyn Backend>, on: bool) -> Result<()> {
    let general = &backend.caps().general;
    if !(general.disable_local_lb_uc || general.disable_local_lb_mc) {
        return Ok(());
    }
    backend.run(&modify(|input| {
        input.set_uc_lb = general.disable_local_lb_uc;
        input.set_mc_lb = general.disable_local_lb_mc;
        input.context.disable_uc_local_lb = !on;
        input.context.disable_mc_local_lb = !on;
    }))
}

/// The switch ignores this from a virtual function that is not trusted.
pub(super) fn set_promiscuous(
    backend: &Arc<dyn Backend>,
    all: bool,
    multicast: bool,
) -> Result<()> {
    backend.run(&modify(|input| {
        input.set_promisc = true;
        input.context.promisc_all = all;
        input.context.promisc_mc = multicast;
    }))
}

pub(super) fn set_addresses(
    backend: &Arc<dyn Backend>,
    list: u8,
    addresses: &[MacAddress],
) -> Result<()> {
    let command = modify(|input| {
        input.set_list = true;
        input.context.allowed_list_type = list;
        input.context.allowed_list_size = addresses.len() as u16;
    });
    backend.run(&addresses.iter().fold(command, |command, address| {
        command.append(&Address { mac: address.0 }.to_bytes())
    }))
}

/// Claims a unicast address in the table that the physical functions of a port share, on the
/// functions that have to.
pub(super) fn claim_address(
    backend: &Arc<dyn Backend>,
    table_index: u32,
    address: MacAddress,
) -> Result<Option<Object>> {
    if !backend.caps().general.has_l2_table() {
        return Ok(None);
    }
    let entry = |opcode, mac| {
        let input = L2EntryIn {
            table_index,
            mac_address: Address { mac },
        };
        Command::new(opcode, &input)
    };
    let create = entry(opcode::SET_L2_TABLE_ENTRY, address.0);
    let destroy = |_| entry(opcode::DELETE_L2_TABLE_ENTRY, [0; 6]);
    Object::create_with(backend, &create, Dependencies::default(), destroy).map(Some)
}
