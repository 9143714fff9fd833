//! Queue pairs of type REG_UMR: a send queue that only changes memory keys. Also QP1, which
//! Linux opens on every RoCE port. It goes through the same states, but carries no datagram.
//!
//! ```text
//! reset -> init -> ready to receive -> ready to send      any state -> error, or reset
//! ```

use std::ops::Range;

use super::Mlx5;
use super::command::{Call, Outcome, ensure, not_modelled};
use super::layout::{create_qp_in, general, modify_qp_in, object, qpc};
use super::mkey::Domain;
use super::objects::{Kind, Object};
use super::rdma::LOG_SEGMENT;
use super::ring::{Record, Ring};
use super::sq::{BLOCK, Sq};
use super::transmit::Sender;
use super::work_queue::{State, WorkQueue};
use crate::device::Host;
use crate::port::Port;

const QP1: u32 = 0x8;
const REG_UMR: u32 = 0xc;
const MIGRATED: u32 = 3;
const OWN_RECEIVE_QUEUE: u32 = 0;
const NO_RECEIVE_QUEUE: u32 = 3;

/// How far a queue pair has been brought up. An error is in its send queue's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Reset,
    Init,
    ReadyToReceive,
    ReadyToSend,
}

pub struct Qp {
    pub sq: Sq,
    receive_ring: Option<Ring>,
    service: u32,
    phase: Phase,
    /// What it has depended on since its creation.
    uses: Vec<Object>,
}

impl Qp {
    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.sq.queue.overlaps(range) || self.receive_ring.iter().any(|ring| ring.overlaps(range))
    }
}

/// The object that a field names, unless the field is zero.
fn optional(kind: Kind, id: u32) -> Option<Object> {
    (id != 0).then_some((kind, id))
}

fn service_type(context: &[u8]) -> Outcome<u32> {
    let service = qpc::st.get(context);
    if !matches!(service, QP1 | REG_UMR) {
        return Err(not_modelled(format!("service type {service:#x}")));
    }
    ensure!(
        qpc::pm_state.get(context) == MIGRATED,
        BadParameter,
        "a QP without an alternate path is in the migrated state"
    );
    Ok(service)
}

impl Mlx5 {
    /// The receive ring comes first in the list of pages. Also returns how many it takes.
    fn read_receive_ring(&self, call: &Call, service: u32) -> Outcome<(Option<Ring>, usize)> {
        let context = &call.input[create_qp_in::ctx..];
        let (kind, log_size) = (qpc::rq_type.get(context), qpc::log_rq_size.get(context));
        if service == REG_UMR {
            ensure!(
                kind == NO_RECEIVE_QUEUE && log_size == 0,
                BadParameter,
                "a UMR QP has a receive queue of length zero"
            );
            return Ok((None, 0));
        }
        ensure!(self.caps.has(general::roce), BadParameter, "QP1 needs RoCE");
        let log_stride = qpc::log_rq_stride.get(context) + LOG_SEGMENT;
        let log_page = qpc::log_page_size.get(context);
        let pages = 1usize << (log_size + log_stride) >> 12 >> log_page;
        if kind != OWN_RECEIVE_QUEUE || pages == 0 {
            return Err(not_modelled(
                "QP1 without whole pages of receive requests".into(),
            ));
        }
        Ok((
            Some(Ring::part(call, 0, log_size, log_stride, log_page)?),
            pages,
        ))
    }

    pub(super) fn create_qp(&mut self, call: &mut Call) -> Outcome {
        let context = &call.input[create_qp_in::ctx..];
        let service = service_type(context)?;
        let (receive_ring, first) = self.read_receive_ring(call, service)?;
        let log_size = qpc::log_sq_size.get(context);
        ensure!(
            log_size <= self.caps.general(general::log_max_qp_sz),
            BadParameter,
            "2^{log_size} blocks are too many"
        );
        let clock = qpc::ts_format.get(context);
        ensure!(
            clock <= 1,
            BadParameter,
            "this card's QPs lack timestamp format {clock}"
        );
        let log_page = qpc::log_page_size.get(context);
        let ring = Ring::part(call, first, log_size, BLOCK.ilog2(), log_page)?;
        ring.ends_list(call, first)?;
        let queue = WorkQueue::of_queue_pair(
            ring,
            Record::new(call, qpc::dbr_addr.get64(context))?,
            Domain {
                pd: qpc::pd.get(context),
                reserved_key: qpc::rlky.is_set(context),
            },
            qpc::cqn_snd.get(context),
            qpc::user_index.get(context),
        );
        let uar = qpc::uar_page.get(context);
        let latency_sensitive = qpc::latency_sensitive.is_set(context);
        let mut uses = vec![(Kind::Cq, queue.cqn), (Kind::Uar, uar)];
        uses.extend(optional(Kind::Cq, qpc::cqn_rcv.get(context)));
        uses.extend(optional(Kind::Pd, queue.domain.pd));
        uses.extend(optional(Kind::Xrcd, qpc::xrcd.get(context)));
        uses.extend(optional(Kind::Rmp, qpc::srqn_rmpn_xrqn.get(context)));
        let qpn = self.create(call, Kind::Qp, &uses)?;
        let qp = Qp {
            sq: Sq {
                latency_sensitive,
                ..Sq::new(queue, (Kind::Qp, qpn), uar, None, service == REG_UMR)
            },
            receive_ring,
            service,
            phase: Phase::Reset,
            uses,
        };
        self.live.qps.insert(qpn, Box::new(qp));
        Ok(())
    }

