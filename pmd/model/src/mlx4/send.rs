//! From a send request to frames, and from those to the wire or back into the card.

use super::cq::{self, FLUSHED, LENGTH_ERROR, OPERATION_ERROR, PROTECTION_ERROR};
use super::hca::Hca;
use super::layout::{control_segment as control, cqe, data_segment, lso_segment};
use super::qp::{Path, State};
use super::receive::{Source, steer};
use super::sq::{BLOCK, Request, SEGMENT, STAMP_OPCODE, Sq};
use super::{caps, statistics};
use crate::device::Host;
use crate::ether::frame::{CUSTOMER_VLAN, Cast, SERVICE_VLAN, pad};
use crate::ether::offload::{self, Wanted, lso_segments};
use crate::icm::keys::Access;
use crate::icm::space::Icm;
use crate::layout::array;
use crate::port::Port;
use crate::range::range_at;

pub const NOP: u32 = 0x00;
const SEND: u32 = 0x0a;
const LSO: u32 = 0x0e;
/// The requests that one step takes from a ring.
const BUDGET: usize = 256;
/// Linux pads shorter frames, because the card cannot send them.
const SHORTEST_FRAME: usize = 17;
/// Longer frames are an error; shorter ones over the MTU are a drop.
const LONGEST_FRAME: usize = 1 << 20;

/// A completion's syndrome, and what the driver did wrong.
type Failure = (u8, String);

macro_rules! require {
    ($condition:expr, $syndrome:ident, $($text:tt)+) => {
        if !$condition {
            return Err(($syndrome, format!($($text)+)));
        }
    };
}

/// What the requests of one ring share during a step.
struct Sender<'a> {
    icm: &'a Icm,
    qpn: u32,
    pd: u32,
    path: Path,
    port: &'a mut Port,
    frame: &'a mut Vec<u8>,
}

/// Gives a frame the tag and the checksums that its request asks for, and its padding.
#[inline]
fn finish_frame(frame: &mut Vec<u8>, wqe: &[u8]) {
    let service = control::insert_service_vlan.is_set(wqe);
    if service || control::insert_customer_vlan.is_set(wqe) {
        let kind = if service { SERVICE_VLAN } else { CUSTOMER_VLAN };
        let tag = u32::from(kind) << 16 | control::vlan.get(wqe);
        frame.splice(12..12, tag.to_be_bytes());
    }
    pad(frame);
    let wanted = Wanted {
        ip: control::ip_checksum.is_set(wqe),
        transport: control::transport_checksum.is_set(wqe),
    };
    if wanted.ip || wanted.transport {
        let inner = Wanted {
            ip: false,
            transport: false,
        };
        offload::fill_checksums(frame, wanted, inner, &[]);
    }
}

pub fn serve_send_queues(hca: &mut Hca, host: &mut Host, icm: &Icm, ports: &mut [Port]) -> bool {
    let mut sqs = std::mem::take(&mut hca.sqs);
    let mut frame = std::mem::take(&mut hca.frame);
    let mut busy = false;
    for (&qpn, sq) in sqs.iter_mut().filter(|(_, sq)| !sq.pending.is_empty()) {
        let qp = &hca.qps[&qpn];
        let mut sender = Sender {
            icm,
            qpn,
            pd: qp.pd,
            path: qp.path,
            port: &mut ports[qp.path.port],
            frame: &mut frame,
        };
        busy |= serve_send_queue(hca, host, sq, &mut sender);
    }
    (hca.sqs, hca.frame) = (sqs, frame);
    busy
}

