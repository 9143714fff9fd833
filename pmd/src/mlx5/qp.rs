//! A queue pair (QP) whose WQEs change the card's own state: mkeys by UMR, or steering entries by
//! RDMA writes to its ICM. No frame passes through it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::backend::alloc_uar;
use super::backend::{Backend, Command};
use super::backend::{Dependencies, Object, QueueMemory};
use super::cq::Cq;
use super::cqe;
use super::layout::descriptors::*;
use super::layout::interface::{FAST_PATH_REGISTER, UAR_SEND};
use super::layout::opcode;
use super::layout::qp::*;
use super::layout::queues::default_timestamp_format;
use crate::bus::{Doorbell, barrier};
use crate::datapath::DoorbellRecord;
use crate::error::Result;
use crate::layout::{Layout, Value};
use crate::mem::Ring;

/// The most WQEs that are pending at once.
const MAX_PENDING: usize = 32;
/// The longest WQE. The ring has this many WQEBBs for each pending one.
const MAX_WQEBBS: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// It changes mkeys.
    Umr,
    /// It is connected to itself, and writes and reads the card's memory.
    Steering,
}

impl Purpose {
    /// What error messages call one of its WQEs.
    fn request(self) -> &'static str {
        match self {
            Purpose::Umr => "a UMR request",
            Purpose::Steering => "a write of steering entries",
        }
    }

    /// The contexts for RST2INIT_QP, INIT2RTR_QP and RTR2RTS_QP.
    fn transitions(self, qpn: u32, created: &QpContext) -> [QpContext; 3] {
        if self == Purpose::Umr {
            let context = QpContext {
                st: created.st,
                pm_state: PATH_MIGRATED,
                cqn_snd: created.cqn_snd,
                cqn_rcv: created.cqn_rcv,
                pd: created.pd,
                mtu: MTU_4096,
                log_msg_max: 12,
                log_ack_req_freq: 8,
                ..QpContext::ZERO
            };
            let first = QpContext {
                port: 1,
                rlky: true,
                ..context
            };
            return [first, context, context];
        }
        let [mut init, mut receiving, mut sending] = [QpContext::ZERO; 3];
        (init.port, init.pm_state, init.rre, init.rwe) = (1, PATH_MIGRATED, true, true);
        (receiving.mtu, receiving.log_msg_max, receiving.min_rnr_nak) = (MTU_1024, 21, 1);
        (receiving.port, receiving.remote_qpn) = (1, qpn);
        receiving.force_loopback = true;
        (sending.retry_count, sending.rnr_retry, sending.ack_timeout) = (7, 7, 8);
        [init, receiving, sending]
    }
}

/// After any failure it can only be destroyed, which ends its pending WQEs.
pub(super) struct Qp {
    segments: Ring<SEGMENT>,
    record: DoorbellRecord,
    doorbell: Doorbell<u64>,
    cq: Cq,
    /// Counted in WQEBBs.
    producer_index: u32,
    /// The first eight bytes of the newest WQE, which are what the doorbell takes.
    last_control: u64,
    /// Counts of WQEs. A CQE also completes every WQE before its own.
    posted: u64,
    completed: u64,
    /// For each pending signalled WQE, its first WQEBB, and what `posted` was just after it.
    signalled: VecDeque<(u16, u64)>,
    purpose: Purpose,
    pub object: Object,
    backend: Arc<dyn Backend>,
}

impl Qp {
    /// A QP that is ready to send. It keeps `dependencies` until the card has let go of it.
    pub fn create(
        backend: &Arc<dyn Backend>,
        pd: &Arc<Object>,
        purpose: Purpose,
        dependencies: Dependencies,
    ) -> Result<Qp> {
        let (general, wqebbs) = (&backend.caps().general, MAX_PENDING * MAX_WQEBBS);
        let uar = alloc_uar(backend)?;
        let umr = purpose == Purpose::Umr;
        let latency_sensitive = umr && !general.qp_latency_sensitive_disable;
        let register = if latency_sensitive {
            FAST_PATH_REGISTER
        } else {
            0
        };
        let offset = UAR_SEND + (register << general.log_bf_reg_size);
        let doorbell = backend.doorbell(uar.number, offset)?;
        let cq = Cq::create(backend, 2 * MAX_PENDING, None)?;
        let segments = Ring::new(backend.domain(), wqebbs * SEGMENTS_PER_WQEBB)?;
        let record = DoorbellRecord::new(backend.domain())?;
        let qpc = QpContext {
            st: if umr { SERVICE_UMR } else { SERVICE_RELIABLE },
            pm_state: PATH_MIGRATED,
            // Keeps pause frames on the wire from holding up steering.
            isolate_vl_tc: !umr && general.isolate_vl_tc_new,
            cqn_snd: cq.object.number,
            cqn_rcv: cq.object.number,
            latency_sensitive,
            pd: pd.number,
            log_sq_size: wqebbs.ilog2() as u8,
            ts_format: default_timestamp_format(backend.caps().roce.qp_ts_format),
            rlky: true,
            uar_page: uar.number,
            fre: true,
            rq_type: NO_RECEIVE_QUEUE,
            ..QpContext::ZERO
        };
        let created = backend.create_qp(qpc, &QueueMemory::new(&segments, &record));
        let dependencies = (dependencies.with_object((cq.object.clone(), uar, pd.clone())))
            .with_memory((segments.memory(), record.memory()));
        let object = Object::adopt(backend, created, opcode::DESTROY_QP, dependencies)?;
        let qpn = object.number;
        let steps = [opcode::RST2INIT_QP, opcode::INIT2RTR_QP, opcode::RTR2RTS_QP];
        for (step, qpc) in steps.into_iter().zip(purpose.transitions(qpn, &qpc)) {
            backend.run(&Command::new(step, &ModifyQpIn { qpn, qpc }))?;
        }
        Ok(Qp {
            segments,
            record,
            doorbell,
            cq,
            producer_index: 0,
            last_control: 0,
            posted: 0,
            completed: 0,
            signalled: VecDeque::with_capacity(MAX_PENDING),
            purpose,
            object,
            backend: backend.clone(),
        })
    }

