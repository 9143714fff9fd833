//! Queue pairs. One of type REG_UMR is a send queue that only changes memory keys. A reliable one
//! (RC) is [connected to itself](super::loopback). QP1, which Linux opens on every RoCE port, goes
//! through the same states, but carries no datagram.
//!
//! ```text
//! reset -> init -> ready to receive -> ready to send      any state -> error, or reset
//! ```

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use super::caps::Caps;
use super::command::{Call, Outcome, ensure, not_modelled};
use super::layout::{create_qp_in, general, modify_qp_in, object, qpc, rdma};
use super::mkey::access::Domain;
use super::registry::{Kind, Object, Registry};
use super::ring::{LOG_SEGMENT, Record, Ring};
use super::sq::{BLOCK, Sq};
use super::table::ObjectTable;
use super::umem::{self, UmemTable};
use super::work_queue::{State, WorkQueue};

const RELIABLE: u32 = 0x0;
pub const QP1: u32 = 0x8;
const REG_UMR: u32 = 0xc;
const MIGRATED: u32 = 3;
const OWN_RECEIVE_QUEUE: u32 = 0;
const NO_RECEIVE_QUEUE: u32 = 3;
/// 256 to 4,096 bytes.
const MTUS: RangeInclusive<u32> = 1..=5;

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
    pub service: u32,
    phase: Phase,
    /// A reliable one has it from RST2INIT_QP on.
    pub connection: Option<Connection>,
    /// What it has depended on since its creation.
    uses: Vec<Object>,
}

/// The QPs of a function, by QPN.
pub type QpTable = ObjectTable<Box<Qp>>;

impl Qp {
    pub fn has_work(&self) -> bool {
        self.sq.queue.producer != self.sq.queue.consumer
    }

    /// Whether it may still have RDMA writes to execute.
    pub fn is_writing(&self) -> bool {
        self.connection.is_some() && self.has_work()
    }

    /// A SYNC_STEERING comes after all that has been posted.
    pub fn note_sync(&mut self) {
        if self.has_work()
            && let Some(connection) = &mut self.connection
        {
            connection.syncs.push_back(self.sq.queue.producer);
        }
    }

    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.sq.queue.overlaps(range) || self.receive_ring.iter().any(|ring| ring.overlaps(range))
    }
}

/// The object that a field names, unless the field is zero.
fn optional(kind: Kind, id: u32) -> Option<Object> {
    (id != 0).then_some((kind, id))
}

/// Drivers name the path's state of a reliable QP only until it is initialised.
fn service_type(context: &[u8], initialised: bool) -> Outcome<u32> {
    let service = qpc::st.get(context);
    if !matches!(service, RELIABLE | QP1 | REG_UMR) {
        return Err(not_modelled(format!("service type {service:#x}")));
    }
    ensure!(
        qpc::pm_state.get(context) == MIGRATED || (service == RELIABLE && initialised),
        BadParameter,
        "a QP without an alternate path is in the migrated state"
    );
    Ok(service)
}

#[derive(Default)]
pub struct Connection {
    pub takes_reads: bool,
    pub takes_writes: bool,
    pub log_longest_message: u32,
    /// The address and length, if the last request wrote to ICM.
    pub unflushed: Option<(u64, usize)>,
    /// Where the producer stood at each SYNC_STEERING that the consumer has not reached yet.
    pub syncs: VecDeque<u16>,
}

impl Connection {
    /// Takes the rights from the context of RST2INIT_QP.
    pub fn new(context: &[u8]) -> Connection {
        Connection {
            takes_reads: qpc::rre.is_set(context),
            takes_writes: qpc::rwe.is_set(context),
            ..Connection::default()
        }
    }

    /// Takes the path from the context of INIT2RTR_QP.
    pub fn connect(&mut self, context: &[u8]) {
        self.log_longest_message = qpc::log_msg_max.get(context);
    }
}

