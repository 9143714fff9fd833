//! Firmware: takes a command from the register and passes it to the part that it concerns.

use super::caps::{self, Answer};
use super::layout::eqe;
use super::tables::{self, Tables};
use super::{Hca, Mlx4, eq, ethernet};
use crate::device::Host;
use crate::icm::command::{Command, Outcome, Status, ensure, not_modelled, violation};
use crate::icm::keys::{Paging, mpt};
use crate::icm::space::{self, Icm};
use crate::layout::{Field, Layout, be16};

macro_rules! opcodes {
    ($($name:ident = $code:literal,)*) => {
        $(pub const $name: u16 = $code;)*

        fn name(opcode: u16) -> Option<&'static str> {
            match opcode {
                $($name => Some(stringify!($name)),)*
                _ => None,
            }
        }
    };
}

opcodes! {
    QUERY_DEV_CAP = 0x03,
    QUERY_FW = 0x04,
    QUERY_ADAPTER = 0x06,
    INIT_HCA = 0x07,
    CLOSE_HCA = 0x08,
    INIT_PORT = 0x09,
    CLOSE_PORT = 0x0a,
    QUERY_HCA = 0x0b,
    SET_PORT = 0x0c,
    SW2HW_MPT = 0x0d,
    HW2SW_MPT = 0x0f,
    MAP_EQ = 0x12,
    SW2HW_EQ = 0x13,
    HW2SW_EQ = 0x14,
    SW2HW_CQ = 0x16,
    HW2SW_CQ = 0x17,
    RST2INIT_QP = 0x19,
    INIT2RTR_QP = 0x1a,
    RTR2RTS_QP = 0x1b,
    SQERR2RTS_QP = 0x1d,
    TO_ERR_QP = 0x1e,
    TO_RST_QP = 0x21,
    CONF_SPECIAL_QP = 0x23,
    MAD_IFC = 0x24,
    READ_MCG = 0x25,
    WRITE_MCG = 0x26,
    MGID_HASH = 0x27,
    MODIFY_CQ = 0x2c,
    SYNC_TPT = 0x2f,
    NOP = 0x31,
    MOD_STAT_CFG = 0x34,
    CONFIG_DEV = 0x3a,
    QUERY_PORT = 0x43,
    SET_VLAN_FLTR = 0x47,
    SET_MCAST_FLTR = 0x48,
    DUMP_ETH_STATS = 0x49,
    HW_HEALTH_CHECK = 0x50,
    QUERY_IF_STAT = 0x54,
    UPDATE_QP = 0x61,
    QP_FLOW_STEERING_ATTACH = 0x65,
    QP_FLOW_STEERING_DETACH = 0x66,
    RUN_FW = 0xff6,
    UNMAP_ICM = 0xff9,
    MAP_ICM = 0xffa,
    UNMAP_ICM_AUX = 0xffb,
    MAP_ICM_AUX = 0xffc,
    SET_ICM_SIZE = 0xffd,
    UNMAP_FA = 0xffe,
    MAP_FA = 0xfff,
}

/// Linux lays out ICM for 128 EQs, last of all, but maps the contexts of 1,024. So a card has to
/// round the size that it is told; by how much is an assumption.
const ICM_GRANULE: u64 = 256 << 10;
const MAD_SIZE: usize = 256;
/// Versions, class and method of a subnet-management query.
const MAD_GET: [u8; 4] = [1; 4];
const MAD_RESPONSE: u8 = 0x80;
const PORT_INFO: u16 = 0x15;
const RESET_COUNTER: u32 = 1 << 31;
/// In an MPT entry: the logarithm of its page size.
const ENTITY_SIZE: Field = Field::new(0x38, &[31, 0]);

/// The opcode modifiers that are modelled.
fn modifiers(opcode: u16) -> &'static [u8] {
    match opcode {
        CLOSE_HCA | HW2SW_MPT | WRITE_MCG | MGID_HASH => &[0, 1],
        SET_PORT | HW2SW_EQ | HW2SW_CQ | MODIFY_CQ | CONFIG_DEV => &[1],
        TO_RST_QP => &[2],
        MAD_IFC => &[3],
        MOD_STAT_CFG => &[0, 2],
        SET_MCAST_FLTR => &[0, 1, 2],
        _ => &[0],
    }
}