    /// How many WQEs it has ever been given.
    pub fn posted(&self) -> u64 {
        self.posted
    }

    /// How many of those are not known to have completed.
    pub fn pending(&self) -> u64 {
        self.posted - self.completed
    }

    /// Writes a WQE. `flags` is its `fm_ce_se`, `key` the mkey that a UMR changes, and `body` the
    /// segments after its control segment. The card learns of it at the next doorbell.
    #[inline(always)]
    pub fn push(&mut self, opcode: u8, flags: u8, key: u32, body: &[[u8; SEGMENT]]) {
        let wqebbs = (1 + body.len() as u32).div_ceil(SEGMENTS_PER_WQEBB as u32);
        assert!(wqebbs as usize <= MAX_WQEBBS && self.pending() < MAX_PENDING as u64);
        let mut control: [u8; SEGMENT] = ControlSegment {
            index: self.producer_index as u16,
            opcode,
            sqn: self.object.number,
            segments: 1 + body.len() as u8,
            fm_ce_se: flags,
        }
        .to_array();
        RequestKey { key }.encode(&mut control);
        let first = self.producer_index.wrapping_mul(SEGMENTS_PER_WQEBB as u32);
        self.segments.at(first).write(0, &control);
        for (nth, segment) in (1..).zip(body) {
            self.segments.at(first.wrapping_add(nth)).write(0, segment);
        }
        self.posted += 1;
        if flags & SIGNALLED != 0 {
            self.signalled
                .push_back((self.producer_index as u16, self.posted));
        }
        self.producer_index = self.producer_index.wrapping_add(wqebbs);
        self.last_control = u64::from_ne_bytes(std::array::from_fn(|i| control[i]));
    }

    pub fn ring_doorbell(&mut self) {
        // The card may fetch the WQEs as soon as it sees the producer index.
        barrier::to_device();
        self.record.write(QueueRecord::send, self.producer_index);
        self.doorbell.ring(self.last_control);
    }

    /// Waits until the first `count` WQEs have succeeded. The last of them, or a later one,
    /// must be signalled.
    #[inline]
    pub fn wait_for(&mut self, count: u64) -> Result<()> {
        while self.completed < count {
            self.wait_for_cqe()?;
        }
        Ok(())
    }

    fn wait_for_cqe(&mut self) -> Result<()> {
        let (cq, nic) = (&mut self.cq, self.backend.nic());
        let request = self.purpose.request();
        let op_own = match cq.peek() {
            Some(op_own) => op_own,
            None => nic.wait(request, TIMEOUT, || Ok(cq.peek()))?,
        };
        if op_own.opcode() == CQE_SEND_ERROR {
            let cause = cqe::error(cq.next_cqe());
            return Err(nic.protocol_error(format!("{request} failed: {cause}")));
        }
        let wqe_index = cq.next_cqe().field(Cqe::wqe_counter) as u16;
        let awaited = self.signalled.pop_front();
        let Some((_, count)) =
            awaited.filter(|&(index, _)| op_own.opcode() == CQE_SENT && index == wqe_index)
        else {
            return Err(nic.protocol_error(format!("{request} got another's completion")));
        };
        self.completed = count;
        cq.advance(1);
        cq.update_doorbell_record();
        Ok(())
    }

    /// Waits until every WQE has succeeded.
    pub fn finish(&mut self) -> Result<()> {
        self.wait_for(self.posted)
    }
}