    /// Takes a queue pair one step towards sending.
    pub(super) fn advance_qp(&mut self, call: &mut Call, from: Phase, to: Phase) -> Outcome {
        let context = &call.input[modify_qp_in::ctx..];
        let qpn = modify_qp_in::qpn.get(call.input);
        let qp = self.live.qps.named(Kind::Qp, qpn)?;
        let queue = &mut qp.sq.queue;
        ensure!(
            queue.state != State::Error,
            BadResourceState,
            "the QP is in error, and must be reset first"
        );
        ensure!(
            qp.phase == from,
            BadResourceState,
            "the QP is in state {:?}, not {from:?}",
            qp.phase
        );
        ensure!(
            service_type(context)? == qp.service,
            BadParameter,
            "the QP was created with service type {:#x}",
            qp.service
        );
        let cqn = qpc::cqn_snd.get(context);
        ensure!(
            cqn == 0 || cqn == queue.cqn,
            BadParameter,
            "the QP was created on CQ {:#x}, not {cqn:#x}",
            queue.cqn
        );
        if to == Phase::Init {
            let port = qpc::vhca_port_num.get(context);
            ensure!(port == 1, BadParameter, "there is no port {port}");
            // Linux names the PD only here.
            let pd = optional(Kind::Pd, qpc::pd.get(context));
            let pd = pd.unwrap_or((Kind::Pd, queue.domain.pd));
            let mut uses = qp.uses.clone();
            uses.push(pd);
            uses.extend(optional(Kind::QCounter, qpc::counter_set_id.get(context)));
            self.live.registry.relink((Kind::Qp, qpn), &uses)?;
            queue.domain.pd = pd.1;
            queue.domain.reserved_key |= qpc::rlky.is_set(context);
        }
        if to == Phase::ReadyToSend {
            queue.state = State::Ready;
        }
        qp.phase = to;
        Ok(())
    }

    pub(super) fn fail_qp(&mut self, call: &mut Call) -> Outcome {
        let qp = self.live.qps.named(Kind::Qp, object::id.get(call.input))?;
        qp.sq.queue.state = State::Error;
        Ok(())
    }

    /// Requests that were not executed are dropped without a completion.
    pub(super) fn reset_qp(&mut self, call: &mut Call) -> Outcome {
        let qp = self.live.qps.named(Kind::Qp, object::id.get(call.input))?;
        let queue = &mut qp.sq.queue;
        (queue.state, queue.producer, queue.consumer) = (State::Reset, 0, 0);
        qp.sq.forget_requests();
        qp.phase = Phase::Reset;
        Ok(())
    }

    pub(super) fn serve_queue_pairs(&mut self, host: &mut Host, port: &mut Port) -> bool {
        let mut busy = false;
        let has_work = |qp: &Qp| qp.sq.queue.producer != qp.sq.queue.consumer;
        for qpn in self.live.qps.numbers() {
            if !host.faults.hang_umr
                && self.live.qps.get(qpn).is_some_and(|qp| has_work(qp))
                && let Some(mut qp) = self.live.qps.remove(qpn)
            {
                if qp.service == QP1 && qp.sq.queue.state == State::Ready {
                    host.report.unknown_command("sending on QP1".into());
                    qp.sq.queue.state = State::Error;
                }
                let mut sender = Sender {
                    port,
                    frame: &mut Vec::new(),
                    may_echo: false,
                };
                busy |= self.serve_send_queue(host, &mut qp.sq, &mut sender);
                self.live.qps.insert(qpn, qp);
            }
        }
        busy
    }
}
