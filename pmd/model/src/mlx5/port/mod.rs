//! The physical port: its link state, MTU and pause settings, and the registers for them.
//!
//! On a virtual function the port belongs to another driver, which keeps it up at the largest MTU.
//! No register write takes effect there.

pub mod counters;
pub mod link_modes;
pub mod module;
pub mod qos;
pub mod traffic_classes;

use std::ops::RangeInclusive;

use self::counters::PortCounters;
use self::link_modes::LinkModes;
use self::qos::Trust;
use self::traffic_classes::TrafficClasses;
use super::caps::Caps;
use super::command::{Command, CommandResult, ensure, not_modelled};
use super::eq::{EqTable, Event};
use super::layout::{
    general, modify_vport_state_in, paos, pddr, pfcc, pmtu, query_vport_state_out,
};
use crate::device::Host;
use crate::ether::frame::FCS_LEN;
use crate::options::Options;

/// An MTU counts the whole frame, with a VLAN tag and the FCS. That is the payload plus 22 bytes.
pub const DEFAULT_MTU: u32 = 1522;
const MAX_MTU: u32 = 10_000;
pub const MTUS: RangeInclusive<u32> = 64..=MAX_MTU;

const UP: u32 = 1;
const DOWN: u32 = 2;

/// The `op_mod` values that select a vport in QUERY_VPORT_STATE and MODIFY_VPORT_STATE.
const OWN_VPORT: u32 = 0;
const UPLINK: u32 = 2;
/// The administrative states of a vport. `VPORT_AUTO` follows the physical port.
const VPORT_DOWN: u32 = 0;
const VPORT_UP: u32 = 1;
const VPORT_AUTO: u32 = 2;

const TROUBLESHOOTING_PAGE: u32 = 1;
const CABLE_UNPLUGGED: u32 = 1024;

pub struct PhysicalPort {
    /// Whether frames pass: there is a carrier, and the uplink is not down.
    pub link_up: bool,
    /// The administrative state of the switch's vport that faces the wire.
    pub uplink: u32,
    pub carrier: bool,
    pub has_module: bool,
    pub link_modes: LinkModes,
    pub counters: PortCounters,
    pub trust: Trust,
    pub traffic_classes: TrafficClasses,
    admin_up: bool,
    mtu: u32,
    sends_pause: bool,
    obeys_pause: bool,
}

impl PhysicalPort {
    pub fn new(options: &Options) -> PhysicalPort {
        let mtu = if options.vf { MAX_MTU } else { DEFAULT_MTU };
        PhysicalPort {
            link_up: false,
            uplink: VPORT_AUTO,
            carrier: false,
            has_module: true,
            link_modes: LinkModes::default(),
            counters: PortCounters::default(),
            trust: if options.trust_dscp {
                Trust::Dscp
            } else {
                Trust::Pcp
            },
            traffic_classes: TrafficClasses::default(),
            admin_up: options.vf || options.port_starts_up,
            mtu,
            sends_pause: true,
            obeys_pause: true,
        }
    }

    #[inline]
    pub fn fits(&self, len: usize) -> bool {
        len + FCS_LEN <= self.mtu as usize
    }

    /// Updates the link from the cable, the module and the administrative status, and posts an
    /// event if it changed. Returns whether it did.
    #[inline]
    pub fn update_link(&mut self, host: &mut Host, caps: &Caps, eqs: &mut EqTable) -> bool {
        self.has_module = !host.faults.module_pulled;
        self.set_carrier(
            self.admin_up && self.has_module && !host.faults.cable_pulled,
            caps,
        );
        let up = self.carrier && self.uplink != VPORT_DOWN;
        let changed = std::mem::replace(&mut self.link_up, up) != up;
        if changed {
            eqs.post_async(host, Event::PortChange { up });
        }
        changed
    }

    #[inline]
    fn set_carrier(&mut self, carrier: bool, caps: &Caps) {
        match (std::mem::replace(&mut self.carrier, carrier), carrier) {
            (false, true) => self.link_modes.train(caps),
            (true, false) => self.counters.link_downs += 1,
            _ => {}
        }
    }

    pub fn query_vport_state(&self, cmd: &mut Command, caps: &Caps) -> CommandResult {
        let admin_state = match cmd.op_mod {
            OWN_VPORT => VPORT_UP,
            _ => check_uplink(cmd, caps).map(|()| self.uplink)?,
        };
        query_vport_state_out::admin_state.set(cmd.output, admin_state);
        query_vport_state_out::state.set(cmd.output, self.link_up.into());
        Ok(())
    }

    pub fn modify_vport_state(&mut self, cmd: &mut Command, caps: &Caps) -> CommandResult {
        check_uplink(cmd, caps)?;
        let state = modify_vport_state_in::admin_state.get(cmd.input);
        ensure!(
            state <= VPORT_AUTO,
            BadParameter,
            "there is no vport state {state}"
        );
        self.uplink = state;
        Ok(())
    }

    pub fn read_pddr(&self, reply: &mut [u8]) -> CommandResult {
        let (page, group) = (pddr::page_select.get(reply), pddr::group_opcode.get(reply));
        if (page, group) != (TROUBLESHOOTING_PAGE, 0) {
            return Err(not_modelled(format!("PDDR page {page}, group {group}")));
        }
        if self.admin_up && !self.carrier {
            pddr::status_opcode.set(reply, CABLE_UNPLUGGED);
        }
        Ok(())
    }

    pub fn access_pmtu(&mut self, written: Option<&[u8]>, reply: &mut [u8]) -> CommandResult {
        if let Some(mtu) = written.map(|register| pmtu::admin_mtu.get(register)) {
            ensure!(
                MTUS.contains(&mtu),
                BadParameter,
                "an MTU of {mtu} is outside {MTUS:?}"
            );
            self.mtu = mtu;
        }
        pmtu::max_mtu.set(reply, MAX_MTU);
        pmtu::admin_mtu.set(reply, self.mtu);
        pmtu::oper_mtu.set(reply, self.mtu);
        Ok(())
    }

    pub fn access_paos(
        &mut self,
        written: Option<&[u8]>,
        reply: &mut [u8],
        caps: &Caps,
    ) -> CommandResult {
        if let Some(register) = written.filter(|register| paos::ase.is_set(register)) {
            let status = paos::admin_status.get(register);
            ensure!(
                matches!(status, UP | DOWN),
                BadParameter,
                "admin_status {status} is neither up nor down"
            );
            self.admin_up = status == UP;
            self.set_carrier(self.carrier && status == UP, caps);
        }
        paos::admin_status.set(reply, if self.admin_up { UP } else { DOWN });
        paos::oper_status.set(reply, if self.carrier { UP } else { DOWN });
        Ok(())
    }

    pub fn access_pfcc(&mut self, written: Option<&[u8]>, reply: &mut [u8]) -> CommandResult {
        if let Some(register) = written {
            self.sends_pause = pfcc::pptx.is_set(register);
            self.obeys_pause = pfcc::pprx.is_set(register);
        }
        pfcc::pptx.set(reply, self.sends_pause.into());
        pfcc::pprx.set(reply, self.obeys_pause.into());
        Ok(())
    }
}

fn check_uplink(cmd: &Command, caps: &Caps) -> CommandResult {
    if cmd.op_mod != UPLINK {
        return Err(not_modelled(format!("op_mod {:#x}", cmd.op_mod)));
    }
    ensure!(
        caps.has(general::uplink_follow),
        BadParameter,
        "this function does not control the uplink"
    );
    Ok(())
}
