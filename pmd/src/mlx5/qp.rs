//! A queue pair whose requests work on the card itself.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::backend::alloc_uar;
use super::backend::{Backend, Command};
use super::backend::{Dependencies, Object, QueueMemory};
use super::layout::descriptors::*;
use super::layout::interface::{FAST_PATH_REGISTER, UAR_SEND};
use super::layout::opcode;
use super::layout::qp::*;
use super::layout::queues::default_timestamp_format;
use super::path::{CompletionQueue, decode_error};
use crate::bus::{Doorbell, barrier};
use crate::datapath::DoorbellRecord;
use crate::error::Result;
use crate::layout::{Layout, Value};
use crate::mem::Ring;

/// The most requests that are pending at once.
const ROOM: usize = 32;
/// Every request gets room for this many blocks.
const REQUEST_BLOCKS: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// It changes keys.
    Umr,
    /// It is connected to itself, and writes and reads the card's memory.
    Steering,
}

impl Purpose {
    fn request(self) -> &'static str {
        match self {
            Purpose::Umr => "a UMR request",
            Purpose::Steering => "a write of steering entries",
        }
    }

    /// The contexts that take the queue pair to its three further states.
    fn states(self, qpn: u32, created: &QpContext) -> [QpContext; 3] {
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

/// After any failure it is good only for destroying, which ends its pending requests.
pub(super) struct QueuePair {
    segments: Ring<SEGMENT>,
    record: DoorbellRecord,
    doorbell: Doorbell<u64>,
    cq: CompletionQueue,
    /// The next block, and the start of the last request.
    head: u32,
    last: u64,
    /// Counts of requests. A completion also stands for every request before its own.
    posted: u64,
    completed: u64,
    /// The first block of each pending request that asked for a completion, and the count up to it.
    signalled: VecDeque<(u16, u64)>,
    purpose: Purpose,
    pub object: Object,
    backend: Arc<dyn Backend>,
}

impl QueuePair {
    /// One that is ready for requests, and keeps `needs` until the card has let go of it.
    pub fn create(
        backend: &Arc<dyn Backend>,
        pd: &Arc<Object>,
        purpose: Purpose,
        dependencies: Dependencies,
    ) -> Result<QueuePair> {
        let (general, blocks) = (&backend.caps().general, ROOM * REQUEST_BLOCKS);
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
        let cq = CompletionQueue::create(backend, 2 * ROOM, false)?;
        let segments = Ring::new(backend.domain(), blocks * BLOCK_SEGMENTS as usize)?;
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
            log_sq_size: blocks.ilog2() as u8,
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
        for (step, qpc) in steps.into_iter().zip(purpose.states(qpn, &qpc)) {
            backend.run(&Command::new(step, &ModifyQpIn { qpn, qpc }))?;
        }
        Ok(QueuePair {
            segments,
            record,
            doorbell,
            cq,
            head: 0,
            last: 0,
            posted: 0,
            completed: 0,
            signalled: VecDeque::with_capacity(ROOM),
            purpose,
            object,
            backend: backend.clone(),
        })
    }

    /// How many requests it has ever been given.
    pub fn posted(&self) -> u64 {
        self.posted
    }

    /// How many of those are not known to have completed.
    pub fn pending(&self) -> u64 {
        self.posted - self.completed
    }

    /// Adds a request, given its `fm_ce_se`, the key that it is about if any, and the whole
    /// segments that follow its control segment. The card learns of it by [`ring`](Self::ring).
    #[inline(always)]
    pub fn push(&mut self, opcode: u8, flags: u8, key: u32, body: &[[u8; SEGMENT]]) {
        let blocks = (1 + body.len() as u32).div_ceil(BLOCK_SEGMENTS);
        assert!(blocks as usize <= REQUEST_BLOCKS && self.pending() < ROOM as u64);
        let mut control: [u8; SEGMENT] = ControlSegment {
            index: self.head as u16,
            opcode,
            sqn: self.object.number,
            segments: 1 + body.len() as u8,
            fm_ce_se: flags,
        }
        .to_array();
        RequestKey { key }.encode(&mut control);
        let first = self.head.wrapping_mul(BLOCK_SEGMENTS);
        self.segments.at(first).write(0, &control);
        for (nth, segment) in (1..).zip(body) {
            self.segments.at(first.wrapping_add(nth)).write(0, segment);
        }
        self.posted += 1;
        if flags & SIGNALLED != 0 {
            self.signalled.push_back((self.head as u16, self.posted));
        }
        self.head = self.head.wrapping_add(blocks);
        self.last = u64::from_ne_bytes(std::array::from_fn(|i| control[i]));
    }

    pub fn ring(&mut self) {
        // The card may fetch the requests as soon as it sees the counter.
        barrier::to_device();
        self.record.publish(QueueRecord::send, self.head);
        self.doorbell.ring(self.last);
    }

    /// Waits until the first `count` requests have succeeded. The last of them, or a later one,
    /// must have asked for a completion.
    #[inline]
    pub fn wait_for(&mut self, count: u64) -> Result<()> {
        while self.completed < count {
            self.take_completion()?;
        }
        Ok(())
    }

    fn take_completion(&mut self) -> Result<()> {
        let (cq, function) = (&mut self.cq, self.backend.nic());
        let request = self.purpose.request();
        let op_own = match cq.peek() {
            Some(op_own) => op_own,
            None => function.wait(request, TIMEOUT, || Ok(cq.peek()))?,
        };
        if op_own.opcode() == CQE_SEND_ERROR {
            let cause = decode_error(cq.slot());
            return Err(function.protocol_error(format!("{request} failed: {cause}")));
        }
        let start = cq.slot().field(Cqe::wqe_counter) as u16;
        let awaited = self.signalled.pop_front();
        let Some((_, count)) = awaited.filter(|one| (CQE_SENT, one.0) == (op_own.opcode(), start))
        else {
            return Err(function.protocol_error(format!("{request} got another's completion")));
        };
        self.completed = count;
        cq.advance(1);
        cq.publish();
        Ok(())
    }

    /// The same for every request.
    pub fn finish(&mut self) -> Result<()> {
        self.wait_for(self.posted)
    }
}
