//! Encodes the commands that only the owner of a function may send.
//!
//! The kernel passes none of them on from a process: they carry IOVAs, or change the port and the
//! vport that the host's network interface uses.

use crate::bus::Iova;
use crate::error::{During, Result};
use crate::layout::{Layout, Value};
use crate::mem::check_memory_limit;
use crate::mlx5::backend::{Command, VportChange};
use crate::mlx5::layout::caps::GeneralCaps;
use crate::mlx5::layout::mkey::{CreateMkeyIn, MkeyContext};
use crate::mlx5::layout::opcode;
use crate::mlx5::layout::port::*;
use crate::reg::{self, Chunk, FillStats, MttWriter, PageList};

/// Appends a physical address list (`pas`) to a command.
pub(super) fn with_pas(mut command: Command, pages: impl IntoIterator<Item = Iova>) -> Command {
    let addresses = pages.into_iter().flat_map(|page| page.0.to_be_bytes());
    command.bytes.extend(addresses);
    command
}

/// ACCESS_REG, whose `op_mod` says whether it reads or writes. The reply is as long as the command.
pub(super) fn access_reg(op_mod: u16, register_id: u16, register: &[u8]) -> Command {
    Command::new(opcode::ACCESS_REG, &AccessRegisterIn { register_id })
        .modifier(op_mod)
        .append(register)
}

/// CREATE_MKEY with every page address of a region.
pub(super) fn create_mkey(context: MkeyContext, pages: &PageList) -> Result<(Command, FillStats)> {
    let count = pages.count();
    // This covers the list in the command, and its copy in the mailboxes.
    check_memory_limit(count * 32).during(format_args!("list {count} pages"))?;
    let octwords = count.div_ceil(2) as u32;
    let mut input = CreateMkeyIn::ZERO;
    input.context = context;
    input.context.translations_octword_size = octwords;
    input.translations_octword_actual_size = octwords;
    let mut command = Command::new(opcode::CREATE_MKEY, &input);
    let fill_stats = reg::write_mtts(pages, &mut command)?;
    Ok((command, fill_stats))
}

/// CREATE_MKEY takes the whole list as one chunk.
impl MttWriter for Command {
    fn max_chunk_len(&self, _: usize) -> usize {
        usize::MAX
    }

    fn write(&mut self, chunk: Chunk) -> Result<()> {
        let (pages, bytes) = (chunk.len, 8 * chunk.len.next_multiple_of(2));
        (self.bytes.try_reserve_exact(bytes).map_err(Into::into))
            .during(format_args!("allocate the list of a key's {pages} pages"))?;
        chunk.append_to(&mut self.bytes, 0);
        Ok(())
    }
}

/// The command that makes `change`, or `None` if the card has no such setting.
pub(super) fn modify_vport(caps: &GeneralCaps, change: VportChange) -> Option<Command> {
    let mut input = ModifyVportIn::ZERO;
    let mut address_list = Vec::new();
    match change {
        VportChange::Uplink { up } => return modify_uplink(caps, up),
        VportChange::Mtu(bytes) => (input.set_mtu, input.context.mtu) = (true, bytes),
        VportChange::LocalLoopback(enabled) => {
            if !(caps.disable_local_lb_uc || caps.disable_local_lb_mc) {
                return None;
            }
            input.set_uc_lb = caps.disable_local_lb_uc;
            input.set_mc_lb = caps.disable_local_lb_mc;
            input.context.disable_uc_local_lb = !enabled;
            input.context.disable_mc_local_lb = !enabled;
        }
        VportChange::Promiscuous { all, multicast } => {
            input.set_promisc = true;
            input.context.promisc_all = all;
            input.context.promisc_mc = multicast;
        }
        VportChange::Addresses { list, addresses } => {
            input.set_list = true;
            input.context.allowed_list_type = list;
            input.context.allowed_list_size = addresses.len() as u16;
            let entries = addresses.iter().map(|address| Address { mac: address.0 });
            address_list.extend(entries.flat_map(|entry| entry.to_bytes()));
        }
    }
    Some(Command::new(opcode::MODIFY_NIC_VPORT_CONTEXT, &input).append(&address_list))
}

fn modify_uplink(caps: &GeneralCaps, up: bool) -> Option<Command> {
    let admin_state = if up { ADMIN_AUTO } else { ADMIN_DOWN };
    let input = ModifyVportStateIn { admin_state };
    (caps.uplink_follow && caps.eswitch_manager)
        .then(|| Command::new(opcode::MODIFY_VPORT_STATE, &input).modifier(UPLINK))
}
