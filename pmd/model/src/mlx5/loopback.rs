//! Reliable queue pairs that are connected to themselves, and their RDMA writes and reads.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::Mlx5;
use super::command::{Outcome, ensure, not_modelled};
use super::cq::{LENGTH_ERROR, OPERATION_ERROR};
use super::layout::{
    control_segment as control, data_segment, general, qpc, rdma, remote_address_segment as remote,
};
use super::mkey::access::Remote;
use super::send::{COMPLETE, Failure, fetch, require};
use super::sq::{self, BLOCK, SEGMENT, Sq};
use super::transmit::Sender;
use super::work_queue::State;
use crate::device::Host;

const WRITE: u32 = 0x08;
const READ: u32 = 0x10;
const REMOTE_ACCESS_ERROR: u8 = 0x13;
/// 256 to 4,096 bytes.
const MTUS: RangeInclusive<u32> = 1..=5;
const FIRST_DATA: usize = control::SIZE + remote::SIZE;
/// The requests that one queue pair executes in one step.
const BUDGET: usize = 256;

#[derive(Default)]
pub struct Connection {
    takes_reads: bool,
    takes_writes: bool,
    log_longest_message: u32,
    /// The address and length, if the last request wrote to ICM.
    unflushed: Option<(u64, usize)>,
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

/// The local side of a request.
enum Piece<'a> {
    Inline(&'a [u8]),
    Buffer { key: u32, address: u64, len: usize },
}

impl Piece<'_> {
    fn len(&self) -> usize {
        match self {
            Piece::Inline(bytes) => bytes.len(),
            Piece::Buffer { len, .. } => *len,
        }
    }
}

fn pieces(mut segments: &[u8]) -> Result<Vec<Piece<'_>>, Failure> {
    let mut pieces = Vec::new();
    while !segments.is_empty() {
        let len = data_segment::byte_count.get(segments) as usize;
        let mut used = SEGMENT;
        if data_segment::inline.is_set(segments) {
            used = (4 + len).next_multiple_of(SEGMENT);
            require!(
                used <= segments.len(),
                OPERATION_ERROR,
                "{len} inline bytes reach past its end"
            );
            pieces.push(Piece::Inline(&segments[4..4 + len]));
        } else {
            pieces.push(Piece::Buffer {
                key: data_segment::lkey.get(segments),
                address: data_segment::addr.get64(segments),
                // Zero stands for 2 GiB.
                len: if len == 0 { 1 << 31 } else { len },
            });
        }
        segments = &segments[used..];
    }
    Ok(pieces)
}

fn is_signalled(request: &[u8]) -> bool {
    control::completion_mode.get(request) >= COMPLETE
}

/// Whether a completion will cover the current request.
fn is_covered(host: &Host, sq: &Sq) -> bool {
    let queue = &sq.queue;
    let (mut ahead, mut request) = (0, [0; BLOCK]);
    while ahead < u32::from(queue.producer.wrapping_sub(queue.consumer)) {
        let address = queue.ring.entry(u32::from(queue.consumer) + ahead);
        if host.dma.read(address, &mut request).is_err() || is_signalled(&request) {
            return true;
        }
        ahead += u32::from(sq::blocks(&request));
    }
    false
}

