//! Queue pairs (QPs) and their state transitions.
//!
//! RST2INIT_QP takes the rings, CQs, PD and UAR from the QP context. INIT2RTR_QP takes the port,
//! the counter, the RSS settings, and whether VLAN tags and the FCS are stripped.

use std::sync::Arc;

use super::caps;
use super::cq::{CqTable, check_doorbell_record};
use super::layout::{qp_context as context, qp_update};
use super::opcodes::{INIT2RTR_QP, RTR2RTS_QP};
use super::ring::{Ring, WqGeometry};
use super::rq::Rq;
use super::rss::Rss;
use super::sq::{Sq, SqTable};
use super::tables::{Object, Tables};
use crate::device::Host;
use crate::icm::command::{
    Command, CommandResult, Status, ensure, not_modelled, reject_reserved_bits, violation,
};
use crate::icm::space::Icm;
use crate::icm::table::ObjectTable;
use crate::iommu::dma::Dma;
use crate::layout::be32;

const RAW_ETHERNET: u32 = 7;
/// The offset of the QP context in a mailbox. A mask of optional parameters comes before it.
const CONTEXT: usize = 8;

/// The state of a QP, numbered as in its context. One that is in the reset state is not in the table at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Init = 1,
    Rtr = 2,
    Rts = 3,
    /// Send WQEs are flushed, but the QP still receives.
    SqError = 4,
    Error = 6,
}

/// The settings that INIT2RTR_QP gives a QP.
#[derive(Clone, Copy, Default)]
pub struct QpPath {
    pub port: usize,
    pub counter: usize,
    pub blocks_own_multicast: bool,
    pub keeps_vlan: bool,
    pub keeps_fcs: bool,
}

pub struct Qp {
    pub state: State,
    pub pd: u32,
    pub uar: u32,
    /// The send CQN and the receive CQN.
    pub cqs: [u32; 2],
    pub path: QpPath,
    /// The buffer that holds both work queues. A queue of one entry counts as unused, and needs no
    /// memory.
    pub ring: Option<Arc<Ring>>,
    pub rq: Option<Rq>,
    pub rss: Option<Rss>,
    /// The context of its last transition.
    context: Vec<u8>,
}

/// The QPs that are not in the reset state, by QPN.
pub type QpTable = ObjectTable<Box<Qp>>;

/// Lays out the SQ and the RQ in the QP's buffer. The one with the larger stride comes first. With
/// equal strides, the SQ does.
fn geometries(input: &[u8]) -> CommandResult<[WqGeometry; 2]> {
    let [mut send, mut receive] = [
        (context::log_sq_size, context::log_sq_stride),
        (context::log_rq_size, context::log_rq_stride),
    ]
    .map(|(size, stride)| WqGeometry {
        offset: 0,
        log_size: size.get(input),
        log_stride: stride.get(input) + 4,
    });
    ensure!(
        send.log_size.max(receive.log_size) <= caps::LOG_MAX_WQES,
        LimitExceeded,
        "a ring has at most 2^{} entries",
        caps::LOG_MAX_WQES
    );
    ensure!(
        (6..=10).contains(&send.log_stride),
        BadParameter,
        "even an unused send ring has a stride of 64 to 1,024 bytes"
    );
    ensure!(
        1 << (receive.log_stride - 4) <= caps::MAX_RECEIVE_SEGMENTS,
        BadParameter,
        "a receive request has at most {} segments",
        caps::MAX_RECEIVE_SEGMENTS
    );
    if receive.log_stride > send.log_stride {
        send.offset = receive.end();
    } else {
        receive.offset = send.end();
    }
    Ok([send, receive])
}

fn read_context(dma: Dma, command: &Command) -> CommandResult<Vec<u8>> {
    let mut input = command.input(dma, CONTEXT + context::SIZE)?;
    if be32(&input, 0) != 0 {
        return Err(not_modelled("optional parameters"));
    }
    let input = input.split_off(CONTEXT);
    if context::service.get(&input) != RAW_ETHERNET {
        return Err(not_modelled("any QP but a raw Ethernet one"));
    }
    reject_reserved_bits(&context::LAYOUT, &input)?;
    Ok(input)
}

