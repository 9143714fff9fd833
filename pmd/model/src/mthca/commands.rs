//! Command dispatch: takes a command from the HCR and passes it to the object that it concerns.

use super::caps;
use super::hca::Hca;
use super::layout::init_hca;
use super::memory::Memory;
use super::opcodes::{
    CLOSE_HCA, CLOSE_IB, CONF_SPECIAL_QP, DISABLE_LAM, ENABLE_LAM, HW2SW_CQ, HW2SW_EQ, HW2SW_MPT,
    INIT_HCA, INIT_IB, INIT2INIT_QP, INIT2RTR_QP, MAD_IFC, MAP_EQ, NOP, QUERY_ADAPTER, QUERY_DDR,
    QUERY_DEV_LIM, QUERY_FW, RST2INIT_QP, RTR2RTS_QP, RTS2RTS_QP, SET_IB, SW2HW_CQ, SW2HW_EQ,
    SW2HW_MPT, SYNC_TPT, SYS_DIS, SYS_EN, TO_ERROR_QP, TO_RESET_QP, WRITE_MTT, command_name,
};
use super::state::Mthca;
use crate::device::Host;
use crate::icm::command::{
    Command, CommandError, CommandResult, Status, ensure, not_modelled, violation,
};
use crate::icm::like::answer;
use crate::icm::space::RUN_FW;

/// Executes the command in the HCR, if there is one. Returns whether there was.
pub fn serve_command(dev: &mut Mthca, host: &mut Host) -> bool {
    let Some(posted_command) = dev.registers.take(host) else {
        return false;
    };
    let command = &posted_command.command;
    let name = command_name(command.opcode)
        .map_or_else(|| format!("command {:#x}", command.opcode), str::to_owned);
    let result = posted_command
        .injected
        .is_none()
        .then(|| execute(dev, host, command));
    if let Some(completion) = dev.registers.finish(host, &posted_command, &name, result) {
        let posted = match &mut dev.hca {
            Some(hca) => hca.eqs.post_command_completion(
                hca.tables.mtt(&dev.memory, host.dma),
                completion,
                &hca.keys,
            ),
            None => Err("a command asked for an event, but the HCA is closed".into()),
        };
        if let Err(text) = posted {
            host.report.violation(format_args!("{name}: {text}"));
        }
    }
    true
}

fn execute(dev: &mut Mthca, host: &mut Host, command: &Command) -> CommandResult<u64> {
    if command_name(command.opcode).is_none() {
        return Err(not_modelled("unknown opcode"));
    }
    let hca = dev.hca.as_ref();
    if let Memory::Icm(icm) = &mut dev.memory
        && let Some(result) = icm.execute(host.dma, command, hca.is_some(), |range| {
            hca?.icm_user(range)
        })
    {
        return result;
    }
    execute_general(dev, host, command).map(|()| 0)
}

/// Executes a command that needs no open HCA, and passes any other on.
fn execute_general(dev: &mut Mthca, host: &mut Host, command: &Command) -> CommandResult {
    let (dma, mode) = (host.dma, dev.mode);
    match (command.opcode, &mut dev.memory) {
        (QUERY_FW, _) => return answer(dev.like.as_deref(), command, dma, &caps::fw_reply(mode)),
        (SYS_EN, Memory::Ddr { enabled, .. }) => {
            ensure!(!*enabled, BadSystemState, "the system is already enabled");
            *enabled = true;
            return Ok(());
        }
        (SYS_DIS, Memory::Ddr { enabled, .. }) => {
            ensure!(
                dev.hca.is_none(),
                BadSystemState,
                "CLOSE_HCA must come first"
            );
            ensure!(*enabled, BadSystemState, "the system is not enabled");
            *enabled = false;
            return Ok(());
        }
        (ENABLE_LAM | DISABLE_LAM, Memory::Icm(_)) => {
            return Err(CommandError::Refused(Status::NoAttachedMemory));
        }
        (SYS_EN | SYS_DIS | QUERY_DDR, Memory::Icm(_)) | (RUN_FW.., Memory::Ddr { .. }) => {
            let text = format!("{mode:?} has no such command");
            return Err(violation(Status::BadOpcode, text));
        }
        _ => dev.memory.require_firmware()?,
    }
    match command.opcode {
        NOP => Ok(()),
        QUERY_DDR => command.output(dma, &caps::ddr_reply(dev.hidden_ddr)),
        QUERY_DEV_LIM => answer(
            dev.like.as_deref(),
            command,
            dma,
            &caps::dev_lim_reply(mode),
        ),
        QUERY_ADAPTER => command.output(dma, &caps::adapter_reply(mode)),
        INIT_HCA => {
            ensure!(dev.hca.is_none(), BadSystemState, "the HCA is already open");
            let input = command.input(dma, init_hca::SIZE)?;
            dev.hca = Some(Hca::open(mode, &dev.memory, &input)?);
            Ok(())
        }
        _ => execute_on_hca(dev, host, command),
    }
}

/// Executes a command that is valid only between INIT_HCA and CLOSE_HCA.
fn execute_on_hca(dev: &mut Mthca, host: &mut Host, command: &Command) -> CommandResult {
    let Some(hca) = &mut dev.hca else {
        return Err(violation(
            Status::BadSystemState,
            "INIT_HCA must come first",
        ));
    };
    let (dma, memory) = (host.dma, &dev.memory);
    let mtt = hca.tables.mtt(memory, dma);
    match command.opcode {
        CLOSE_HCA => {
            dev.leaked_at_close.extend(hca.leftovers());
            dev.hca = None;
            Ok(())
        }
        SW2HW_MPT => hca.enable_key(mtt, command, &mut host.report.counters),
        HW2SW_MPT => hca.disable_key(mtt, command),
        WRITE_MTT => hca.write_mtt(mtt, command, &mut host.report.counters),
        // The model caches no translation, so there is none to drop.
        SYNC_TPT => Ok(()),
        SW2HW_EQ => hca
            .eqs
            .create(memory, mtt, command, hca.mode, &hca.tables, &hca.keys),
        HW2SW_EQ => hca
            .eqs
            .destroy(mtt, command, hca.cqs.uses_eq(command.in_mod)),
        MAP_EQ => hca.eqs.map(command),
        SW2HW_CQ => hca
            .cqs
            .create(memory, mtt, command, &hca.tables, &hca.keys, &mut hca.eqs),
        HW2SW_CQ => hca
            .cqs
            .destroy(mtt, command, |cq| hca.qps.uses_cq(cq), &hca.tables),
        RST2INIT_QP | INIT2INIT_QP | INIT2RTR_QP | RTR2RTS_QP | RTS2RTS_QP | TO_ERROR_QP => hca
            .qps
            .modify(memory, mtt, command, &hca.tables, &hca.keys, &hca.cqs),
        TO_RESET_QP => hca.qps.reset(mtt, command, &hca.tables),
        CONF_SPECIAL_QP => hca.special_qps.configure(command, &hca.tables),
        INIT_IB => hca.ports.open(dma, command),
        CLOSE_IB => hca.ports.close(command),
        SET_IB => hca.ports.set(dma, command),
        MAD_IFC => hca.ports.answer_mad(dma, command, dev.guid, hca.mode),
        _ => Err(not_modelled("unknown opcode")),
    }
}
