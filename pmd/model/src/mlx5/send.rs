//! From a send request to the wire.

use super::Mlx5;
use super::cq::{self, FLUSHED, LENGTH_ERROR, OPERATION_ERROR, PROTECTION_ERROR};
use super::layout::{
    control_segment as control, cqe, data_segment, ethernet, ethernet_segment, general,
};
use super::mkey::Denied;
use super::physical_port::MAX_MTU;
use super::sq::{self, BLOCK, MAX_SEGMENTS, SEGMENT, Sq};
use super::work_queue::State;
use crate::device::Host;
use crate::frame::{Cast, Headers};
use crate::iommu::Unmapped;
use crate::port::{self, Port};

const NOP: u32 = 0x00;
const SEND: u32 = 0x0a;
const MULTI_PACKET: u32 = 0x29;
/// Values of a request's completion mode.
const COMPLETE: u32 = 2;
const COMPLETE_WITH_EVENT: u32 = 3;

/// An Ethernet header with one VLAN tag.
const MIN_INLINE: usize = 18;
const ETHERNET_HEADER: usize = 14;
/// Where inline headers start, and where data segments start without any.
const INLINE_HEADERS: usize = 2 * SEGMENT - 2;
const FIRST_DATA: usize = 2 * SEGMENT;
/// Longer frames are an error; shorter ones over the MTU are a drop.
const LONGEST_FRAME: usize = 16 * MAX_MTU as usize;
/// The requests that one queue executes in one step.
const BUDGET: usize = 256;

/// Why a request completes in error.
struct Failure {
    syndrome: u8,
    vendor: u8,
    /// `None` if the driver is not to blame.
    violation: Option<String>,
}

