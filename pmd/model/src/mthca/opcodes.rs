//! The commands that the model has, and what each one runs.

use super::hca::Hca;
use super::layout::init_hca;
use super::memory::Memory;
use super::{Mthca, limits};
use crate::device::Host;
use crate::icm::command::{Command, Failure, Outcome, Status, ensure, not_modelled, violation};
use crate::icm::space::{
    MAP_FA, MAP_ICM, MAP_ICM_AUX, RUN_FW, SET_ICM_SIZE, UNMAP_FA, UNMAP_ICM, UNMAP_ICM_AUX,
};

macro_rules! opcodes {
    ($($own:ident = $value:literal,)* ; $($shared:ident,)*) => {
        $(pub const $own: u16 = $value;)*

        pub fn name(opcode: u16) -> Option<&'static str> {
            match opcode {
                $($own => Some(stringify!($own)),)*
                $($shared => Some(stringify!($shared)),)*
                _ => None,
            }
        }
    };
}

opcodes! {
    SYS_EN = 0x01,
    SYS_DIS = 0x02,
    QUERY_DEV_LIM = 0x03,
    QUERY_FW = 0x04,
    QUERY_DDR = 0x05,
    QUERY_ADAPTER = 0x06,
    INIT_HCA = 0x07,
    CLOSE_HCA = 0x08,
    INIT_IB = 0x09,
    CLOSE_IB = 0x0a,
    SET_IB = 0x0c,
    SW2HW_MPT = 0x0d,
    HW2SW_MPT = 0x0f,
    WRITE_MTT = 0x11,
    MAP_EQ = 0x12,
    SW2HW_EQ = 0x13,
    HW2SW_EQ = 0x14,
    SW2HW_CQ = 0x16,
    HW2SW_CQ = 0x17,
    RST2INIT_QP = 0x19,
    INIT2RTR_QP = 0x1a,
    RTR2RTS_QP = 0x1b,
    RTS2RTS_QP = 0x1c,
    TO_ERROR_QP = 0x1e,
    TO_RESET_QP = 0x21,
    CONF_SPECIAL_QP = 0x23,
    MAD_IFC = 0x24,
    INIT2INIT_QP = 0x2d,
    SYNC_TPT = 0x2f,
    NOP = 0x31,
    DISABLE_LAM = 0xff7,
    ENABLE_LAM = 0xff8,
    ;
    RUN_FW,
    UNMAP_ICM,
    MAP_ICM,
    UNMAP_ICM_AUX,
    MAP_ICM_AUX,
    SET_ICM_SIZE,
    UNMAP_FA,
    MAP_FA,
}

impl Mthca {
    pub(super) fn execute(&mut self, host: &mut Host, command: &Command) -> Outcome<u64> {
        if name(command.opcode).is_none() {
            return Err(not_modelled("unknown opcode"));
        }
        let hca = self.hca.as_ref();
        if let Memory::Icm(icm) = &mut self.memory
            && let Some(outcome) =
                icm.execute(host.dma, command, hca.is_some(), |range| hca?.user(range))
        {
            return outcome;
        }
        self.execute_general(host, command).map(|()| 0)
    }

    fn execute_general(&mut self, host: &mut Host, command: &Command) -> Outcome {
        let (dma, mode) = (host.dma, self.mode);
        match (command.opcode, &mut self.memory) {
            (QUERY_FW, _) => return command.output(dma, &limits::firmware(mode)),
            (SYS_EN, Memory::Ddr { enabled, .. }) => {
                ensure!(!*enabled, BadSystemState, "the system is already enabled");
                *enabled = true;
                return Ok(());
            }
            (SYS_DIS, Memory::Ddr { enabled, .. }) => {
                ensure!(
                    self.hca.is_none(),
                    BadSystemState,
                    "CLOSE_HCA must come first"
                );
                ensure!(*enabled, BadSystemState, "the system is not enabled");
                *enabled = false;
                return Ok(());
            }
            (ENABLE_LAM | DISABLE_LAM, Memory::Icm(_)) => {
                return Err(Failure::Refused(Status::NoAttachedMemory));
            }
            (SYS_EN | SYS_DIS | QUERY_DDR, Memory::Icm(_)) | (RUN_FW.., Memory::Ddr { .. }) => {
                let text = format!("{mode:?} has no such command");
                return Err(violation(Status::BadOpcode, text));
            }
            _ => self.memory.require_firmware()?,
        }
        match command.opcode {
            NOP => Ok(()),
            QUERY_DDR => command.output(dma, &limits::ddr(self.hidden_ddr)),
            QUERY_DEV_LIM => command.output(dma, &limits::device(mode)),
            QUERY_ADAPTER => command.output(dma, &limits::adapter(mode)),
            INIT_HCA => {
                ensure!(
                    self.hca.is_none(),
                    BadSystemState,
                    "the HCA is already open"
                );
                let input = command.input(dma, init_hca::SIZE)?;
                self.hca = Some(Hca::open(mode, &self.memory, &input)?);
                Ok(())
            }
            _ => self.execute_open(host, command),
        }
    }

    fn execute_open(&mut self, host: &mut Host, command: &Command) -> Outcome {
        let Some(hca) = &mut self.hca else {
            return Err(violation(
                Status::BadSystemState,
                "INIT_HCA must come first",
            ));
        };
        let (dma, memory) = (host.dma, &self.memory);
        let mtt = hca.tables.mtt(memory, dma);
        match command.opcode {
            CLOSE_HCA => {
                self.abandoned.extend(hca.leftovers());
                self.hca = None;
                Ok(())
            }
            SW2HW_MPT => hca.enable_key(mtt, command, &mut host.report.counters),
            HW2SW_MPT => hca.disable_key(mtt, command),
            WRITE_MTT => hca.write_mtt(mtt, command, &mut host.report.counters),
            // The model caches no translation, so there is none to drop.
            SYNC_TPT => Ok(()),
            SW2HW_EQ => hca.create_eq(memory, mtt, command),
            HW2SW_EQ => hca.destroy_eq(mtt, command),
            MAP_EQ => hca.map_eq(command),
            SW2HW_CQ => hca.create_cq(memory, mtt, command),
            HW2SW_CQ => hca.destroy_cq(mtt, command),
            RST2INIT_QP | INIT2INIT_QP | INIT2RTR_QP | RTR2RTS_QP | RTS2RTS_QP | TO_ERROR_QP => {
                hca.move_qp(memory, mtt, command)
            }
            TO_RESET_QP => hca.reset_qp(mtt, command),
            CONF_SPECIAL_QP => hca.configure_special_qps(command),
            INIT_IB => hca.open_port(dma, command),
            CLOSE_IB => hca.close_port(command),
            SET_IB => hca.set_port(dma, command),
            MAD_IFC => hca.answer_mad(dma, command, self.guid),
            _ => Err(not_modelled("unknown opcode")),
        }
    }
}
