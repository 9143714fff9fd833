//! Command dispatch: takes a command from the HCR and passes it to the object that it concerns.

use super::access_reg::access_register;
use super::caps::{self, Mailbox};
use super::eq;
use super::eth_port::{port_index, query_port};
use super::hca::Hca;
use super::layout::eqe;
use super::opcodes::{
    ACCESS_REG, CLOSE_HCA, CONF_SPECIAL_QP, CONFIG_DEV, HW_HEALTH_CHECK, HW2SW_CQ, HW2SW_EQ,
    HW2SW_MPT, INIT_HCA, INIT2RTR_QP, MAD_DEMUX, MAD_IFC, MAP_EQ, MGID_HASH, MOD_STAT_CFG,
    MODIFY_CQ, NOP, QP_FLOW_STEERING_ATTACH, QP_FLOW_STEERING_DETACH, QUERY_ADAPTER, QUERY_DEV_CAP,
    QUERY_FUNC, QUERY_FW, QUERY_HCA, QUERY_IF_STAT, QUERY_PORT, QUERY_QP, READ_MCG, RST2INIT_QP,
    RTR2RTS_QP, SQERR2RTS_QP, SW2HW_CQ, SW2HW_EQ, SW2HW_MPT, SYNC_TPT, TO_ERR_QP, TO_RST_QP,
    UPDATE_QP, WRITE_MCG, command_name, modifiers,
};
use super::state::Mlx4;
use super::tables::{self, Tables};
use crate::device::Host;
use crate::icm::command::{Command, CommandResult, Status, ensure, not_modelled, violation};
use crate::icm::like::answer;
use crate::icm::mpt_table::{Paging, mpt};
use crate::icm::space::{self, Icm};
use crate::layout::{Field, be16};

/// Linux lays out ICM for 128 EQs, at the very end, but maps the contexts of 1,024. So a real card
/// must round up the size that SET_ICM_SIZE gives. By how much is an assumption.
const ICM_GRANULE: u64 = 256 << 10;
const MAD_SIZE: usize = 256;
/// The start of a subnet management Get: its two versions, its class and its method.
const MAD_GET: [u8; 4] = [1; 4];
const MAD_RESPONSE: u8 = 0x80;
const PORT_INFO: u16 = 0x15;
const QUERY_RESTRICTIONS: u8 = 2;
const RESET_COUNTER: u32 = 1 << 31;
/// The field of an MPT entry that holds log2 of its page size.
const ENTITY_SIZE: Field = Field::new(0x38, &[31, 0]);

/// Executes the command in the HCR, if there is one. Returns whether there was.
pub fn serve_command(dev: &mut Mlx4, host: &mut Host) -> bool {
    let Some(posted_command) = dev.registers.take(host) else {
        return false;
    };
    let opcode = posted_command.command.opcode;
    let name = command_name(opcode).map_or_else(|| format!("command {opcode:#x}"), str::to_owned);
    let runs = posted_command.injected.is_none();
    let result = runs.then(|| execute(dev, host, posted_command.command));
    if let Some(done) = dev.registers.finish(host, &posted_command, &name, result) {
        let mut event = eq::event(eq::COMMAND);
        eqe::token.set(&mut event, done.token.into());
        eqe::status.set(&mut event, done.status.into());
        eqe::output.set64(&mut event, done.out_param);
        let hca = dev.hca.as_mut();
        if !hca.is_some_and(|hca| hca.eqs.post_async(host, event)) {
            let text = format_args!("{name} asked for an event, and no EQ is mapped for it");
            host.report.violation(text);
        }
    }
    true
}