fn serve_send_queue(hca: &mut Hca, host: &mut Host, sq: &mut Sq, sender: &mut Sender) -> bool {
    let qp = &hca.qps[&sender.qpn];
    let (cqn, mut flushing) = (qp.cqs[0], qp.state != State::Ready);
    let mut served = 0;
    while served < BUDGET
        && (flushing || sender.port.has_room())
        && let Some(request) = sq.pending.pop_front()
    {
        served += 1;
        let error = match flushing {
            true => Some((FLUSHED, 0)),
            false => attempt(hca, host, sq, sender, request),
        };
        let mut entry = cq::completion(sender.qpn, sq.index(request));
        if let Some(error) = error {
            entry = cq::in_error(entry, error);
            if let Some(qp) = hca.qps.get_mut(&sender.qpn).filter(|_| !flushing) {
                qp.state = State::SendError;
            }
            flushing = true;
        } else if control::completion.is_set(&sq.bytes) {
            cqe::opcode.set(&mut entry, control::opcode.get(&sq.bytes));
        } else {
            continue;
        }
        cqe::is_send.set(&mut entry, 1);
        sq.note_completion(request);
        host.report.counters.send_completions += 1;
        if let Some(cq) = hca.cqs.get_mut(&cqn) {
            cq.push(host, &mut hca.eqs, entry);
        }
    }
    served != 0
}

/// Runs a request. Returns its syndromes if it failed.
#[inline]
fn attempt(
    hca: &mut Hca,
    host: &mut Host,
    sq: &mut Sq,
    sender: &mut Sender,
    request: Request,
) -> Option<(u8, u8)> {
    if let Some(injected) = host.faults.send_error.take() {
        return Some(injected);
    }
    let loaded = sq.load(host.dma, request);
    let loaded = loaded.map_err(|error| (PROTECTION_ERROR, error.to_string()));
    match loaded.and_then(|()| run(hca, host, sender, &sq.bytes)) {
        Ok(()) => {
            host.report.counters.send_requests += 1;
            None
        }
        Err((syndrome, text)) => {
            let (qpn, index) = (sender.qpn, sq.index(request));
            let text = format_args!("QP {qpn:#x}, send request {index}: {text}");
            host.report.violation(text);
            Some((syndrome, 0))
        }
    }
}

#[inline]
fn run(hca: &mut Hca, host: &mut Host, sender: &mut Sender, wqe: &[u8]) -> Result<(), Failure> {
    let opcode = control::opcode.get(wqe);
    require!(
        opcode != STAMP_OPCODE,
        OPERATION_ERROR,
        "it is a stamp whose owner bit gives it to the card"
    );
    require!(
        control::segments.is_set(wqe),
        OPERATION_ERROR,
        "its size is zero, as in a ring that was never stamped"
    );
    if opcode == NOP {
        return Ok(());
    }
    require!(
        matches!(opcode, SEND | LSO),
        OPERATION_ERROR,
        "an Ethernet QP has no opcode {opcode:#x}"
    );
    require!(
        control::no_icrc.is_set(wqe),
        OPERATION_ERROR,
        "without the solicited bit, the card would add an ICRC"
    );
    require!(
        !control::inner_checksums.is_set(wqe),
        OPERATION_ERROR,
        "this card has no tunnel offloads"
    );
    if opcode == LSO {
        return send_large(hca, host, sender, wqe);
    }
    gather(hca, host, sender, wqe, SEGMENT)?;
    let len = sender.frame.len();
    require!(
        len >= SHORTEST_FRAME,
        LENGTH_ERROR,
        "it has {len} bytes, and the card needs {SHORTEST_FRAME}"
    );
    transmit(hca, host, sender, wqe);
    Ok(())
}

/// Collects the data of the segments from `at` on in the sender's frame.
#[inline]
fn gather(
    hca: &Hca,
    host: &Host,
    sender: &mut Sender,
    wqe: &[u8],
    mut at: usize,
) -> Result<(), Failure> {
    let frame = &mut *sender.frame;
    frame.clear();
    while at < wqe.len() {
        let segment = &wqe[at..];
        let count = data_segment::byte_count.get(segment) as usize;
        if data_segment::inline.is_set(segment) {
            require!(
                4 + count <= segment.len().min(BLOCK - at % BLOCK),
                OPERATION_ERROR,
                "{count} inline bytes leave their request or their block of {BLOCK}"
            );
            frame.extend_from_slice(&segment[4..4 + count]);
            at += (4 + count).next_multiple_of(SEGMENT);
            continue;
        }
        let start = frame.len();
        require!(count != 0, LENGTH_ERROR, "a byte count of zero means 2 GiB");
        require!(
            start + count <= LONGEST_FRAME,
            LENGTH_ERROR,
            "a buffer of {count} bytes is no frame"
        );
        frame.resize(start + count, 0);
        let mut copied = Ok(());
        let translated = hca.keys.translate(
            hca.tables.mtt(sender.icm, host.dma),
            Access::LocalRead { pd: sender.pd },
            data_segment::key.get(segment),
            range_at(data_segment::address.get64(segment), count as u64),
            |bus, piece| copied = copied.and(host.dma.read(bus, &mut frame[start..][piece])),
        );
        translated
            .and_then(|()| copied.map_err(|error| error.to_string()))
            .map_err(|text| (PROTECTION_ERROR, text))?;
        at += SEGMENT;
    }
    Ok(())
}

