//! A queue pair whose requests work on the card itself, each with a completion.

use std::sync::Arc;
use std::time::Duration;

use super::card::allocate;
use super::firmware::{BAR, Command, Firmware};
use super::layout::descriptors::*;
use super::layout::interface::{FAST_PATH_REGISTER, UAR_SEND};
use super::layout::qp::*;
use super::layout::queues::default_timestamp_format;
use super::layout::{PAGE, opcode};
use super::object::{Needs, Object};
use super::path::{CompletionQueue, decode_error};
use crate::bus::{Doorbell, barrier};
use crate::error::Result;
use crate::layout::{Layout, Value};
use crate::mem::Ring;
use crate::queue::Record;

/// The most requests that are pending at once.
pub(super) const DEPTH: usize = 16;
/// Every request gets room for this many blocks.
const REQUEST_BLOCKS: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(10);

/// After any failure it is good only for destroying, which ends its pending requests.
pub(super) struct QueuePair {
    segments: Ring<SEGMENT>,
    record: Record,
    doorbell: Doorbell<u64>,
    cq: CompletionQueue,
    /// The next block, and the first block of each pending request, indexed like the completions.
    head: u32,
    starts: [u16; DEPTH],
    posted: u32,
    pub object: Object,
    firmware: Arc<Firmware>,
}

impl QueuePair {
    /// One that is ready for UMR requests, and keeps `needs` until the card has let go of it.
    pub fn for_umr(firmware: &Arc<Firmware>, pd: &Arc<Object>, needs: Needs) -> Result<QueuePair> {
        let (general, blocks) = (&firmware.facts.general, DEPTH * REQUEST_BLOCKS);
        let uar = allocate(firmware, opcode::ALLOC_UAR, opcode::DEALLOC_UAR)?;
        let latency_sensitive = !general.qp_latency_sensitive_disable;
        let register = if latency_sensitive {
            FAST_PATH_REGISTER
        } else {
            0
        };
        let offset =
            general.uar_offset(uar.number) + UAR_SEND + (register << general.log_bf_reg_size);
        let doorbell = Doorbell::new(&firmware.function, BAR, offset)?;
        let cq = CompletionQueue::create(firmware, 2 * DEPTH, false)?;
        let segments = Ring::new(&firmware.domain, blocks * BLOCK_SEGMENTS as usize)?;
        let record = Record::new(&firmware.domain)?;
        let shared = QpContext {
            st: SERVICE_UMR,
            pm_state: PATH_MIGRATED,
            cqn_snd: cq.object.number,
            cqn_rcv: cq.object.number,
            ..QpContext::ZERO
        };
        let qpc = QpContext {
            latency_sensitive,
            pd: pd.number,
            log_sq_size: blocks.ilog2() as u8,
            ts_format: default_timestamp_format(firmware.facts.qp_ts_format),
            rlky: true,
            uar_page: uar.number,
            fre: true,
            dbr_addr: record.address(),
            rq_type: NO_RECEIVE_QUEUE,
            ..shared
        };
        let create =
            Command::new(opcode::CREATE_QP, &CreateQpIn { qpc }).addresses(segments.pages(PAGE));
        let needs = (needs.parent((cq.object.clone(), uar, pd.clone())))
            .memory((segments.memory(), record.memory()));
        let object = Object::create(firmware, &create, opcode::DESTROY_QP, needs)?;
        for step in [opcode::RST2INIT_QP, opcode::INIT2RTR_QP, opcode::RTR2RTS_QP] {
            let first = step == opcode::RST2INIT_QP;
            let qpc = QpContext {
                pd: pd.number,
                mtu: MTU_4096,
                log_msg_max: 12,
                log_ack_req_freq: 8,
                port: first.into(),
                rlky: first,
                ..shared
            };
            let qpn = object.number;
            firmware.run(&Command::new(step, &ModifyQpIn { qpn, qpc }))?;
        }
        Ok(QueuePair {
            segments,
            record,
            doorbell,
            cq,
            head: 0,
            starts: [0; DEPTH],
            posted: 0,
            object,
            firmware: firmware.clone(),
        })
    }

    /// Waits until the next request can be posted, and returns its place among [`DEPTH`]. The
    /// request that last had that place has completed.
    pub fn reserve(&mut self) -> Result<usize> {
        self.wait_for(DEPTH - 1)?;
        Ok(self.posted as usize % DEPTH)
    }

    /// Posts a request about `key`, given the whole segments that follow its control segment.
    pub fn post(&mut self, opcode: u8, key: u32, body: &[u8]) -> Result<()> {
        let (place, body) = (self.reserve()?, body.as_chunks::<SEGMENT>().0);
        let blocks = (1 + body.len() as u32).div_ceil(BLOCK_SEGMENTS);
        assert!(blocks as usize <= REQUEST_BLOCKS);
        let mut control: [u8; SEGMENT] = ControlSegment {
            index: self.head as u16,
            opcode,
            sqn: self.object.number,
            segments: 1 + body.len() as u8,
            fm_ce_se: SIGNALLED | SMALL_FENCE,
        }
        .to_array();
        RequestKey { key }.encode(&mut control);
        let first = self.head.wrapping_mul(BLOCK_SEGMENTS);
        for (nth, segment) in (0..).zip([&control].into_iter().chain(body)) {
            self.segments.at(first.wrapping_add(nth)).write(0, segment);
        }
        self.starts[place] = self.head as u16;
        (self.head, self.posted) = (self.head.wrapping_add(blocks), self.posted.wrapping_add(1));
        // The card may fetch the request as soon as it sees the counter.
        barrier::to_device();
        self.record.publish(QueueRecord::send, self.head);
        (self.doorbell).ring(u64::from_ne_bytes(std::array::from_fn(|i| control[i])));
        Ok(())
    }

    /// Waits until every request has succeeded.
    pub fn finish(&mut self) -> Result<()> {
        self.wait_for(0)
    }

    fn wait_for(&mut self, pending: usize) -> Result<()> {
        let (cq, function) = (&mut self.cq, &self.firmware.function);
        while self.posted.wrapping_sub(cq.next) as usize > pending {
            let op_own = function.wait("a UMR request", TIMEOUT, || Ok(cq.peek()))?;
            let (slot, awaited) = (cq.slot(), self.starts[cq.next as usize % DEPTH]);
            if op_own.opcode() == CQE_SEND_ERROR {
                let cause = decode_error(slot);
                return Err(function.protocol_error(format!("a UMR request failed: {cause}")));
            } else if (op_own.opcode(), slot.field(Cqe::wqe_counter)) != (CQE_SENT, awaited.into())
            {
                return Err(function.protocol_error("a UMR request got another's completion"));
            }
            cq.advance(1);
            cq.publish();
        }
        Ok(())
    }
}