/// Fails a command whose input has bits outside the fields that the model knows.
pub fn known_bits(layout: &Layout, data: &[u8]) -> Outcome {
    match layout.stray_bits(data) {
        None => Ok(()),
        Some((word, bits)) => Err(violation(
            Status::BadParameter,
            format_args!("bits {bits:#x} at {word:#x} are reserved or not modelled"),
        )),
    }
}

impl Mlx4 {
    pub(super) fn serve_command(&mut self, host: &mut Host) -> bool {
        let Some(taken) = self.registers.take(host) else {
            return false;
        };
        let opcode = taken.command.opcode;
        let name = name(opcode).map_or_else(|| format!("command {opcode:#x}"), str::to_owned);
        let runs = taken.injected.is_none();
        let outcome = runs.then(|| self.execute(host, taken.command));
        if let Some(done) = self.registers.finish(host, &taken, &name, outcome) {
            let mut event = eq::event(eq::COMMAND);
            eqe::token.set(&mut event, done.token.into());
            eqe::status.set(&mut event, done.status.into());
            eqe::output.set64(&mut event, done.out_param);
            let hca = self.hca.as_mut();
            if !hca.is_some_and(|hca| hca.events.announce(host, event)) {
                let text = format_args!("{name} asked for an event, and no EQ is mapped for it");
                host.report.violation(text);
            }
        }
        true
    }

    fn execute(&mut self, host: &mut Host, mut command: Command) -> Outcome<u64> {
        let (dma, Command { opcode, op_mod, .. }) = (host.dma, command);
        if name(opcode).is_none() {
            return Err(not_modelled("the whole command"));
        }
        if !modifiers(opcode).contains(&op_mod) {
            return Err(not_modelled(format_args!("modifier {op_mod}")));
        }
        if opcode == space::SET_ICM_SIZE {
            let rounded = command.in_param.checked_next_multiple_of(ICM_GRANULE);
            command.in_param = rounded.unwrap_or(u64::MAX);
        }
        let (command, hca) = (&command, self.hca.as_deref());
        let user = |range: &_| hca?.user(range);
        if let Some(outcome) = self.icm.execute(dma, command, hca.is_some(), user) {
            return outcome;
        }
        ensure!(
            self.icm.is_running() || opcode == QUERY_FW,
            BadSystemState,
            "RUN_FW must come first"
        );
        let answer = |answer: Answer| command.output(dma, &answer.0);
        match opcode {
            QUERY_FW => answer(caps::firmware()),
            QUERY_DEV_CAP => answer(caps::device()),
            QUERY_ADAPTER => answer(caps::adapter()),
            CONFIG_DEV => answer(caps::configuration()),
            QUERY_PORT => {
                let port = ethernet::index(command.in_mod)?;
                let up = hca.is_some_and(|hca| hca.ports[port].link_up);
                command.output(
                    dma,
                    &ethernet::describe(self.macs[port], up, self.infiniband),
                )
            }
            MOD_STAT_CFG if op_mod == 0 => check_page_size(&command.input(dma, 0x100)?),
            MOD_STAT_CFG => answer(guid(self.macs[ethernet::index(command.in_mod >> 8)?])),
            // The model keeps no copy of a key's translations, and never ails unless it is dead.
            NOP | SYNC_TPT | HW_HEALTH_CHECK => Ok(()),
            INIT_HCA => {
                ensure!(hca.is_none(), BadSystemState, "the HCA is already open");
                let tables = Tables::new(&command.input(dma, tables::SIZE)?, &self.icm)?;
                self.hca = Some(Box::new(Hca::new(tables)));
                Ok(())
            }
            _ => {
                let closed = || violation(Status::BadSystemState, "INIT_HCA must come first");
                let hca = self.hca.as_mut().ok_or_else(closed)?;
                if opcode != CLOSE_HCA {
                    return hca.execute(host, &self.icm, command);
                }
                self.abandoned.extend(hca.leftovers());
                self.hca = None;
                Ok(())
            }
        }
        .map(|()| 0)
    }
}

