//! Completion queues.

use std::ops::Range;

use super::commands::known_bits;
use super::eq::{self, Events};
use super::layout::{cq_context as context, cqe, eqe};
use super::ring::{Entries, Entry, Ring};
use super::tables::Object;
use super::{Hca, caps};
use crate::corruption::Statement;
use crate::device::Host;
use crate::icm::command::{Command, Outcome, ensure};
use crate::icm::space::Icm;
use crate::iommu::dma::Dma;

pub const LENGTH_ERROR: u8 = 0x01;
pub const OPERATION_ERROR: u8 = 0x02;
pub const PROTECTION_ERROR: u8 = 0x04;
pub const FLUSHED: u8 = 0x05;
const ERROR: u32 = 0x1e;
/// The syndromes of a CQ's error event.
const OVERRUN: u32 = 1;
const UNREACHABLE: u32 = 2;

pub struct Cq {
    cqn: u32,
    pub entries: Entries,
    pub uar: u32,
    pub eqn: u32,
    /// The address of its consumer index, and the last value that was read there.
    record: u64,
    consumed: u32,
    may_overrun: bool,
    armed: bool,
    broken: bool,
}

/// An entry for a request of a QP, without its opcode.
#[inline]
pub fn completion(qpn: u32, wqe_index: u32) -> Entry {
    let mut entry = Entry::default();
    cqe::qpn.set(&mut entry, qpn);
    cqe::wqe_index.set(&mut entry, wqe_index);
    entry
}

pub fn in_error(mut entry: Entry, (syndrome, vendor): (u8, u8)) -> Entry {
    cqe::opcode.set(&mut entry, ERROR);
    cqe::syndrome.set(&mut entry, syndrome.into());
    cqe::vendor_syndrome.set(&mut entry, vendor.into());
    entry
}

impl Cq {
    #[inline]
    pub fn push(&mut self, host: &mut Host, events: &mut Events, entry: Entry) {
        if self.broken {
            return;
        }
        if std::mem::take(&mut host.faults.overrun) {
            return self.give_up(host, events, OVERRUN);
        }
        if self.is_full() {
            self.consumed = host.dma.acquire(self.record).unwrap_or(self.consumed);
            if self.is_full() {
                let text = format!("it overran, at consumer index {:#x}", self.consumed);
                return self.fail(host, events, OVERRUN, text);
            }
        }
        match self.entries.push(host, Statement::Completion, entry) {
            Ok(()) if self.armed => self.notify(host, events),
            Ok(()) => {}
            Err(error) => self.fail(host, events, UNREACHABLE, error.to_string()),
        }
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.entries.ahead_of(self.consumed) >= self.entries.size() && !self.may_overrun
    }

    #[cold]
    fn fail(&mut self, host: &mut Host, events: &mut Events, syndrome: u32, text: String) {
        let name = Object::Cq(self.cqn);
        host.report.violation(format_args!("{name}: {text}"));
        self.give_up(host, events, syndrome);
    }

    #[cold]
    fn give_up(&mut self, host: &mut Host, events: &mut Events, syndrome: u32) {
        self.broken = true;
        let mut event = eq::event(eq::CQ_ERROR);
        eqe::queue.set(&mut event, self.cqn);
        eqe::status.set(&mut event, syndrome);
        events.announce(host, event);
    }

    fn notify(&mut self, host: &mut Host, events: &mut Events) {
        self.armed = false;
        let mut event = eq::event(eq::COMPLETION);
        eqe::queue.set(&mut event, self.cqn);
        events.post(host, self.eqn, event);
    }

    pub fn arm(&mut self, host: &mut Host, events: &mut Events, consumer: u32) {
        self.armed = true;
        if self.entries.ahead_of(consumer) != 0 {
            self.notify(host, events);
        }
    }
}

/// Fails a command unless a doorbell record of `len` bytes can lie at this address.
pub fn require_record(dma: Dma, address: u64, len: usize) -> Outcome {
    ensure!(
        address.is_multiple_of(len as u64),
        BadParameter,
        "its doorbell record at {address:#x} is not aligned to {len} bytes"
    );
    Ok(dma.check(address, len)?)
}

impl Hca {
    pub(super) fn create_cq(&mut self, dma: Dma, icm: &Icm, command: &Command) -> Outcome {
        let cqn = command.in_mod;
        self.tables.require(icm, Object::Cq(cqn))?;
        ensure!(
            !self.cqs.contains_key(&cqn),
            BadResourceState,
            "the card already owns CQ {cqn:#x}"
        );
        let input = command.input(dma, context::SIZE)?;
        known_bits(&context::LAYOUT, &input)?;
        let [uar, eqn, log_size] =
            [context::uar, context::eqn, context::log_size].map(|field| field.get(&input));
        self.tables.require_uar(uar)?;
        self.events.require(eqn)?;
        ensure!(
            log_size <= caps::LOG_MAX_CQES,
            LimitExceeded,
            "a CQ cannot have 2^{log_size} entries"
        );
        let record = context::record.get64(&input);
        require_record(dma, record, 8)?;
        let fields = [context::log_page_size, context::mtt_high, context::mtt_low];
        let slot = self.tables.cqe_size;
        let ring = Ring::new(self.tables.mtt(icm, dma), &input, fields, slot << log_size)?;
        let cq = Cq {
            cqn,
            entries: Entries::new(dma, ring, log_size, slot)?,
            uar,
            eqn,
            record,
            consumed: 0,
            may_overrun: context::overrun_ignore.is_set(&input),
            armed: false,
            broken: false,
        };
        self.cqs.insert(cqn, cq);
        Ok(())
    }

    pub(super) fn require_cq(&self, cqn: u32) -> Outcome {
        ensure!(
            self.cqs.contains_key(&cqn),
            BadResourceState,
            "the card does not own CQ {cqn:#x}"
        );
        Ok(())
    }

    /// The settings are upper bounds on delay, so a card without timing meets any of them.
    pub(super) fn moderate_cq(&self, dma: Dma, command: &Command) -> Outcome {
        self.require_cq(command.in_mod)?;
        known_bits(&context::LAYOUT, &command.input(dma, context::SIZE)?)
    }

    pub(super) fn destroy_cq(&mut self, host: &mut Host, icm: &Icm, cqn: u32) -> Outcome {
        self.require_cq(cqn)?;
        ensure!(
            self.qps.values().all(|qp| !qp.cqs.contains(&cqn)),
            ResourceBusy,
            "a QP that is not reset still names CQ {cqn:#x}"
        );
        if let Some(cq) = self.cqs.remove(&cqn) {
            let mtt = self.tables.mtt(icm, host.dma);
            cq.entries.ring.retire(mtt, host.report, Object::Cq(cqn));
        }
        Ok(())
    }

    /// Names a queue whose doorbell record lies at one of these bus addresses.
    pub(super) fn record_holder(&self, range: &Range<u64>) -> Option<String> {
        let cqs = self.cqs.iter().map(|(&n, cq)| (Object::Cq(n), cq.record));
        let qps = self.qps.iter();
        let qps = qps.filter_map(|(&n, qp)| Some((Object::Qp(n), qp.rq.as_ref()?.record)));
        let (queue, _) = cqs.chain(qps).find(|(_, record)| range.contains(record))?;
        Some(queue.to_string())
    }
}
