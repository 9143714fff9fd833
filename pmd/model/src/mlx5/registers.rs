//! ACCESS_REG: which registers a card has, and those that describe the card itself.

use super::Mlx5;
use super::command::{Call, Outcome, ensure, not_modelled};
use super::layout::{
    access_register_in, dtor, general, mcam, mcia, mtutc, node_desc, paos, pcam, pddr, pfcc, pmlp,
    pmtu, ppcnt, pplm, ptys,
};
use super::opcodes::reject_stray_bits;
use crate::layout::{Field, Layout};

const HOST_ENDIANNESS: u32 = 0x7004;
/// PCAM and MCAM each list 128 registers, from these numbers on.
const PORT_REGISTERS: u32 = 0x5000;
const MANAGEMENT_REGISTERS: u32 = 0x9000;

/// A timeout is a value, below a unit that is milliseconds if zero.
const SECONDS: u32 = 1 << 29;
pub const COMMAND_TIMEOUT: u32 = SECONDS | 60;
pub const INIT_TIMEOUT: u32 = 2000;
/// Two are above the defaults of Linux, so that a driver that does not ask is caught.
const TIMEOUTS: [(Field, u32); 11] = [
    (dtor::pcie_toggle_to, 2000),
    (dtor::health_poll_to, 2100),
    (dtor::full_crdump_to, SECONDS | 60),
    (dtor::fw_reset_to, SECONDS | 60),
    (dtor::flush_on_err_to, 2000),
    (dtor::pci_sync_update_to, 5000),
    (dtor::tear_down_to, 3000),
    (dtor::fsm_reactivate_to, 5000),
    (dtor::reclaim_pages_to, 6000),
    (dtor::reclaim_vfs_pages_to, SECONDS | 120),
    (dtor::reset_unload_to, SECONDS | 300),
];

/// Reads a register into the reply, after writing it if there is something to write.
type Access = fn(&mut Mlx5, Option<&[u8]>, &mut [u8]) -> Outcome;

struct Register {
    id: u32,
    layout: &'static Layout,
    present: fn(&Mlx5) -> bool,
    writable: bool,
    access: Access,
}

impl Register {
    const fn new(id: u32, layout: &'static Layout, access: Access) -> Register {
        Register {
            id,
            layout,
            present: |_| true,
            writable: true,
            access,
        }
    }

    const fn read_only(self) -> Register {
        Register {
            writable: false,
            ..self
        }
    }

    const fn only_if(self, present: fn(&Mlx5) -> bool) -> Register {
        Register { present, ..self }
    }
}

const REGISTERS: &[Register] = &[
    Register::new(0x5002, &pmlp::LAYOUT, Mlx5::read_pmlp).read_only(),
    Register::new(0x5003, &pmtu::LAYOUT, Mlx5::access_pmtu),
    Register::new(0x5004, &ptys::LAYOUT, Mlx5::access_ptys),
    Register::new(0x5006, &paos::LAYOUT, Mlx5::access_paos),
    Register::new(0x5007, &pfcc::LAYOUT, Mlx5::access_pfcc),
    Register::new(0x5008, &ppcnt::LAYOUT, |card, _, reply| {
        card.read_port_counters(reply)
    }),
    Register::new(0x5023, &pplm::LAYOUT, Mlx5::access_pplm)
        .only_if(|card| card.caps.has(general::pcam_reg)),
    Register::new(0x5031, &pddr::LAYOUT, Mlx5::read_pddr).read_only(),
    Register::new(0x507f, &pcam::LAYOUT, Mlx5::read_pcam)
        .read_only()
        .only_if(|card| card.caps.has(general::pcam_reg)),
    Register::new(0x6001, &node_desc::LAYOUT, Mlx5::access_node_description),
    Register::new(0x9014, &mcia::LAYOUT, Mlx5::read_mcia).read_only(),
    Register::new(0x9055, &mtutc::LAYOUT, Mlx5::access_mtutc).only_if(Mlx5::sets_real_time),
    Register::new(0x907f, &mcam::LAYOUT, Mlx5::read_mcam)
        .read_only()
        .only_if(|card| card.caps.has(general::mcam_reg)),
    Register::new(0xc00e, &dtor::LAYOUT, Mlx5::read_dtor)
        .read_only()
        .only_if(|card| card.caps.has(general::dtor)),
];

impl Mlx5 {
    pub(super) fn access_register(&mut self, call: &mut Call) -> Outcome {
        let id = access_register_in::register_id.get(call.input);
        if id == HOST_ENDIANNESS {
            ensure!(
                !self.options.vf,
                BadParameter,
                "only a physical function sets the host's endianness"
            );
            return call.list(access_register_in::SIZE, 1, 16).map(drop);
        }
        let register = REGISTERS.iter().find(|register| register.id == id);
        let register = register.ok_or_else(|| not_modelled(format!("register {id:#x}")))?;
        ensure!(
            (register.present)(self),
            BadParameter,
            "this function has no register {id:#x}"
        );
        let writes = call.op_mod == 0;
        ensure!(
            !writes || register.writable,
            BadParameter,
            "register {id:#x} is read-only"
        );
        let size = register.layout.size;
        let request = call
            .list(access_register_in::SIZE, 1, size)?
            .next()
            .unwrap_or_default();
        reject_stray_bits(register.layout, request)?;
        // Linux leaves the port number zero in places.
        let port = register
            .layout
            .field("local_port")
            .map_or(0, |field| field.get(request));
        ensure!(port <= 1, BadParameter, "there is no local port {port}");
        let reply = call.room(access_register_in::SIZE, size)?;
        reply.copy_from_slice(request);
        (register.access)(self, (writes && !self.options.vf).then_some(request), reply)
    }

    /// One bit for each register that this function has among the 128 from `first` on.
    fn list_registers(&self, first: u32, mask: &mut [u8]) {
        let bits = REGISTERS
            .iter()
            .filter(|register| {
                (first..first + 128).contains(&register.id) && (register.present)(self)
            })
            .fold(0u128, |bits, register| bits | 1 << (register.id - first));
        mask.copy_from_slice(&bits.to_be_bytes());
    }

    fn read_pcam(&mut self, _: Option<&[u8]>, reply: &mut [u8]) -> Outcome {
        let first = PORT_REGISTERS + 128 * pcam::access_reg_group.get(reply);
        self.list_registers(first, pcam::port_access_reg_cap_mask.bytes_mut(reply));
        if !pcam::feature_group.is_set(reply) {
            pcam::ppcnt_statistical_group.set(reply, 1);
            pcam::rx_buffer_fullness_counters.set(reply, 1);
            pcam::ptys_extended_ethernet.set(reply, self.has_extended_modes().into());
            pcam::ptys_connector_type.set(reply, self.has_extended_modes().into());
        }
        Ok(())
    }

    fn read_mcam(&mut self, _: Option<&[u8]>, reply: &mut [u8]) -> Outcome {
        let first = MANAGEMENT_REGISTERS + 128 * mcam::access_reg_group.get(reply);
        self.list_registers(first, mcam::mng_access_reg_cap_mask.bytes_mut(reply));
        if !mcam::feature_group.is_set(reply) {
            mcam::ptpcyc2realtime_modify.set(reply, self.sets_real_time().into());
        }
        Ok(())
    }

    fn read_dtor(&mut self, _: Option<&[u8]>, reply: &mut [u8]) -> Outcome {
        for (field, timeout) in TIMEOUTS {
            field.set(reply, timeout);
        }
        Ok(())
    }
}