fn check_page_size(input: &[u8]) -> Outcome {
    match input[3] == 0 && input.iter().skip(4).chain(&input[..2]).all(|&b| b == 0) {
        true => Ok(()),
        false => Err(not_modelled("any setting but pages of 4 KiB")),
    }
}

fn guid([a, b, c, d, e, f]: [u8; 6]) -> Answer {
    Answer::new()
        .put(0x14, 4, u32::from_be_bytes([a, b, c, 0xff]))
        .put(0x1c, 4, u32::from_be_bytes([0xfe, d, e, f]))
}

impl Hca {
    fn execute(&mut self, host: &mut Host, icm: &Icm, command: &Command) -> Outcome<u64> {
        let dma = host.dma;
        match command.opcode {
            SW2HW_MPT => self
                .keys
                .enable(self.tables.mtt(icm, dma), command, |entry| {
                    Ok(Paging {
                        log_page: ENTITY_SIZE.get(entry),
                        table_offset: mpt::mtt_address.get64(entry),
                    })
                }),
            QUERY_HCA => command.output(dma, &caps::hca(&self.tables.parameters).0),
            HW2SW_MPT => self.keys.disable(dma, command),
            MAP_EQ => self.events.map(command),
            SW2HW_EQ => self.create_eq(dma, icm, command),
            HW2SW_EQ => self.destroy_eq(host, icm, command.in_mod),
            SW2HW_CQ => self.create_cq(dma, icm, command),
            MODIFY_CQ => self.moderate_cq(dma, command),
            HW2SW_CQ => self.destroy_cq(host, icm, command.in_mod),
            CONF_SPECIAL_QP => self.place_special_qps(command.in_mod),
            RST2INIT_QP => self.create_qp(dma, icm, command),
            INIT2RTR_QP | RTR2RTS_QP | SQERR2RTS_QP => self.advance_qp(dma, command),
            TO_ERR_QP => self.stop_qp(host, icm, command.in_mod),
            TO_RST_QP => self.reset_qp(host, icm, command.in_mod),
            UPDATE_QP => self.update_qp(dma, command),
            MGID_HASH => return self.steering.groups()?.hash(dma, command),
            READ_MCG => self.steering.groups()?.read(dma, icm, command),
            WRITE_MCG => self.steering.groups()?.write(dma, icm, command),
            QP_FLOW_STEERING_ATTACH => {
                let require = |qpn| self.tables.require(icm, tables::Object::Qp(qpn));
                return self.steering.rules()?.attach(dma, command, require);
            }
            QP_FLOW_STEERING_DETACH => self.steering.rules()?.detach(command.in_param),
            MAD_IFC => {
                ethernet::index(command.in_mod)?;
                let mut packet = command.input(dma, MAD_SIZE)?;
                if packet[..4] != MAD_GET || be16(&packet, 16) != PORT_INFO {
                    return Err(not_modelled("any packet but a query of PortInfo"));
                }
                // An Ethernet port has none of InfiniBand's capabilities.
                packet[3] |= MAD_RESPONSE;
                packet[24..].fill(0);
                command.output(dma, &packet)
            }
            QUERY_IF_STAT => {
                let index = (command.in_mod & !RESET_COUNTER) as usize;
                ensure!(
                    index < caps::COUNTERS,
                    BadIndex,
                    "there is no counter {index}"
                );
                command.output(dma, &self.traffic[index].dump())?;
                if command.in_mod & RESET_COUNTER != 0 {
                    self.traffic[index] = Default::default();
                }
                Ok(())
            }
            _ => self.ports[ethernet::index(command.in_mod & 0xff)?].execute(dma, command),
        }
        .map(|()| 0)
    }
}
