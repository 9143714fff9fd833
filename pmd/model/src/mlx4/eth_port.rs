//! One Ethernet port of a ConnectX-3: its link state, MTU, VLAN filter and multicast filter.

use std::collections::BTreeSet;

use super::caps::PORTS;
use super::eq::{self, EqTable};
use super::layout::{eqe, port_general, port_info};
use super::opcodes::{
    CLOSE_PORT, DUMP_ETH_STATS, INIT_PORT, SET_MCAST_FLTR, SET_PORT, SET_VLAN_FLTR,
};
use super::statistics::Statistics;
use crate::device::Host;
use crate::ether::frame::{AddressType, ETH_P_8021Q, FCS_LEN, Headers};
use crate::icm::command::{Command, CommandResult, ensure, not_modelled, reject_reserved_bits};
use crate::iommu::dma::Dma;
use crate::layout::{array, be64};

/// The longest payload. Linux adds `OVERHEAD` to it for the header, two VLAN tags and the FCS.
const MAX_PAYLOAD: u32 = 9900;
const OVERHEAD: u32 = 26;
const DEFAULT_MTU: usize = 1522;
const FORTY_GIGABITS: u32 = 0x40;
const LOG_TABLE_ENTRIES: u32 = 7;
const LINK_DOWN: u32 = 1;
const LINK_UP: u32 = 4;

/// The selectors of SET_PORT, in its input modifier.
const GENERAL: u32 = 0;
const MAC_TABLE: u32 = 2;
const VLAN_TABLE: u32 = 3;
/// The selector of DUMP_ETH_STATS for the pause counters. Its lowest bit clears them.
const FLOW_CONTROL: u32 = 0x10;
/// In a MAC table entry this bit means valid. In SET_MCAST_FLTR it clears the filter.
const TOP_BIT: u64 = 1 << 63;
const MAC_BITS: u64 = (1 << 48) - 1;
const VLAN_FILTER_SIZE: usize = 512;

pub struct EthPort {
    /// Whether the port is between INIT_PORT and CLOSE_PORT.
    pub open: bool,
    pub link_up: bool,
    /// The length of the longest frame, including its FCS.
    mtu: usize,
    multicast: BTreeSet<[u8; 6]>,
    filters_multicast: bool,
    /// The VLAN filter: one bit for each VLAN id, stored as one big-endian number.
    vlans: Option<Vec<u8>>,
    pub statistics: Statistics,
}

impl Default for EthPort {
    fn default() -> EthPort {
        EthPort {
            open: false,
            link_up: false,
            mtu: DEFAULT_MTU,
            multicast: BTreeSet::new(),
            filters_multicast: false,
            vlans: None,
            statistics: Statistics::default(),
        }
    }
}

/// Converts a command's port number, which counts from 1, to an index.
pub fn port_index(number: u32) -> CommandResult<usize> {
    ensure!(
        (1..=PORTS as u32).contains(&number),
        BadParameter,
        "there is no port {number}"
    );
    Ok(number as usize - 1)
}

/// Builds the reply to QUERY_PORT.
pub fn query_port(mac: [u8; 6], link_up: bool, infiniband: bool) -> [u8; port_info::SIZE] {
    let mut info = [0; port_info::SIZE];
    for (field, value) in [
        (port_info::link_up, link_up.into()),
        (port_info::suggests_ethernet, (!infiniband).into()),
        (port_info::supports_ethernet, (!infiniband).into()),
        (port_info::supports_infiniband, infiniband.into()),
        (port_info::max_mtu, MAX_PAYLOAD),
        (port_info::speed, FORTY_GIGABITS),
        (port_info::log_macs, LOG_TABLE_ENTRIES),
        (port_info::log_vlans, LOG_TABLE_ENTRIES),
        (port_info::traffic_classes, 8),
    ] {
        field.set(&mut info, value);
    }
    port_info::mac.bytes_mut(&mut info)[2..].copy_from_slice(&mac);
    info
}

