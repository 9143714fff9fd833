//! Executing a send queue's requests, and completing them.

use super::Mlx5;
use super::cq::{self, FLUSHED, OPERATION_ERROR, PROTECTION_ERROR};
use super::lag::traffic::Partner;
use super::layout::{control_segment as control, cqe, general};
use super::mkey::access::Denied;
use super::sq::{self, BLOCK, MAX_SEGMENTS, SEGMENT, Sq};
use super::transmit::{FIRST_DATA, Sender};
use super::work_queue::State;
use crate::device::Host;
use crate::iommu::dma::Unmapped;
use crate::port::Port;

const NOP: u32 = 0x00;
const SEND: u32 = 0x0a;
const LARGE_SEND: u32 = 0x0e;
const UMR: u32 = 0x25;
const MULTI_PACKET: u32 = 0x29;
/// Values of a request's completion mode.
pub const COMPLETE: u32 = 2;
const COMPLETE_WITH_EVENT: u32 = 3;

/// The requests that one queue executes in one step.
const BUDGET: usize = 256;

/// Why a request completes in error.
pub struct Failure {
    syndrome: u8,
    vendor: u8,
    /// `None` if the driver is not to blame.
    violation: Option<String>,
}

impl Failure {
    #[cold]
    pub fn new(syndrome: u8, text: impl ToString) -> Failure {
        Failure {
            syndrome,
            vendor: 0,
            violation: Some(text.to_string()),
        }
    }
}

impl From<Denied> for Failure {
    fn from(error: Denied) -> Failure {
        Failure::new(PROTECTION_ERROR, error)
    }
}

impl From<String> for Failure {
    fn from(text: String) -> Failure {
        Failure::new(OPERATION_ERROR, text)
    }
}

impl From<Unmapped> for Failure {
    fn from(error: Unmapped) -> Failure {
        Failure::new(PROTECTION_ERROR, error)
    }
}

macro_rules! require {
    ($condition:expr, $syndrome:expr, $($text:tt)+) => {
        if !$condition {
            return Err(Failure::new($syndrome, format_args!($($text)+)));
        }
    };
}
pub(super) use require;

pub enum Progress {
    Done,
    WireFull,
}

impl Mlx5 {
    pub(super) fn serve_send_queues(
        &mut self,
        host: &mut Host,
        port: &mut Port,
        mut partner: Option<&mut Partner>,
    ) -> bool {
        let mut busy = false;
        for sqn in self.live.sqs.numbers() {
            let has_work = self
                .live
                .sqs
                .get(sqn)
                .is_some_and(|sq| sq.queue.producer != sq.queue.consumer);
            if has_work && let Some(mut sq) = self.live.sqs.remove(sqn) {
                let mut frame = std::mem::take(&mut self.frame);
                let may_echo = self
                    .live
                    .tirs
                    .find(|tir| tir.may_echo(sq.transport_domain))
                    .is_some();
                let lender = partner.as_mut().filter(|_| self.crosses_over(&sq));
                let mut serve = |card: &mut Mlx5, host: &mut Host, port: &mut Port| {
                    let frame = &mut frame;
                    card.serve_send_queue(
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
                    Some(partner) => partner.lend_port(self, host, serve),
                    None => serve(self, host, port),
                };
                self.frame = frame;
                self.live.sqs.insert(sqn, sq);
            }
        }
        busy
    }

    pub(super) fn serve_send_queue(
        &mut self,
        host: &mut Host,
        sq: &mut Sq,
        sender: &mut Sender,
    ) -> bool {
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
                (fetched, _) => fetched.and_then(|()| self.execute_request(host, sq, sender)),
            };
            match result {
                Ok(Progress::WireFull) => break,
                Ok(Progress::Done) => self.retire(host, sq, None),
                Err(failure) => self.retire(host, sq, Some(failure)),
            }
        }
        before != (sq.queue.consumer, sq.resume)
    }

    pub(super) fn execute_request(
        &mut self,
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
        let limit = self.caps.general(general::max_wqe_sz_sq) as usize;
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
            return self.execute_umr(host, sq, len).map(|()| Progress::Done);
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
            SEND => self.send_one(host, sq, sender, len),
            LARGE_SEND => self.send_large(host, sq, sender, len),
            _ => self.send_many(host, sq, sender, len),
        }
    }

    /// Moves past the current request, and completes it if it asked or failed.
    pub(super) fn retire(&mut self, host: &mut Host, sq: &mut Sq, failure: Option<Failure>) {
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
            cqe::timestamp.set64(&mut entry, self.timestamp(sq.queue.clock));
        }
        sq.released = sq.queue.consumer;
        sq.unfenced.completed(sq.queue.producer);
        host.report.counters.send_completions += 1;
        if let Some(cq) = self.live.cqs.get_mut(sq.queue.cqn) {
            cq.event_forced |= mode == COMPLETE_WITH_EVENT;
            cq.push(host, entry);
        }
    }
}

/// Copies the current request out of the ring, around its end if need be.
#[inline]
pub fn fetch(host: &Host, sq: &mut Sq) -> Result<(), Failure> {
    let Sq {
        queue,
        request,
        sqn,
        ..
    } = sq;
    let first = u32::from(queue.consumer);
    host.dma
        .read(queue.ring.entry(first), &mut request[..BLOCK])?;
    let (index, segments) = (
        control::index.get(request),
        control::ds.get(request) as usize,
    );
    require!(
        index == first,
        OPERATION_ERROR,
        "it says that it is at block {index}"
    );
    require!(
        control::sqn.get(request) == *sqn,
        OPERATION_ERROR,
        "it names SQ {:#x}",
        control::sqn.get(request)
    );
    require!(
        (1..=MAX_SEGMENTS).contains(&segments),
        OPERATION_ERROR,
        "it has {segments} segments; the count has six bits"
    );
    let blocks = sq::blocks(request);
    require!(
        blocks <= queue.producer.wrapping_sub(queue.consumer),
        OPERATION_ERROR,
        "it reaches past the doorbell"
    );
    for (block, counter) in request
        .chunks_exact_mut(BLOCK)
        .zip(first..)
        .take(blocks.into())
        .skip(1)
    {
        host.dma.read(queue.ring.entry(counter), block)?;
    }
    Ok(())
}