impl Failure {
    #[cold]
    fn new(syndrome: u8, text: impl ToString) -> Failure {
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

enum Progress {
    Done,
    WireFull,
}

/// What the frames of one queue share during a step.
struct Sender<'a> {
    port: &'a mut Port,
    frame: &'a mut Vec<u8>,
    /// Whether any TIR could take this queue's frames back.
    may_echo: bool,
}

impl Mlx5 {
    pub(super) fn serve_send_queues(&mut self, host: &mut Host, port: &mut Port) -> bool {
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
                busy |= self.serve_send_queue(
                    host,
                    &mut sq,
                    &mut Sender {
                        port,
                        frame: &mut frame,
                        may_echo,
                    },
                );
                self.frame = frame;
                self.live.sqs.insert(sqn, sq);
            }
        }
        busy
    }

    fn serve_send_queue(&mut self, host: &mut Host, sq: &mut Sq, sender: &mut Sender) -> bool {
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

    fn execute_request(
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
        if opcode == NOP {
            return Ok(Progress::Done);
        }
        require!(
            matches!(opcode, SEND | MULTI_PACKET),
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
        if opcode == SEND {
            self.send_one(host, sq, sender, len)
        } else {
            self.send_many(host, sq, sender, len)
        }
    }

    fn send_one(
        &mut self,
        host: &mut Host,
        sq: &Sq,
        sender: &mut Sender,
        len: usize,
    ) -> Result<Progress, Failure> {
        if !sender.port.has_room() {
            return Ok(Progress::WireFull);
        }
        let inline = ethernet_segment::inline_size.at(SEGMENT).get(&sq.request) as usize;
        require!(
            INLINE_HEADERS + inline <= len,
            OPERATION_ERROR,
            "its {inline} inline bytes do not fit its segments"
        );
        sender.frame.clear();
        sender
            .frame
            .extend_from_slice(&sq.request[INLINE_HEADERS..][..inline]);
        let mut at = (INLINE_HEADERS + inline).next_multiple_of(SEGMENT);
        while at < len {
            at += self.gather(host, sq, at..len, sender.frame)?;
        }
        let enough = inline >= MIN_INLINE.min(sender.frame.len()) || !self.needs_inline_header();
        require!(
            enough,
            OPERATION_ERROR,
            "it has {inline} inline bytes, and this card needs {MIN_INLINE}"
        );
        self.transmit(host, sq, sender).map(|()| Progress::Done)
    }

    fn send_many(
        &mut self,
        host: &mut Host,
        sq: &mut Sq,
        sender: &mut Sender,
        len: usize,
    ) -> Result<Progress, Failure> {
        let capable = self.caps.ethernet(ethernet::enhanced_multi_pkt_send_wqe) != 0;
        require!(
            capable,
            OPERATION_ERROR,
            "this card has no multi-packet sends"
        );
        let inline = ethernet_segment::inline_size
            .at(SEGMENT)
            .is_set(&sq.request);
        require!(
            !inline,
            OPERATION_ERROR,
            "a multi-packet request has no inline headers"
        );
        require!(len > FIRST_DATA, OPERATION_ERROR, "it has no frame");
        let (mut at, mut frames) = sq.resume.unwrap_or((FIRST_DATA, 0));
        while at < len {
            if !sender.port.has_room() {
                sq.resume = (frames != 0).then_some((at, frames));
                return Ok(Progress::WireFull);
            }
            let inline = data_segment::inline.at(at).is_set(&sq.request);
            require!(
                inline || !self.needs_inline_header(),
                OPERATION_ERROR,
                "this card needs inline headers"
            );
            sender.frame.clear();
            at += self.gather(host, sq, at..len, sender.frame)?;
            self.transmit(host, sq, sender)?;
            frames += 1;
        }
        let counters = &mut host.report.counters;
        counters.multi_packet_requests += 1;
        counters.largest_multi_packet = counters.largest_multi_packet.max(frames);
        Ok(Progress::Done)
    }

    /// Appends the data of the first segment in `rest` of the request. Returns the room it took.
    #[inline]
    fn gather(
        &self,
        host: &Host,
        sq: &Sq,
        rest: std::ops::Range<usize>,
        frame: &mut Vec<u8>,
    ) -> Result<usize, Failure> {
        let segment = &sq.request[rest];
        let count = data_segment::byte_count.get(segment) as usize;
        if data_segment::inline.is_set(segment) {
            require!(
                4 + count <= segment.len(),
                OPERATION_ERROR,
                "its {count} inline bytes do not fit its segments"
            );
            frame.extend_from_slice(&segment[4..4 + count]);
            return Ok((4 + count).next_multiple_of(SEGMENT));
        }
        let start = frame.len();
        require!(count != 0, LENGTH_ERROR, "a byte count of zero means 2 GiB");
        require!(
            start + count <= LONGEST_FRAME,
            LENGTH_ERROR,
            "a buffer of {count} bytes is no frame"
        );
        frame.resize(start + count, 0);
        let (key, address) = (
            data_segment::lkey.get(segment),
            data_segment::addr.get64(segment),
        );
        self.live
            .mkeys
            .read(host.dma, sq.queue.domain, key, address, &mut frame[start..])?;
        Ok(SEGMENT)
    }

    #[inline]
    fn transmit(&mut self, host: &mut Host, sq: &Sq, sender: &mut Sender) -> Result<(), Failure> {
        let frame = &mut *sender.frame;
        require!(
            frame.len() >= ETHERNET_HEADER,
            LENGTH_ERROR,
            "{} bytes are no frame",
            frame.len()
        );
        port::pad(frame);
        let offloads = &sq.request[SEGMENT..FIRST_DATA];
        let (l3, l4) = (
            ethernet_segment::l3_csum.is_set(offloads),
            ethernet_segment::l4_csum.is_set(offloads),
        );
        if (l3 || l4)
            && let Some(ip) = Headers::parse(frame).ip
        {
            if l3 {
                ip.fill_header_checksum(frame);
            }
            if l4 {
                ip.fill_transport_checksum(frame);
            }
        }
        if host.faults.corrupt_payload
            && let Some(last) = frame.last_mut()
        {
            *last ^= 1;
        }
        if !self.physical.fits(frame.len()) || !self.vport_fits(frame.len()) {
            self.statistics.vport.transmit_errors.add(frame.len());
            host.report.counters.dropped_oversize += 1;
            return Ok(());
        }
        let cast = Cast::of(frame);
        self.statistics.vport.transmitted[cast as usize].add(frame.len());
        if sender.may_echo {
            self.echo(host, frame, sq.transport_domain);
        }
        if self.physical.link_up {
            self.statistics.port.count_sent(cast, frame.len());
            host.report.counters.frames_sent += 1;
            sender.port.send(frame);
        } else {
            self.statistics.port.send_discards += 1;
            host.report.counters.dropped_link_down += 1;
        }
        Ok(())
    }

    /// Moves past the current request, and completes it if it asked or failed.
    fn retire(&mut self, host: &mut Host, sq: &mut Sq, failure: Option<Failure>) {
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
                    "SQ {:#x}, request at block {index}: {text}",
                    sq.sqn
                ));
            }
            cqe::syndrome.set(&mut entry, syndrome.into());
            cqe::vendor_err_synd.set(&mut entry, vendor.into());
            sq.queue.state = State::Error;
        } else {
            cqe::timestamp.set64(&mut entry, self.timestamp());
        }
        sq.released = sq.queue.consumer;
        host.report.counters.send_completions += 1;
        if let Some(cq) = self.live.cqs.get_mut(sq.queue.cqn) {
            cq.event_forced |= mode == COMPLETE_WITH_EVENT;
            cq.push(host, entry);
        }
    }
}

/// Copies the current request out of the ring, around its end if need be.
#[inline]
fn fetch(host: &Host, sq: &mut Sq) -> Result<(), Failure> {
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