impl EthPort {
    /// Executes a command that concerns only this port.
    pub fn execute(&mut self, dma: Dma, command: &Command) -> CommandResult {
        match (command.opcode, command.in_mod >> 8) {
            // Linux sends both of these more than once, so repeating them is allowed.
            (INIT_PORT, 0) => self.open = true,
            (CLOSE_PORT, 0) => self.open = false,
            (SET_PORT, GENERAL) => self.configure(&command.input(dma, port_general::SIZE)?)?,
            // Only A0 steering and RDMA use these two tables, so the model checks and drops them.
            (SET_PORT, MAC_TABLE) => {
                let table = command.input(dma, 8 << LOG_TABLE_ENTRIES)?;
                let undeclared = |entry| be64(entry, 0) & !(TOP_BIT | MAC_BITS) != 0;
                ensure!(
                    !table.chunks(8).any(undeclared),
                    BadParameter,
                    "the MAC table has reserved bits"
                );
            }
            (SET_PORT, VLAN_TABLE) => drop(command.input(dma, 4 << LOG_TABLE_ENTRIES)?),
            (SET_VLAN_FLTR, 0) => self.vlans = Some(command.input(dma, VLAN_FILTER_SIZE)?),
            (SET_MCAST_FLTR, 0) if command.op_mod != 0 => {
                self.filters_multicast = command.op_mod == 2;
            }
            (SET_MCAST_FLTR, 0) => {
                if command.in_param & TOP_BIT != 0 {
                    self.multicast.clear();
                }
                let address = command.in_param.to_be_bytes();
                self.multicast.insert(array(&address, 2));
            }
            (DUMP_ETH_STATS, clear @ (0 | 1)) => {
                command.output(dma, &self.statistics.dump())?;
                if clear == 1 {
                    self.statistics.clear();
                }
            }
            (DUMP_ETH_STATS, selector) if selector & !1 == FLOW_CONTROL => {
                command.output(dma, &self.statistics.dump_flow_control())?;
                if selector & 1 == 1 {
                    self.statistics.clear_flow_control();
                }
            }
            (_, other) => return Err(not_modelled(format_args!("selector {other:#x}"))),
        }
        Ok(())
    }

    /// Applies the general port context. No wire carries pause frames, so the pause settings have
    /// no effect.
    fn configure(&mut self, input: &[u8]) -> CommandResult {
        reject_reserved_bits(&port_general::LAYOUT, input)?;
        if port_general::set_mtu.is_set(input) {
            let mtu = port_general::mtu.get(input);
            ensure!(
                (64..=MAX_PAYLOAD + OVERHEAD).contains(&mtu),
                BadParameter,
                "the port cannot have an MTU of {mtu}"
            );
            self.mtu = mtu as usize;
        }
        Ok(())
    }

    #[inline]
    pub fn fits(&self, frame: &[u8]) -> bool {
        frame.len() + FCS_LEN <= self.mtu
    }

    /// Whether a frame passes the VLAN and multicast filters. Linux leaves the VLAN filter on in
    /// promiscuous mode, so that mode must bypass it.
    #[inline]
    pub fn accepts(&self, frame: &[u8], headers: &Headers, promiscuous: impl Fn() -> bool) -> bool {
        if let (Some(vlans), Some((ETH_P_8021Q, tag))) = (&self.vlans, headers.vlan) {
            let id = usize::from(tag & 0xfff);
            if vlans[VLAN_FILTER_SIZE - 1 - id / 8] >> (id % 8) & 1 == 0 && !promiscuous() {
                return false;
            }
        }
        !self.filters_multicast
            || AddressType::of(frame) == AddressType::Unicast
            || self.multicast.contains(&frame[..6])
    }
}

/// Updates each port's link state and posts an event for each change. Returns whether any changed.
#[inline]
pub fn update_links(host: &mut Host, eqs: &mut EqTable, ports: &mut [EthPort]) -> bool {
    let mut changed = false;
    for (index, port) in ports.iter_mut().enumerate() {
        let up = port.open && !host.faults.is_unplugged(index);
        if std::mem::replace(&mut port.link_up, up) != up {
            let mut event = eq::event(eq::PORT_CHANGE);
            eqe::subtype.set(&mut event, if up { LINK_UP } else { LINK_DOWN });
            eqe::port.set(&mut event, index as u32 + 1);
            eqs.post_async(host, event);
            changed = true;
        }
    }
    changed
}