/// Executes a command that needs no open HCA, and passes any other on.
fn execute(dev: &mut Mlx4, host: &mut Host, mut command: Command) -> CommandResult<u64> {
    let (dma, Command { opcode, op_mod, .. }) = (host.dma, command);
    if command_name(opcode).is_none() {
        return Err(not_modelled("the whole command"));
    }
    if !modifiers(opcode).contains(&op_mod) {
        return Err(not_modelled(format_args!("modifier {op_mod}")));
    }
    if opcode == space::SET_ICM_SIZE {
        let rounded = command.in_param.checked_next_multiple_of(ICM_GRANULE);
        command.in_param = rounded.unwrap_or(u64::MAX);
    }
    // The author of the recorded capabilities saw RUN_FW hang after one read of the semaphore.
    ensure!(
        opcode != space::RUN_FW || !dev.locks.has_semaphore(),
        BadSystemState,
        "the semaphore was taken after the reset"
    );
    let (command, hca) = (&command, dev.hca.as_deref());
    let icm_user = |range: &_| hca?.icm_user(range);
    if let Some(result) = dev.icm.execute(dma, command, hca.is_some(), icm_user) {
        return result;
    }
    ensure!(
        dev.icm.is_running() || opcode == QUERY_FW,
        BadSystemState,
        "RUN_FW must come first"
    );
    let reply = |reply: Mailbox| answer(dev.like.as_deref(), command, dma, &reply.0);
    let link_up = |port: usize| hca.is_some_and(|hca| hca.ports[port].link_up);
    match opcode {
        QUERY_FW => reply(caps::query_fw()),
        QUERY_DEV_CAP => reply(caps::query_dev_cap()),
        QUERY_ADAPTER => reply(caps::query_adapter()),
        CONFIG_DEV => reply(caps::config_dev()),
        QUERY_FUNC if command.in_mod != 0 => Err(not_modelled("virtual functions")),
        QUERY_FUNC => reply(caps::query_func()),
        // Linux also asks before INIT_HCA, to learn whether the card checks service VLAN tags.
        QUERY_HCA => reply(caps::query_hca(
            hca.map_or(&[0; tables::SIZE], |hca| &hca.tables.parameters),
        )),
        QUERY_PORT => {
            let port = port_index(command.in_mod)?;
            let info = query_port(dev.macs[port], link_up(port), dev.infiniband);
            reply(Mailbox(info.into()))
        }
        ACCESS_REG => access_register(dma, command, link_up),
        MOD_STAT_CFG if op_mod == 0 => check_page_size(&command.input(dma, 0x100)?),
        MOD_STAT_CFG => reply(guid(dev.macs[port_index(command.in_mod >> 8)?])),
        // The model caches no translations, and it is healthy whenever it answers at all.
        NOP | SYNC_TPT | HW_HEALTH_CHECK => Ok(()),
        INIT_HCA => {
            ensure!(hca.is_none(), BadSystemState, "the HCA is already open");
            let tables = Tables::new(&command.input(dma, tables::SIZE)?, &dev.icm)?;
            dev.hca = Some(Box::new(Hca::new(tables)));
            Ok(())
        }
        _ => {
            let closed = || violation(Status::BadSystemState, "INIT_HCA must come first");
            let hca = dev.hca.as_mut().ok_or_else(closed)?;
            if opcode != CLOSE_HCA {
                return execute_on_hca(hca, host, &dev.icm, command);
            }
            dev.leaked_at_close.extend(hca.leftovers());
            dev.hca = None;
            Ok(())
        }
    }
    .map(|()| 0)
}