impl Mlx5 {
    /// Checks the context of INIT2RTR_QP.
    pub(super) fn check_loopback(&self, context: &[u8], qpn: u32) -> Outcome {
        let peer = qpc::remote_qpn.get(context);
        if !qpc::fl.is_set(context) {
            return Err(not_modelled("an RC QP without force loopback".into()));
        }
        if peer != qpn {
            return Err(not_modelled(format!("QP {qpn:#x} connected to {peer:#x}")));
        }
        let (allowed, state) = match self.vport.roce {
            true => (self.caps.rdma(rdma::fl_rc_qp_when_roce_enabled) != 0, "on"),
            false => (
                self.caps.rdma(rdma::fl_rc_qp_when_roce_disabled) != 0
                    || self.caps.has(general::fl_rc_qp_when_roce_disabled),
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
            log_message <= self.caps.general(general::log_max_msg),
            BadParameter,
            "messages of 2^{log_message} bytes are too long"
        );
        Ok(())
    }

    pub(super) fn serve_loopback(
        &mut self,
        host: &mut Host,
        sq: &mut Sq,
        connection: &mut Connection,
        sender: &mut Sender,
    ) -> bool {
        if sq.queue.state == State::Error || host.faults.send_error.is_some() {
            return self.serve_send_queue(host, sq, sender);
        }
        let before = sq.queue.consumer;
        for _ in 0..BUDGET {
            if sq.queue.consumer == sq.queue.producer || sq.queue.state == State::Error {
                break;
            }
            while connection.syncs.front() == Some(&sq.queue.consumer) {
                connection.syncs.pop_front();
            }
            let fetched = fetch(host, sq);
            let opcode = control::opcode.get(&sq.request);
            if self.late_reads && fetched.is_ok() && opcode == READ && !is_covered(host, sq) {
                break;
            }
            let result = fetched.and_then(|()| match opcode {
                WRITE | READ => self.execute_rdma(host, sq, connection, opcode == WRITE),
                _ => self.execute_request(host, sq, sender).map(drop),
            });
            self.retire(host, sq, result.err());
            if self.late_reads && is_signalled(&sq.request) {
                break;
            }
        }
        before != sq.queue.consumer
    }

    fn execute_rdma(
        &mut self,
        host: &mut Host,
        sq: &mut Sq,
        connection: &mut Connection,
        write: bool,
    ) -> Result<(), Failure> {
        sq.unfenced
            .reach(sq.queue.consumer, control::fence.is_set(&sq.request));
        let request = &sq.request[..control::ds.get(&sq.request) as usize * SEGMENT];
        require!(
            request.len() >= FIRST_DATA && !control::opmod.is_set(request),
            OPERATION_ERROR,
            "it lacks a remote address, or has an opcode modifier"
        );
        let pieces = pieces(&request[FIRST_DATA..])?;
        let len: usize = pieces.iter().map(Piece::len).sum();
        require!(
            len <= 1 << connection.log_longest_message,
            LENGTH_ERROR,
            "it moves {len} bytes, and the QP's log_msg_max is {}",
            connection.log_longest_message
        );
        let (allowed, right) = match write {
            true => (connection.takes_writes, "rwe"),
            false => (connection.takes_reads, "rre"),
        };
        require!(allowed, REMOTE_ACCESS_ERROR, "the QP lacks {right}");
        if len == 0 {
            return Ok(());
        }

        let (gvmi, dma, domain) = (self.gvmi(), host.dma, sq.queue.domain);
        let (keys, icm) = (&self.live.mkeys, &mut self.live.steering.icm);
        let target = &request[control::SIZE..];
        let (key, address) = (remote::rkey.get(target), remote::raddr.get64(target));
        let target = keys
            .locate_remote(domain.pd, key, address, len, write)
            .map_err(|denied| Failure::new(REMOTE_ACCESS_ERROR, denied))?;
        let mut message = vec![0; len];
        if !write {
            match &target {
                Remote::Icm(address) => icm.read(*address, &mut message),
                Remote::Host(parts) => parts.iter().try_for_each(|(path, bus, part)| {
                    dma.read_on(*path, *bus, &mut message[part.clone()])
                })?,
            }
        }
        let mut rest = &mut message[..];
        for piece in pieces {
            let bytes;
            (bytes, rest) = rest.split_at_mut(piece.len());
            match (piece, write) {
                (Piece::Inline(inline), true) => bytes.copy_from_slice(inline),
                (Piece::Inline(_), false) => {
                    return Err(Failure::new(OPERATION_ERROR, "a read cannot be inline"));
                }
                (Piece::Buffer { key, address, .. }, true) => {
                    keys.read(dma, domain, key, address, bytes)?
                }
                (Piece::Buffer { key, address, .. }, false) => {
                    keys.write(dma, domain, key, address, bytes)?
                }
            }
        }
        let unflushed = connection.unflushed.take();
        match target {
            Remote::Icm(address) if !write && unflushed == Some((address, len)) => {
                host.report.counters.flushed_steering_writes += 1;
            }
            _ if !write => {}
            Remote::Icm(address) => {
                host.report.counters.steering_writes += 1;
                connection.unflushed = Some((address, len));
                // The card stores whatever it is given, so the request itself succeeds.
                if let Err(text) = icm.write(address, &message, gvmi, connection.syncs.len()) {
                    host.report.violation(text);
                }
                self.check_watched_frames(host, address);
            }
            Remote::Host(parts) => parts
                .into_iter()
                .try_for_each(|(path, bus, part)| dma.write_on(path, bus, &message[part]))?,
        }
        Ok(())
    }
}