/// Cuts the data into pieces of `mss` bytes, each behind a copy of the request's headers.
fn send_large(
    hca: &mut Hca,
    host: &mut Host,
    sender: &mut Sender,
    wqe: &[u8],
) -> Result<(), Failure> {
    require!(wqe.len() > SEGMENT, OPERATION_ERROR, "it has no headers");
    let [mss, len] =
        [lso_segment::mss, lso_segment::headers].map(|field| field.at(SEGMENT).get(wqe) as usize);
    let room = (lso_segment::SIZE + len).next_multiple_of(SEGMENT);
    require!(mss != 0, OPERATION_ERROR, "its segment size is zero");
    require!(
        SEGMENT + room <= wqe.len(),
        OPERATION_ERROR,
        "its {len} header bytes do not fit its segments"
    );
    require!(
        room <= BLOCK || control::long_header.is_set(wqe),
        OPERATION_ERROR,
        "{len} header bytes need the bit for long headers"
    );
    let headers = &wqe[SEGMENT + lso_segment::SIZE..][..len];
    gather(hca, host, sender, wqe, SEGMENT + room)?;
    let payload = sender.frame.clone();
    require!(
        (1..=1 << caps::LOG_MAX_LSO).contains(&payload.len()),
        LENGTH_ERROR,
        "a large send cannot have {} bytes of data",
        payload.len()
    );
    for (segment, piece) in lso_segments(len, &payload, mss) {
        require!(
            segment.build(sender.frame, headers, piece, &[]),
            OPERATION_ERROR,
            "its {len} header bytes do not end with a TCP or UDP header"
        );
        transmit(hca, host, sender, wqe);
    }
    host.report.counters.segmented_requests += 1;
    Ok(())
}

#[inline]
fn transmit(hca: &mut Hca, host: &mut Host, sender: &mut Sender, wqe: &[u8]) {
    let frame = &mut *sender.frame;
    finish_frame(frame, wqe);
    if host.faults.corrupt_payload
        && let Some(last) = frame.last_mut()
    {
        *last ^= 1;
    }
    let Path { port, counter, .. } = sender.path;
    if !hca.ports[port].fits(frame) {
        hca.ports[port].statistics.sent.count_giant(frame);
        host.report.of_port(port).dropped_oversize += 1;
        return;
    }
    if let Some(traffic) = hca.traffic.get_mut(counter) {
        statistics::add(&mut traffic.sent, frame.len());
    }
    // The card's switch goes by the address in the request, not by the frame's.
    let destination = u64::from(control::destination_high.get(wqe)) << 32
        | u64::from(control::destination_low.get(wqe));
    let destination: [u8; 6] = array(&destination.to_be_bytes(), 2);
    let forced = control::force_loopback.is_set(wqe);
    if forced || destination != [0; 6] {
        let multicast = Cast::of(&destination) != Cast::Unicast;
        let to_self = !multicast && hca.steering.owns(port, destination);
        if forced || multicast || to_self {
            let qpn = sender.qpn;
            steer(
                hca,
                host,
                sender.icm,
                port,
                frame,
                Source::Echo { qpn, counter },
            );
        }
        if forced || to_self {
            host.report.of_port(port).frames_to_self += u64::from(to_self);
            return;
        }
    }
    let ethernet = &mut hca.ports[port];
    if ethernet.link_up {
        ethernet.statistics.sent.count(frame);
        host.report.of_port(port).frames_sent += 1;
        sender.port.send(frame);
    } else {
        ethernet.statistics.send_drops += 1;
        host.report.of_port(port).dropped_link_down += 1;
    }
}
