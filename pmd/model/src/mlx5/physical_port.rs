//! The physical port and its registers.
//!
//! On a virtual function the port belongs to another driver, which keeps it up at the largest MTU.
//! Writes succeed, since Linux makes them, but change nothing.

use std::ops::RangeInclusive;

use super::command::{Call, Outcome, ensure, not_modelled};
use super::eq::Event;
use super::layout::{access_register_in, paos, pfcc, pmtu, ppcnt, ptys};
use super::opcodes::reject_stray_bits;
use super::{Mlx5, caps};
use crate::device::Host;
use crate::layout::Layout;

/// MTUs count the whole frame with a VLAN tag and its check sequence: the payload and 22 bytes.
pub const DEFAULT_MTU: u32 = 1522;
pub const MAX_MTU: u32 = 10_000;
pub const MTUS: RangeInclusive<u32> = 64..=MAX_MTU;
pub const CHECK_SEQUENCE: usize = 4;

const PMTU: u32 = 0x5003;
const PTYS: u32 = 0x5004;
const PAOS: u32 = 0x5006;
const PFCC: u32 = 0x5007;
const PPCNT: u32 = 0x5008;
const HOST_ENDIANNESS: u32 = 0x7004;

const UP: u32 = 1;
const DOWN: u32 = 2;
const ETHERNET: u32 = 4;

pub struct PhysicalPort {
    pub link_up: bool,
    admin_up: bool,
    mtu: u32,
    sends_pause: bool,
    obeys_pause: bool,
}

impl PhysicalPort {
    pub fn new(vf: bool) -> PhysicalPort {
        let mtu = if vf { MAX_MTU } else { DEFAULT_MTU };
        PhysicalPort {
            link_up: false,
            admin_up: vf,
            mtu,
            sends_pause: true,
            obeys_pause: true,
        }
    }

    #[inline]
    pub fn fits(&self, len: usize) -> bool {
        len + CHECK_SEQUENCE <= self.mtu as usize
    }
}

/// Reads a register into the reply, after writing it if there is something to write.
type Access = fn(&mut Mlx5, Option<&[u8]>, &mut [u8]) -> Outcome;

impl Mlx5 {
    /// Follows the cable and the administrative status. Returns whether the link changed.
    #[inline]
    pub(super) fn watch_link(&mut self, host: &mut Host) -> bool {
        let up = self.physical.admin_up && !host.faults.cable_pulled;
        let changed = std::mem::replace(&mut self.physical.link_up, up) != up;
        if changed {
            self.broadcast(host, Event::PortChange { up });
        }
        changed
    }

    pub(super) fn access_register(&mut self, call: &mut Call) -> Outcome {
        let (layout, access): (&Layout, Access) =
            match access_register_in::register_id.get(call.input) {
                PMTU => (&pmtu::LAYOUT, Mlx5::access_pmtu),
                PTYS => (&ptys::LAYOUT, Mlx5::access_ptys),
                PAOS => (&paos::LAYOUT, Mlx5::access_paos),
                PFCC => (&pfcc::LAYOUT, Mlx5::access_pfcc),
                PPCNT => (&ppcnt::LAYOUT, |card, _, reply| {
                    card.read_port_counters(reply)
                }),
                HOST_ENDIANNESS => {
                    ensure!(
                        !self.options.vf,
                        BadParameter,
                        "only a physical function sets the host's endianness"
                    );
                    return call.list(access_register_in::SIZE, 1, 16).map(drop);
                }
                other => return Err(not_modelled(format!("register {other:#x}"))),
            };
        let request = call
            .list(access_register_in::SIZE, 1, layout.size)?
            .next()
            .unwrap_or_default();
        reject_stray_bits(layout, request)?;
        // Linux leaves the port number zero in places.
        let port = paos::local_port.get(request);
        ensure!(port <= 1, BadParameter, "there is no local port {port}");
        let written = (call.op_mod == 0 && !self.options.vf).then_some(request);
        let reply = call.room(access_register_in::SIZE, layout.size)?;
        reply.copy_from_slice(request);
        access(self, written, reply)
    }

    fn access_pmtu(&mut self, written: Option<&[u8]>, reply: &mut [u8]) -> Outcome {
        if let Some(mtu) = written.map(|register| pmtu::admin_mtu.get(register)) {
            ensure!(
                MTUS.contains(&mtu),
                BadParameter,
                "an MTU of {mtu} is outside {MTUS:?}"
            );
            self.physical.mtu = mtu;
        }
        pmtu::max_mtu.set(reply, MAX_MTU);
        pmtu::admin_mtu.set(reply, self.physical.mtu);
        pmtu::oper_mtu.set(reply, self.physical.mtu);
        Ok(())
    }

    fn access_paos(&mut self, written: Option<&[u8]>, reply: &mut [u8]) -> Outcome {
        if let Some(register) = written.filter(|register| paos::ase.is_set(register)) {
            let status = paos::admin_status.get(register);
            ensure!(
                matches!(status, UP | DOWN),
                BadParameter,
                "admin_status {status} is neither up nor down"
            );
            self.physical.admin_up = status == UP;
        }
        paos::admin_status.set(reply, if self.physical.admin_up { UP } else { DOWN });
        paos::oper_status.set(reply, if self.physical.link_up { UP } else { DOWN });
        Ok(())
    }

    fn access_ptys(&mut self, written: Option<&[u8]>, reply: &mut [u8]) -> Outcome {
        if ptys::proto_mask.get(reply) != ETHERNET {
            return Err(not_modelled(
                "PTYS of a protocol other than Ethernet".into(),
            ));
        }
        let mode = 1 << caps::card(self.options.profile).link_mode;
        let allowed = written.is_none_or(|register| ptys::eth_proto_admin.get(register) == mode);
        ensure!(
            allowed,
            BadParameter,
            "the port has only link mode {mode:#x}"
        );
        ptys::eth_proto_capability.set(reply, mode);
        ptys::eth_proto_admin.set(reply, mode);
        ptys::eth_proto_oper.set(reply, if self.physical.link_up { mode } else { 0 });
        Ok(())
    }

    fn access_pfcc(&mut self, written: Option<&[u8]>, reply: &mut [u8]) -> Outcome {
        if let Some(register) = written {
            self.physical.sends_pause = pfcc::pptx.is_set(register);
            self.physical.obeys_pause = pfcc::pprx.is_set(register);
        }
        pfcc::pptx.set(reply, self.physical.sends_pause.into());
        pfcc::pprx.set(reply, self.physical.obeys_pause.into());
        Ok(())
    }
}
