//! Reliable queue pairs that are connected to themselves, and their RDMA writes and reads.

use super::ethernet::Sender;
use super::send::{execute_request, retire, serve_send_queue};
use super::wqe::{COMPLETE, Failure, fetch, require};
use crate::device::Host;
use crate::mlx5::cq::{LENGTH_ERROR, OPERATION_ERROR};
use crate::mlx5::layout::{
    control_segment as control, data_segment, remote_address_segment as remote,
};
use crate::mlx5::mkey::translate::Remote;
use crate::mlx5::qp::{Connection, QP1};
use crate::mlx5::sq::{self, BLOCK, SEGMENT, Sq};
use crate::mlx5::state::Mlx5;
use crate::mlx5::work_queue::State;
use crate::port::Port;

const WRITE: u32 = 0x08;
const READ: u32 = 0x10;
const REMOTE_ACCESS_ERROR: u8 = 0x13;
const FIRST_DATA: usize = control::SIZE + remote::SIZE;
/// The requests that one queue pair executes in one step.
const BUDGET: usize = 256;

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

pub fn serve_loopback(
    dev: &mut Mlx5,
    host: &mut Host,
    sq: &mut Sq,
    connection: &mut Connection,
    sender: &mut Sender,
) -> bool {
    if sq.queue.state == State::Error || host.faults.send_error.is_some() {
        return serve_send_queue(dev, host, sq, sender);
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
        if dev.late_reads && fetched.is_ok() && opcode == READ && !is_covered(host, sq) {
            break;
        }
        let result = fetched.and_then(|()| match opcode {
            WRITE | READ => execute_rdma(dev, host, sq, connection, opcode == WRITE),
            _ => execute_request(dev, host, sq, sender).map(drop),
        });
        retire(dev, host, sq, result.err());
        if dev.late_reads && is_signalled(&sq.request) {
            break;
        }
    }
    before != sq.queue.consumer
}

fn execute_rdma(
    dev: &mut Mlx5,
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

    let (gvmi, dma, domain) = (dev.caps.gvmi(), host.dma, sq.queue.domain);
    let (keys, icm) = (&dev.objects.mkeys, &mut dev.objects.steering.icm);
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
            dev.watched.check(
                host,
                address,
                &dev.objects.steering,
                &dev.objects.vxlan_ports,
            );
        }
        Remote::Host(parts) => parts
            .into_iter()
            .try_for_each(|(path, bus, part)| dma.write_on(path, bus, &message[part]))?,
    }
    Ok(())
}

pub fn serve_queue_pairs(dev: &mut Mlx5, host: &mut Host, port: &mut Port) -> bool {
    let mut busy = false;
    for qpn in dev.objects.qps.numbers() {
        if !host.faults.hang_umr
            && dev.objects.qps.get(qpn).is_some_and(|qp| qp.has_work())
            && let Some(mut qp) = dev.objects.qps.remove(qpn)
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
            busy |= match &mut qp.connection {
                Some(connection) => serve_loopback(dev, host, &mut qp.sq, connection, &mut sender),
                None => serve_send_queue(dev, host, &mut qp.sq, &mut sender),
            };
            dev.objects.qps.insert(qpn, qp);
        }
    }
    busy
}