/// Checks the context of INIT2RTR_QP.
pub fn check_loopback(context: &[u8], qpn: u32, caps: &Caps, roce_enabled: bool) -> Outcome {
    let peer = qpc::remote_qpn.get(context);
    if !qpc::fl.is_set(context) {
        return Err(not_modelled("an RC QP without force loopback".into()));
    }
    if peer != qpn {
        return Err(not_modelled(format!("QP {qpn:#x} connected to {peer:#x}")));
    }
    let (allowed, state) = match roce_enabled {
        true => (caps.rdma(rdma::fl_rc_qp_when_roce_enabled) != 0, "on"),
        false => (
            caps.rdma(rdma::fl_rc_qp_when_roce_disabled) != 0
                || caps.has(general::fl_rc_qp_when_roce_disabled),
            "off",
        ),
    };
    ensure!(
        allowed,
        BadParameter,
        "this card has no force loopback while RoCE is {state}"
    );
    let (mtu, log_message) = (qpc::mtu.get(context), qpc::log_msg_max.get(context));
    ensure!(MTUS.contains(&mtu), BadParameter, "there is no MTU {mtu}");
    ensure!(
        log_message <= caps.general(general::log_max_msg),
        BadParameter,
        "messages of 2^{log_message} bytes are too long"
    );
    Ok(())
}

/// The logarithms of the receive ring's entries and of their size, if there is one.
fn receive_shape(context: &[u8], service: u32, caps: &Caps) -> Outcome<Option<(u32, u32)>> {
    let (kind, log_size) = (qpc::rq_type.get(context), qpc::log_rq_size.get(context));
    let absent = kind == NO_RECEIVE_QUEUE && log_size == 0;
    ensure!(
        service != REG_UMR || absent,
        BadParameter,
        "a UMR QP has a receive queue of length zero"
    );
    ensure!(
        service != QP1 || caps.has(general::roce),
        BadParameter,
        "QP1 needs RoCE"
    );
    if !absent && kind != OWN_RECEIVE_QUEUE {
        return Err(not_modelled(format!("a QP with rq_type {kind}")));
    }
    Ok((!absent).then(|| (log_size, qpc::log_rq_stride.get(context) + LOG_SEGMENT)))
}

/// The receive ring and the send ring, which follows it in their buffer.
fn parse_rings(
    call: &Call,
    service: u32,
    uses: &mut Vec<Object>,
    caps: &Caps,
    umems: &mut UmemTable,
) -> Outcome<(Option<Ring>, Ring)> {
    let context = &call.input[create_qp_in::ctx..];
    let receive = receive_shape(context, service, caps)?;
    let log_size = qpc::log_sq_size.get(context);
    ensure!(
        log_size <= caps.general(general::log_max_qp_sz),
        BadParameter,
        "2^{log_size} blocks are too many"
    );
    let receive_len = receive.map_or(0, |(log_size, log_stride)| 1 << (log_size + log_stride));
    let len = receive_len + ((BLOCK as u64) << log_size);
    let ((pages, start), log_page) = if create_qp_in::wq_umem_valid.is_set(call.input) {
        let id = create_qp_in::wq_umem_id.get(call.input);
        let offset = create_qp_in::wq_umem_offset.get64(call.input);
        uses.push((Kind::Umem, id));
        let umem = umems.named(Kind::Umem, id)?;
        (umem.locate(offset, len)?, umem::LOG_PAGE)
    } else {
        let log_page = qpc::log_page_size.get(context) + 12;
        ((Ring::listed(call, len, log_page)?, 0), log_page)
    };
    let ring = |start, (log_size, log_stride)| {
        Ring::within(call, (&pages, log_page), start, log_size, log_stride)
    };
    Ok((
        receive.map(|shape| ring(start, shape)).transpose()?,
        ring(start + receive_len, (log_size, BLOCK.ilog2()))?,
    ))
}

fn parse_doorbell_record(
    call: &Call,
    uses: &mut Vec<Object>,
    umems: &mut UmemTable,
) -> Outcome<Record> {
    let context = &call.input[create_qp_in::ctx..];
    let mut address = qpc::dbr_addr.get64(context);
    if qpc::dbr_umem_valid.is_set(context) {
        let id = qpc::dbr_umem_id.get(context);
        uses.push((Kind::Umem, id));
        let (pages, start) = umems.named(Kind::Umem, id)?.locate(address, 8)?;
        address = pages[0] + start;
    }
    Record::new(call, address)
}