impl QpTable {
    /// Executes RST2INIT_QP.
    pub fn create(
        &mut self,
        dma: Dma,
        icm: &Icm,
        command: &Command,
        tables: &Tables,
        cqs: &CqTable,
        sqs: &mut SqTable,
    ) -> CommandResult {
        let qpn = command.in_mod;
        tables.require(icm, Object::Qp(qpn))?;
        ensure!(
            !self.contains_key(&qpn),
            BadQpState,
            "QP {qpn:#x} is not in reset"
        );
        ensure!(
            !tables.special_qps.contains(&qpn),
            BadResource,
            "QP {qpn:#x} is one of the special QPs"
        );
        let input = read_context(dma, command)?;
        let [pd, uar] = [context::pd, context::uar].map(|field| field.get(&input));
        ensure!(
            (caps::RESERVED_PDS..1 << caps::LOG_MAX_PDS).contains(&pd),
            BadParameter,
            "PD {pd} is reserved or does not exist"
        );
        tables.require_uar(uar)?;
        let cqns = [context::cqn_send, context::cqn_recv].map(|field| field.get(&input));
        cqns.iter().try_for_each(|&cqn| cqs.require(cqn))?;
        let geometries @ [send, receive] = geometries(&input)?;
        let mut qp = Qp {
            state: State::Init,
            pd,
            uar,
            cqs: cqns,
            path: QpPath::default(),
            ring: None,
            rq: None,
            rss: None,
            context: input.clone(),
        };
        let used = geometries.into_iter().filter(|geometry| geometry.is_used());
        if let Some(len) = used.map(WqGeometry::end).max() {
            let fields = [
                context::log_page_size,
                context::mtt_base_addr_h,
                context::mtt_base_addr_l,
            ];
            let ring = Arc::new(Ring::new(tables.mtt(icm, dma), &input, fields, len)?);
            if receive.is_used() {
                let doorbell_record = context::db_rec_addr.get64(&input);
                check_doorbell_record(dma, doorbell_record, 4)?;
                qp.rq = Some(Rq::new(qpn, Arc::clone(&ring), receive, doorbell_record));
            }
            if send.is_used() {
                let prefetches = !context::no_prefetch.is_set(&input);
                let sq = Sq::new(qpn, Arc::clone(&ring), send, prefetches);
                sqs.insert(qpn, sq);
            }
            qp.ring = Some(ring);
        }
        self.insert(qpn, Box::new(qp));
        Ok(())
    }

    fn require(&mut self, qpn: u32) -> CommandResult<&mut Qp> {
        let missing = || violation(Status::BadQpState, format_args!("QP {qpn:#x} is in reset"));
        Ok(self.get_mut(&qpn).ok_or_else(missing)?)
    }

    /// Executes INIT2RTR_QP, RTR2RTS_QP or SQERR2RTS_QP.
    pub fn advance(&mut self, dma: Dma, command: &Command) -> CommandResult {
        let (from, to) = match command.opcode {
            INIT2RTR_QP => (State::Init, State::Rtr),
            RTR2RTS_QP => (State::Rtr, State::Rts),
            _ => (State::SqError, State::Rts),
        };
        let qpn = command.in_mod;
        let qp = self.require(qpn)?;
        ensure!(
            qp.state == from,
            BadQpState,
            "QP {qpn:#x} is in state {:?}, not {from:?}",
            qp.state
        );
        let input = read_context(dma, command)?;
        if from == State::Init {
            let rss = context::rss.is_set(&input).then(|| Rss::new(&input));
            let bad = |text| violation(Status::BadParameter, text);
            qp.rss = rss.transpose().map_err(bad)?;
            qp.path = QpPath {
                port: context::port.get(&input) as usize,
                counter: context::counter.get(&input) as usize,
                blocks_own_multicast: context::src_check_mc_lb.is_set(&input),
                keeps_vlan: context::keep_vlan.is_set(&input),
                keeps_fcs: context::keep_fcs.is_set(&input),
            };
        }
        (qp.state, qp.context) = (to, input);
        Ok(())
    }

    /// Executes QUERY_QP, which Linux sends before RTR2RTS_QP on a card with RoCE v2.
    pub fn query(&mut self, dma: Dma, command: &Command) -> CommandResult {
        let qp = self.require(command.in_mod)?;
        let mut reply = [&[0; CONTEXT], &qp.context[..]].concat();
        context::state.set(&mut reply[CONTEXT..], qp.state as u32);
        command.output(dma, &reply)
    }

    /// Executes UPDATE_QP.
    pub fn update(&mut self, dma: Dma, command: &Command) -> CommandResult {
        let input = command.input(dma, qp_update::SIZE + context::SIZE)?;
        reject_reserved_bits(&qp_update::LAYOUT, &input)?;
        let (path, new) = (
            &mut self.require(command.in_mod)?.path,
            &input[qp_update::SIZE..],
        );
        if qp_update::keep_vlan.is_set(&input) {
            path.keeps_vlan = context::keep_vlan.is_set(new);
        }
        if qp_update::src_check_mc_lb.is_set(&input) {
            path.blocks_own_multicast = context::src_check_mc_lb.is_set(new);
        }
        Ok(())
    }

    /// Executes 2ERR_QP. WQEs that were posted without a doorbell are fetched, so that they are
    /// flushed too.
    pub fn move_to_error(
        &mut self,
        host: &mut Host,
        icm: &Icm,
        qpn: u32,
        tables: &Tables,
        sqs: &mut SqTable,
    ) -> CommandResult {
        tables.require(icm, Object::Qp(qpn))?;
        if let Some(qp) = self.get_mut(&qpn) {
            let was_sending = qp.state == State::Rts;
            qp.state = State::Error;
            if let Some(sq) = sqs.get_mut(&qpn).filter(|_| was_sending) {
                sq.fetch(host);
            }
        }
        Ok(())
    }

    /// Executes 2RST_QP.
    pub fn reset(
        &mut self,
        host: &mut Host,
        icm: &Icm,
        qpn: u32,
        tables: &Tables,
        sqs: &mut SqTable,
    ) -> CommandResult {
        tables.require(icm, Object::Qp(qpn))?;
        sqs.remove(&qpn);
        if let Some(ring) = self.remove(&qpn).and_then(|qp| qp.ring) {
            ring.check_mtt_unchanged(tables.mtt(icm, host.dma), host.report, Object::Qp(qpn));
        }
        Ok(())
    }
}