/// Executes a command that is valid only between INIT_HCA and CLOSE_HCA.
fn execute_on_hca(
    hca: &mut Hca,
    host: &mut Host,
    icm: &Icm,
    command: &Command,
) -> CommandResult<u64> {
    let dma = host.dma;
    match command.opcode {
        SW2HW_MPT => hca.keys.enable(hca.tables.mtt(icm, dma), command, |entry| {
            Ok(Paging {
                log_page: ENTITY_SIZE.get(entry),
                table_offset: mpt::mtt_address.get64(entry),
            })
        }),
        HW2SW_MPT => hca.keys.disable(dma, command),
        MAP_EQ => hca.eqs.map(command),
        SW2HW_EQ => hca.eqs.create(dma, icm, command, &hca.tables),
        HW2SW_EQ => {
            let used_by_cq = hca.cqs.values().any(|cq| cq.eqn == command.in_mod);
            hca.eqs
                .destroy(host, icm, command.in_mod, used_by_cq, &hca.tables)
        }
        SW2HW_CQ => hca.cqs.create(dma, icm, command, &hca.tables, &hca.eqs),
        MODIFY_CQ => hca.cqs.modify(dma, command),
        HW2SW_CQ => {
            let used_by_qp = hca.qps.values().any(|qp| qp.cqs.contains(&command.in_mod));
            hca.cqs
                .destroy(host, icm, command.in_mod, used_by_qp, &hca.tables)
        }
        CONF_SPECIAL_QP => hca.tables.place_special_qps(command.in_mod),
        RST2INIT_QP => hca
            .qps
            .create(dma, icm, command, &hca.tables, &hca.cqs, &mut hca.sqs),
        INIT2RTR_QP | RTR2RTS_QP | SQERR2RTS_QP => hca.qps.advance(dma, command),
        TO_ERR_QP => hca
            .qps
            .move_to_error(host, icm, command.in_mod, &hca.tables, &mut hca.sqs),
        TO_RST_QP => hca
            .qps
            .reset(host, icm, command.in_mod, &hca.tables, &mut hca.sqs),
        QUERY_QP => hca.qps.query(dma, command),
        UPDATE_QP => hca.qps.update(dma, command),
        MGID_HASH => return hca.steering.groups()?.hash(dma, command),
        READ_MCG => hca.steering.groups()?.read(dma, icm, command),
        WRITE_MCG => hca.steering.groups()?.write(dma, icm, command),
        QP_FLOW_STEERING_ATTACH => {
            let require = |qpn| hca.tables.require(icm, tables::Object::Qp(qpn));
            return hca.steering.rules()?.attach(dma, command, require);
        }
        QP_FLOW_STEERING_DETACH => hca.steering.rules()?.detach(command.in_param),
        MAD_IFC => {
            port_index(command.in_mod)?;
            let mut packet = command.input(dma, MAD_SIZE)?;
            if packet[..4] != MAD_GET || be16(&packet, 16) != PORT_INFO {
                return Err(not_modelled("any packet but a query of PortInfo"));
            }
            // An Ethernet port has none of InfiniBand's capabilities.
            packet[3] |= MAD_RESPONSE;
            packet[24..].fill(0);
            command.output(dma, &packet)
        }
        // No management packet arrives on an Ethernet port, so firmware keeps none for itself.
        MAD_DEMUX if command.op_mod == QUERY_RESTRICTIONS => command.output(dma, &[0; MAD_SIZE]),
        MAD_DEMUX => command.input(dma, MAD_SIZE).map(drop),
        QUERY_IF_STAT => {
            let index = (command.in_mod & !RESET_COUNTER) as usize;
            ensure!(
                index < caps::COUNTERS,
                BadIndex,
                "there is no counter {index}"
            );
            command.output(dma, &hca.traffic[index].dump())?;
            if command.in_mod & RESET_COUNTER != 0 {
                hca.traffic[index] = Default::default();
            }
            Ok(())
        }
        _ => hca.ports[port_index(command.in_mod & 0xff)?].execute(dma, command),
    }
    .map(|()| 0)
}

fn check_page_size(input: &[u8]) -> CommandResult {
    match input[3] == 0 && input.iter().skip(4).chain(&input[..2]).all(|&b| b == 0) {
        true => Ok(()),
        false => Err(not_modelled("any setting but pages of 4 KiB")),
    }
}

fn guid([a, b, c, d, e, f]: [u8; 6]) -> Mailbox {
    Mailbox::new()
        .put(0x14, 4, u32::from_be_bytes([a, b, c, 0xff]))
        .put(0x1c, 4, u32::from_be_bytes([0xfe, d, e, f]))
}