impl QpTable {
    pub fn create(
        &mut self,
        call: &mut Call,
        caps: &Caps,
        registry: &mut Registry,
        umems: &mut UmemTable,
    ) -> Outcome {
        let context = &call.input[create_qp_in::ctx..];
        let service = service_type(context, false)?;
        let mut uses = Vec::new();
        let (receive_ring, ring) = parse_rings(call, service, &mut uses, caps, umems)?;
        ensure!(
            !qpc::isolate_vl_tc.is_set(context) || caps.has(general::isolate_vl_tc_new),
            BadParameter,
            "this card cannot isolate a QP"
        );
        let clock = qpc::ts_format.get(context);
        ensure!(
            clock <= 1,
            BadParameter,
            "this card's QPs lack timestamp format {clock}"
        );
        let queue = WorkQueue::of_queue_pair(
            ring,
            parse_doorbell_record(call, &mut uses, umems)?,
            Domain {
                pd: qpc::pd.get(context),
                reserved_key: qpc::rlky.is_set(context),
            },
            qpc::cqn_snd.get(context),
            qpc::user_index.get(context),
        );
        let uar = qpc::uar_page.get(context);
        let latency_sensitive = qpc::latency_sensitive.is_set(context);
        uses.extend([(Kind::Cq, queue.cqn), (Kind::Uar, uar)]);
        uses.extend(optional(Kind::Cq, qpc::cqn_rcv.get(context)));
        uses.extend(optional(Kind::Pd, queue.domain.pd));
        uses.extend(optional(Kind::Xrcd, qpc::xrcd.get(context)));
        uses.extend(optional(Kind::Rmp, qpc::srqn_rmpn_xrqn.get(context)));
        let qpn = registry.create(call, Kind::Qp, &uses, caps)?;
        let qp = Qp {
            sq: Sq {
                latency_sensitive,
                ..Sq::new(queue, (Kind::Qp, qpn), uar, None, service != QP1)
            },
            receive_ring,
            service,
            phase: Phase::Reset,
            connection: None,
            uses,
        };
        self.insert(qpn, Box::new(qp));
        Ok(())
    }

    /// Takes a queue pair one step towards sending.
    pub fn advance(
        &mut self,
        call: &mut Call,
        from: Phase,
        to: Phase,
        caps: &Caps,
        registry: &mut Registry,
        roce_enabled: bool,
    ) -> Outcome {
        let context = &call.input[modify_qp_in::ctx..];
        let qpn = modify_qp_in::qpn.get(call.input);
        let loopback = check_loopback(context, qpn, caps, roce_enabled);
        let qp = self.named(Kind::Qp, qpn)?;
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
            service_type(context, to != Phase::Init)? == qp.service,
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
            registry.relink((Kind::Qp, qpn), &uses)?;
            queue.domain.pd = pd.1;
            queue.domain.reserved_key |= qpc::rlky.is_set(context);
            qp.connection = (qp.service == RELIABLE).then(|| Connection::new(context));
        }
        if let (Phase::ReadyToReceive, Some(connection)) = (to, &mut qp.connection) {
            loopback?;
            connection.connect(context);
        }
        if to == Phase::ReadyToSend {
            queue.state = State::Ready;
        }
        qp.phase = to;
        Ok(())
    }

    pub fn move_to_error(&mut self, call: &mut Call) -> Outcome {
        let qp = self.named(Kind::Qp, object::id.get(call.input))?;
        qp.sq.queue.state = State::Error;
        Ok(())
    }

    /// Requests that were not executed are dropped without a completion.
    pub fn reset(&mut self, call: &mut Call) -> Outcome {
        let qp = self.named(Kind::Qp, object::id.get(call.input))?;
        let queue = &mut qp.sq.queue;
        (queue.state, queue.producer, queue.consumer) = (State::Reset, 0, 0);
        qp.sq.forget_requests();
        (qp.phase, qp.connection) = (Phase::Reset, None);
        Ok(())
    }

    /// Whether any QP still has RDMA WRITEs to execute.
    pub fn has_pending_writes(&self) -> bool {
        self.find(|qp| qp.is_writing()).is_some()
    }
}
