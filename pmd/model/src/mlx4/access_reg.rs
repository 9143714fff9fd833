//! ACCESS_REG, through which Linux reads a port's link modes from the register PTYS.

use super::eth_port::port_index;
use super::layout::access_reg;
use crate::icm::command::{Command, CommandResult, not_modelled};
use crate::iommu::dma::Dma;

const PTYS: u32 = 0x5004;
const QUERY: u32 = 1;
/// The one link mode that the ports have.
const MODE_40GBASE_CR4: u32 = 1 << 6;

/// Executes ACCESS_REG. `link_up` says whether the port with an index has a link.
pub fn access_register(
    dma: Dma,
    command: &Command,
    link_up: impl Fn(usize) -> bool,
) -> CommandResult {
    let mut message = command.input(dma, access_reg::SIZE)?;
    let (id, method) = (
        access_reg::reg_id.get(&message),
        access_reg::method.get(&message),
    );
    if (id, method) != (PTYS, QUERY) {
        return Err(not_modelled(format_args!(
            "method {method} of register {id:#x}"
        )));
    }
    let port = port_index(access_reg::local_port.get(&message))?;
    let active = if link_up(port) { MODE_40GBASE_CR4 } else { 0 };
    access_reg::eth_proto_cap.set(&mut message, MODE_40GBASE_CR4);
    access_reg::eth_proto_admin.set(&mut message, MODE_40GBASE_CR4);
    access_reg::eth_proto_oper.set(&mut message, active);
    command.output(dma, &message)
}
