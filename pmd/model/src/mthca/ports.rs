//! The two InfiniBand ports, which have no cable, and the management agent that describes them.

use super::caps::{MTU, Mode, PORTS, REVISION, VIRTUAL_LANES, WIDTHS};
use super::layout::{init_ib, mad, node_info, port_info, set_ib};
use crate::icm::command::{Command, CommandResult, ensure, not_modelled};
use crate::iommu::dma::Dma;

const GET: u32 = 1;
const ATTRIBUTE: usize = 0x40;
/// The management classes of a MAD.
const SUBNET: u32 = 0x01;
const PERFORMANCE: u32 = 0x04;
/// The attribute ids of a MAD.
const CLASS_PORT_INFO: u32 = 0x01;
const NODE_DESCRIPTION: u32 = 0x10;
const NODE_INFO: u32 = 0x11;
const GUID_INFO: u32 = 0x14;
const PORT_INFO: u32 = 0x15;
const PKEY_TABLE: u32 = 0x16;

const CHANNEL_ADAPTER: u32 = 1;
const LINK_LOCAL: u64 = 0xfe80 << 48;
const DOWN: u32 = 1;
const POLLING: u32 = 2;
const DISABLED: u32 = 3;
const FOUR_WIDE: u32 = 2;

#[derive(Default)]
struct IbPort {
    open: bool,
    capabilities: u32,
}

/// The ports of a card. Commands number them from 1.
#[derive(Default)]
pub struct Ports([IbPort; PORTS as usize]);

impl Ports {
    fn require(&mut self, number: u32) -> CommandResult<&mut IbPort> {
        ensure!(
            (1..=PORTS).contains(&number),
            BadParameter,
            "there is no port {number}"
        );
        Ok(&mut self.0[number as usize - 1])
    }

    /// Executes INIT_IB.
    pub fn open(&mut self, dma: Dma, command: &Command) -> CommandResult {
        let input = command.input(dma, init_ib::SIZE)?;
        for (name, field, limit) in [
            ("MTU", init_ib::mtu, MTU),
            ("width", init_ib::width, WIDTHS),
            ("lane count", init_ib::virtual_lanes, VIRTUAL_LANES),
        ] {
            let value = field.get(&input);
            ensure!(
                (1..=limit).contains(&value),
                BadParameter,
                "the port has no {name} {value}"
            );
        }
        self.require(command.in_mod)?.open = true;
        Ok(())
    }

    /// Executes CLOSE_IB. Linux closes each port twice, so closing a closed port is allowed.
    pub fn close(&mut self, command: &Command) -> CommandResult {
        self.require(command.in_mod)?.open = false;
        Ok(())
    }

    /// Executes SET_IB.
    pub fn set(&mut self, dma: Dma, command: &Command) -> CommandResult {
        let input = command.input(dma, set_ib::SIZE)?;
        self.require(command.in_mod)?.capabilities = set_ib::capabilities.get(&input);
        Ok(())
    }

    /// Executes MAD_IFC. A port's GUID is the node's GUID plus the port number.
    pub fn answer_mad(
        &mut self,
        dma: Dma,
        command: &Command,
        guid: u64,
        mode: Mode,
    ) -> CommandResult {
        let mut packet = command.input(dma, mad::SIZE)?;
        let [class, method, attribute, modifier] =
            [mad::class, mad::method, mad::attribute, mad::modifier]
                .map(|field| field.get(&packet));
        let number = command.in_mod & 0xff;
        self.require(number)?;
        let port_guid = guid + u64::from(number);
        let data = &mut packet[ATTRIBUTE..][..node_info::SIZE];
        data.fill(0);
        match (method, class, attribute) {
            // Both versions are 1, and there are no optional counters.
            (GET, PERFORMANCE, CLASS_PORT_INFO) => data[..2].fill(1),
            (GET, SUBNET, NODE_DESCRIPTION) => {
                let name = b"InfiniHost model";
                data[..name.len()].copy_from_slice(name);
            }
            (GET, SUBNET, NODE_INFO) => {
                node_info::base_version.set(data, 1);
                node_info::class_version.set(data, 1);
                node_info::kind.set(data, CHANNEL_ADAPTER);
                node_info::ports.set(data, PORTS);
                node_info::system_guid.set64(data, guid);
                node_info::node_guid.set64(data, guid);
                node_info::port_guid.set64(data, port_guid);
                node_info::device.set(data, mode.device().into());
                node_info::revision.set(data, REVISION);
            }
            // The GUID and P_Key tables each have one block, in which only the first entry is set.
            (GET, SUBNET, GUID_INFO) if modifier == 0 => {
                data[..8].copy_from_slice(&port_guid.to_be_bytes());
            }
            (GET, SUBNET, PKEY_TABLE) if modifier == 0 => data[..2].fill(0xff),
            (GET, SUBNET, PORT_INFO) => {
                let port = self.require(if modifier == 0 { number } else { modifier })?;
                port_info::prefix.set64(data, LINK_LOCAL);
                port_info::capabilities.set(data, port.capabilities);
                port_info::width.set(data, FOUR_WIDE);
                port_info::speed.set(data, 1);
                port_info::state.set(data, DOWN);
                port_info::physical_state.set(data, if port.open { POLLING } else { DISABLED });
                port_info::active_mtu.set(data, MTU);
                port_info::max_mtu.set(data, MTU);
                port_info::virtual_lanes.set(data, VIRTUAL_LANES);
            }
            _ => {
                return Err(not_modelled(format_args!(
                    "method {method:#x} of class {class:#x} for attribute {attribute:#x}"
                )));
            }
        }
        mad::response.set(&mut packet, 1);
        command.output(dma, &packet)
    }
}
