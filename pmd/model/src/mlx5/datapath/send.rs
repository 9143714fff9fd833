//! Executing a send queue's requests, and completing them.

use super::ethernet::{FIRST_DATA, Sender, send_large, send_many, send_one};
use super::lag::{Partner, crosses_over};
use super::umr::execute_umr;
use super::wqe::{
    COMPLETE, COMPLETE_WITH_EVENT, Failure, LARGE_SEND, MULTI_PACKET, NOP, Progress, SEND, UMR,
    fetch, require,
};
use crate::device::Host;
use crate::mlx5::cq::{self, FLUSHED, OPERATION_ERROR};
use crate::mlx5::layout::{control_segment as control, cqe, general};
use crate::mlx5::sq::{self, SEGMENT, Sq};
use crate::mlx5::state::Mlx5;
use crate::mlx5::work_queue::State;
use crate::port::Port;

/// The requests that one queue executes in one step.
const BUDGET: usize = 256;

pub fn serve_send_queues(
    dev: &mut Mlx5,
    host: &mut Host,
    port: &mut Port,
    mut partner: Option<&mut Partner>,
) -> bool {
    let mut busy = false;
    for sqn in dev.objects.sqs.numbers() {
        let has_work = dev
            .objects
            .sqs
            .get(sqn)
            .is_some_and(|sq| sq.queue.producer != sq.queue.consumer);
        if has_work && let Some(mut sq) = dev.objects.sqs.remove(sqn) {
            let mut frame = std::mem::take(&mut dev.frame);
            let may_echo = dev
                .objects
                .tirs
                .find(|tir| tir.may_echo(sq.transport_domain))
                .is_some();
            let lender = partner.as_mut().filter(|_| crosses_over(dev, &sq));
            let mut serve = |card: &mut Mlx5, host: &mut Host, port: &mut Port| {
                let frame = &mut frame;
                serve_send_queue(
                    card,
                    host,
                    &mut sq,
                    &mut Sender {
                        port,
                        frame,
                        may_echo,
                    },
                )
            };
            busy |= match lender {
                Some(partner) => partner.lend_port(dev, host, serve),
                None => serve(dev, host, port),
            };
            dev.frame = frame;
            dev.objects.sqs.insert(sqn, sq);
        }
    }
    busy
}

pub fn serve_send_queue(dev: &mut Mlx5, host: &mut Host, sq: &mut Sq, sender: &mut Sender) -> bool {
    let before = (sq.queue.consumer, sq.resume);
    for _ in 0..BUDGET {
        if sq.queue.consumer == sq.queue.producer
            || (sq.queue.state == State::Error && !sq.queue.flushes)
        {
            break;
        }
        let result = match (fetch(host, sq), sq.queue.state) {
            (_, State::Error) => Err(Failure {
                syndrome: FLUSHED,
                vendor: 0,
                violation: None,
            }),
            (fetched, _) => fetched.and_then(|()| execute_request(dev, host, sq, sender)),
        };
        match result {
            Ok(Progress::WireFull) => break,
            Ok(Progress::Done) => retire(dev, host, sq, None),
            Err(failure) => retire(dev, host, sq, Some(failure)),
        }
    }
    before != (sq.queue.consumer, sq.resume)
}

pub fn execute_request(
    dev: &mut Mlx5,
    host: &mut Host,
    sq: &mut Sq,
    sender: &mut Sender,
) -> Result<Progress, Failure> {
    if let Some((syndrome, vendor)) = host.faults.send_error.take() {
        return Err(Failure {
            syndrome,
            vendor,
            violation: None,
        });
    }
    let len = control::ds.get(&sq.request) as usize * SEGMENT;
    let limit = dev.caps.general(general::max_wqe_sz_sq) as usize;
    require!(
        len <= limit,
        OPERATION_ERROR,
        "it has {len} bytes, and max_wqe_sz_sq is {limit}"
    );
    require!(
        !control::opmod.is_set(&sq.request),
        OPERATION_ERROR,
        "its opcode modifier is not zero"
    );
    let opcode = control::opcode.get(&sq.request);
    sq.unfenced
        .reach(sq.queue.consumer, control::fence.is_set(&sq.request));
    if opcode == NOP {
        return Ok(Progress::Done);
    }
    if opcode == UMR {
        return execute_umr(
            host,
            sq,
            len,
            &dev.caps,
            &mut dev.objects.registry,
            &mut dev.objects.mkeys,
        )
        .map(|()| Progress::Done);
    }
    require!(
        matches!(opcode, SEND | LARGE_SEND | MULTI_PACKET),
        OPERATION_ERROR,
        "opcode {opcode:#x} is unknown or not modelled"
    );
    require!(
        sq.transport_domain.is_some(),
        OPERATION_ERROR,
        "the queue has no TIS"
    );
    require!(
        len >= FIRST_DATA,
        OPERATION_ERROR,
        "it lacks an Ethernet segment"
    );
    match opcode {
        SEND => send_one(dev, host, sq, sender, len),
        LARGE_SEND => send_large(dev, host, sq, sender, len),
        _ => send_many(dev, host, sq, sender, len),
    }
}

/// Moves past the current request, and completes it if it asked or failed.
pub fn retire(dev: &mut Mlx5, host: &mut Host, sq: &mut Sq, failure: Option<Failure>) {
    let index = sq.queue.consumer;
    let posted = sq.queue.producer.wrapping_sub(index);
    sq.queue.consumer = index.wrapping_add(sq::blocks(&sq.request).min(posted));
    sq.resume = None;
    host.report.counters.send_requests += u64::from(failure.is_none());
    let mode = control::completion_mode.get(&sq.request);
    if failure.is_none() && mode < COMPLETE {
        return;
    }
    let mut entry = sq.queue.completion(
        if failure.is_some() {
            cq::SEND_ERROR
        } else {
            cq::SENT
        },
        index,
    );
    cqe::wqe_opcode.set(&mut entry, control::opcode.get(&sq.request));
    cqe::qpn.set(&mut entry, sq.sqn);
    if let Some(Failure {
        syndrome,
        vendor,
        violation,
    }) = failure
    {
        if let Some(text) = violation {
            host.report.violation(format_args!(
                "{}, request at block {index}: {text}",
                sq.name()
            ));
        }
        cqe::syndrome.set(&mut entry, syndrome.into());
        cqe::vendor_err_synd.set(&mut entry, vendor.into());
        sq.queue.state = State::Error;
    } else {
        cqe::timestamp.set64(&mut entry, dev.clock.timestamp(sq.queue.clock, &dev.caps));
    }
    sq.released = sq.queue.consumer;
    sq.unfenced.completed(sq.queue.producer);
    host.report.counters.send_completions += 1;
    if let Some(cq) = dev.objects.cqs.get_mut(sq.queue.cqn) {
        cq.event_forced |= mode == COMPLETE_WITH_EVENT;
        cq.push(host, entry);
    }
}
