//! The table of extra UDP ports that the card's parser treats as VXLAN.

use std::ops::Deref;

use super::caps::Caps;
use super::command::{Command, CommandResult, Status, ensure, expected_error};
use super::layout::{ethernet, vxlan_udp_dport_in};
use crate::options::Options;

/// The size of the table on a card whose capabilities do not give one.
const VXLAN_PORTS: u32 = 4;

/// The card always parses this port as VXLAN.
const STANDARD_PORT: u16 = 4789;

/// The UDP ports that the driver has added.
///
/// Linux adds the standard port once at probe and deletes it once at removal. In between it runs
/// TEARDOWN_HCA and INIT_HCA on every devlink reload, suspend and shutdown, and counts on the card
/// to have that port by default. So the standard port is no object that a driver has to release.
#[derive(Default)]
pub struct VxlanPorts(Vec<u16>);

impl Deref for VxlanPorts {
    type Target = [u16];

    #[inline]
    fn deref(&self) -> &[u16] {
        &self.0
    }
}

impl VxlanPorts {
    /// Executes ADD_VXLAN_UDP_DPORT.
    pub fn add(&mut self, cmd: &mut Command, caps: &Caps, options: &Options) -> CommandResult {
        let offered = caps.ethernet(ethernet::tunnel_stateless_vxlan) != 0;
        ensure!(
            offered && !options.vf,
            BadOpcode,
            "this function does not manage VXLAN ports"
        );
        let limit = match caps.ethernet(ethernet::max_vxlan_udp_ports) {
            0 => VXLAN_PORTS,
            limit => limit,
        };
        let port = vxlan_udp_dport_in::vxlan_udp_port.get(cmd.input) as u16;
        let ports = &mut self.0;
        ensure!(
            !ports.contains(&port),
            BadParameter,
            "port {port} was added before"
        );
        if ports.len() >= limit as usize {
            return Err(expected_error(Status::LimitExceeded));
        }
        ports.push(port);
        Ok(())
    }

    /// Executes DELETE_VXLAN_UDP_DPORT.
    pub fn delete(&mut self, cmd: &mut Command) -> CommandResult {
        let port = vxlan_udp_dport_in::vxlan_udp_port.get(cmd.input) as u16;
        let ports = &mut self.0;
        ensure!(
            ports.contains(&port) || port == STANDARD_PORT,
            BadParameter,
            "port {port} was not added"
        );
        ports.retain(|&known| known != port);
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        let added = self.0.iter().filter(|&&port| port != STANDARD_PORT);
        added.map(|port| format!("VXLAN port {port}"))
    }
}
