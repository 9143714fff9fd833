//! The locks in BAR 0, and the doorbells in BAR 2.

use std::ops::Range;

use super::caps::{BLUEFLAME_REGISTER, UAR_AREA};
use super::layout::{control_segment, cq_doorbell};
use super::qp::State;
use super::{Hca, Mlx4};
use crate::device::Host;
use crate::icm::PAGE;
use crate::layout::be32;

const OWNER: u64 = 0x8_069c;
const SEMAPHORE: u64 = 0xf_03fc;
/// For legacy interrupts, which the model never raises.
pub const CLEAR_INTERRUPT: Range<u64> = 0xf_0058..0xf_0060;

pub const SEND: u64 = 0x14;
const ARM_CQ: u64 = 0x20;
const EQ_DOORBELLS: Range<u64> = 0x800..0x820;
pub const EQS_PER_PAGE: u32 = 4;
const ANY_COMPLETION: u32 = 2;

/// Two words that read as zero once, which takes them, until zero is written to them.
#[derive(Default)]
pub struct Locks {
    owned: bool,
    semaphore: bool,
    /// Whether the reset that is under way came through the register.
    own_reset: bool,
}

impl Locks {
    fn at(&mut self, offset: u64, len: usize) -> Option<&mut bool> {
        match (offset, len) {
            (OWNER, 4) => Some(&mut self.owned),
            (SEMAPHORE, 4) => Some(&mut self.semaphore),
            _ => None,
        }
    }

    pub fn read(&mut self, offset: u64, data: &mut [u8]) -> bool {
        let lock = self.at(offset, data.len());
        lock.map(|taken| data[3] = std::mem::replace(taken, true).into())
            .is_some()
    }

    /// Linux takes ownership before its reset, and gives it up only at the end.
    pub fn after_reset(&self) -> Locks {
        Locks {
            owned: self.owned && self.own_reset,
            ..Locks::default()
        }
    }

    pub fn leftovers(&self) -> impl Iterator<Item = String> {
        [
            (self.owned, "ownership word"),
            (self.semaphore, "semaphore"),
        ]
        .into_iter()
        .filter(|&(taken, _)| taken)
        .map(|(_, name)| format!("the {name} is still taken"))
    }
}

impl Mlx4 {
    pub(super) fn write_register(
        &mut self,
        host: &mut Host,
        offset: u64,
        data: &[u8],
    ) -> Result<(), String> {
        if self.registers.write(host, offset, data) {
            self.locks.own_reset = host.reset;
        } else if let (Some(taken), [0, 0, 0, 0]) = (self.locks.at(offset, data.len()), data) {
            *taken = false;
        } else if !CLEAR_INTERRUPT.contains(&offset) {
            return Err(format!("{offset:#x} of BAR 0 does not take {data:02x?}"));
        }
        Ok(())
    }
}

impl Hca {
    pub(super) fn write_uar(
        &mut self,
        host: &mut Host,
        offset: u64,
        data: &[u8],
    ) -> Result<(), String> {
        let (uar, register) = ((offset % UAR_AREA / PAGE) as u32, offset % PAGE);
        if offset >= UAR_AREA {
            // A BlueFlame copy. Its start is a doorbell, and the ring has the same request.
            return match (register % (BLUEFLAME_REGISTER / 2), data.len()) {
                (0, 8..) => self.ring(host, uar, control_segment::blueflame_qpn.get(data)),
                (_, 8..) => Ok(()),
                _ => Err("a BlueFlame copy needs stores of 8 bytes".to_owned()),
            };
        }
        match (register, data) {
            // A doorbell word in process has room for eight bytes.
            (SEND, [_, _, _, 0] | [_, _, _, 0, 0, 0, 0, 0]) => {
                self.ring(host, uar, be32(data, 0) >> 8)
            }
            (ARM_CQ, [_, _, _, _, _, _, _, _]) => {
                let cqn = cq_doorbell::cqn.get(data);
                let cq = self.cqs.get_mut(&cqn).filter(|cq| cq.uar == uar);
                let cq = cq.ok_or_else(|| format!("CQ {cqn:#x} is not on UAR page {uar}"))?;
                if cq_doorbell::request.get(data) != ANY_COMPLETION {
                    let text = "arming a CQ for solicited completions".to_owned();
                    host.report.unknown_command(text);
                }
                cq.arm(host, &mut self.events, cq_doorbell::consumer.get(data));
                Ok(())
            }
            (_, [_, _, _, _]) if EQ_DOORBELLS.contains(&register) && register.is_multiple_of(8) => {
                let eqn = uar * EQS_PER_PAGE + (register - EQ_DOORBELLS.start) as u32 / 8;
                self.events.report_consumed(host, eqn, be32(data, 0))
            }
            _ => Err(format!(
                "{data:02x?} at {register:#x} of UAR page {uar} is no doorbell; each is one store"
            )),
        }
    }

    fn ring(&mut self, host: &mut Host, uar: u32, qpn: u32) -> Result<(), String> {
        let qp = self.qps.get(&qpn).filter(|qp| qp.uar == uar);
        let (Some(qp), Some(sq)) = (qp, self.sqs.get_mut(&qpn)) else {
            return Err(format!(
                "a doorbell names QP {qpn:#x}, which has no send ring on UAR page {uar}"
            ));
        };
        if matches!(qp.state, State::Init | State::Receiving) {
            return Err(format!("QP {qpn:#x} was rung before RTR2RTS_QP"));
        }
        host.report.counters.doorbells += 1;
        sq.fetch(host);
        Ok(())
    }
}
