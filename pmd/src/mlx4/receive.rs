//! A receiving queue pair and its completions.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::Card;
use super::cq::{self, CompletionQueue};
use super::layout::queues::{CQE_ERROR, Cqe};
use super::qp::{Place, QueuePair, idle_send_ring};
use crate::bus::barrier;
use crate::datapath::layout::SEGMENT;
use crate::datapath::{
    self, Alarm, Bounds, Completions, Details, DoorbellRecord, Length, Setup, Tally, Target, Watch,
};
use crate::error::{Error, Result};
use crate::ether::QueueError;
use crate::icm::{Block, Object};
use crate::layout::Field;
use crate::mem::{Circle, Network, Packet, PacketType, Ring, Transport};
use crate::object::{CommandInterface, Dependencies, Dependency};

pub(crate) type Receiver = datapath::Receiver<ReceiveQueue>;

#[repr(C)]
pub(crate) struct ReceiveQueue {
    cq: CompletionQueue,
    details: Details,
    pub(super) qp: Arc<QueuePair>,
    card: Arc<Card>,
}

impl ReceiveQueue {
    pub(super) fn create(
        card: &Arc<Card>,
        setup: &Setup,
        port: u8,
        numbers: &Arc<Block>,
        nth: usize,
    ) -> Result<Receiver> {
        let details = Details::of(&setup.config);
        details.check(&*card.hca.function, card.capabilities())?;
        let (domain, len) = (&card.hca.domain, setup.config.rx_ring);
        let cq = CompletionQueue::create(card, len)?;
        // Of a queue pair's two rings, the one with the larger entries comes first.
        let (requests, record) = (
            Ring::after(domain, &idle_send_ring(), len)?,
            DoorbellRecord::new(domain)?,
        );
        let place = Place {
            port,
            numbers,
            nth,
            cq: &cq.object,
        };
        let mut qp = QueuePair::new(card, place, requests.memory(), &record)?;
        qp.context.log_rq_size = len.ilog2() as u8;
        qp.keep(Dependencies::objects([&setup.key]));
        let queue = ReceiveQueue {
            cq,
            details,
            qp: Arc::new(qp),
            card: card.clone(),
        };
        Receiver::new(queue, requests, record, setup, Arc::default())
    }

    pub(super) fn cq(&self) -> &Arc<Object> {
        &self.cq.object
    }

    #[cold]
    fn collect_error(
        &mut self,
        lengths: &mut Circle<Length>,
        last: u32,
    ) -> Result<bool, QueueError> {
        let error = cq::decode_error(self.cq.ring.at(self.cq.next));
        lengths.set(self.cq.next, Length::INVALID);
        self.cq.advance(1);
        match Cqe::is_send.of(last) {
            0 if error.stops_receiving() => Err(error),
            0 => Ok(true),
            _ => Err(QueueError::BadCompletion),
        }
    }
}

#[inline(always)]
fn is_received(last: u32) -> bool {
    Cqe::opcode.of(last) != CQE_ERROR.into() && Cqe::is_send.of(last) == 0
}

/// How many of `slots` pass `test` before one fails.
#[inline(always)]
fn leading<T>(slots: &[T], test: impl Fn(&T) -> bool) -> usize {
    let mut count = 0;
    for eight in slots.as_chunks::<8>().0 {
        match eight.iter().position(|slot| !test(slot)) {
            Some(nth) => return count + nth,
            None => count += 8,
        }
    }
    count + slots[count..].iter().take_while(|slot| test(slot)).count()
}

#[cold]
fn drop_damaged(lengths: &mut [Length]) {
    let damaged = |length: &&mut Length| Cqe::bad_fcs.of(length.status()) != 0;
    lengths
        .iter_mut()
        .filter(damaged)
        .for_each(|length| *length = Length::INVALID);
}

// SAFETY: the CQ advances only over slots that the card has written, and by at most `limit`. A
// queue pair in the reset state holds no buffer.
unsafe impl Completions for ReceiveQueue {
    #[inline(always)]
    fn next(&self) -> u32 {
        self.cq.next
    }

    #[inline(always)]
    fn watch(&self) -> &Watch {
        self.cq.watch()
    }

    #[inline(always)]
    fn prefetch(&self, count: usize) {
        self.cq.prefetch(count);
    }

    #[inline(always)]
    fn alert(&mut self) {
        self.cq.alert();
    }

    /// Takes the next completion, and those after it whose last byte is the same.
    #[inline(always)]
    fn collect(
        &mut self,
        lengths: &mut Circle<Length>,
        limit: usize,
        _: usize,
    ) -> Result<bool, QueueError> {
        let Some((_, last)) = self.cq.peek() else {
            return Ok(false);
        };
        if !is_received(last) {
            return self.collect_error(lengths, last);
        }
        let slots = self.cq.ring.run(self.cq.next, limit);
        let count = leading(slots, |slot| cq::last_byte(slot) == last);
        barrier::from_device();
        let lengths = lengths.run_mut(self.cq.next, count);
        let mut any = 0;
        for (length, slot) in lengths.iter_mut().zip(slots) {
            let words = slot.load(Cqe::bad_fcs.offset);
            *length = Length::from_raw(words);
            any |= words;
        }
        if Cqe::bad_fcs.of(Length::from_raw(any).status()) != 0 {
            drop_damaged(lengths);
        }
        self.cq.advance(count);
        Ok(true)
    }

    #[inline(always)]
    fn gather(&mut self, _: Target, _: &mut Circle<Length>, _: usize) -> Tally {
        (0, 0)
    }

    #[inline(always)]
    fn take_lone(&mut self, bounds: &Bounds) -> Option<u32> {
        self.cq.take_lone(|slot, odd_lap, behind| {
            let (last, written) = (cq::last_byte(slot), |last| {
                (Cqe::owner.of(last) != 0) == odd_lap
            });
            if !written(last) || written(behind.into()) || !is_received(last) {
                return None;
            }
            barrier::from_device();
            let length = Length::from_raw(slot.load(Cqe::bad_fcs.offset));
            let whole = Cqe::bad_fcs.of(length.status()) == 0;
            Some(length.get()).filter(|&len| whole && bounds.allows(len))
        })
    }

    #[inline(always)]
    fn annotate(&self, _: u32, length: Length, packet: &mut Packet) {
        let is = |field: Field| field.of(length.status()) != 0;
        // DPDK's table of packet types takes options or a fragment for IPv4 even without its bit.
        let network = if is(Cqe::ipv6) {
            Some(Network::Ipv6)
        } else {
            (is(Cqe::ipv4) || is(Cqe::ipv4_options) || is(Cqe::fragment)).then_some(Network::Ipv4)
        };
        let transport = if is(Cqe::fragment) || is(Cqe::ipv6) && is(Cqe::ipv6_fragment) {
            Some(Transport::Fragment)
        } else if is(Cqe::tcp) {
            Some(Transport::Tcp)
        } else {
            is(Cqe::udp).then_some(Transport::Udp)
        };
        // Linux trusts the transport's verdict only behind a sound IP header.
        let ok = [is(Cqe::ip_ok), is(Cqe::ip_ok) && is(Cqe::l4_ok)];
        let kind = PacketType { network, transport };
        packet.set_status(self.details.status(packet, kind, ok));
    }

    #[inline(always)]
    fn publish(&self) {
        self.cq.publish();
    }

    fn start(&self) -> Result<()> {
        self.qp.start_on(&self.cq.object)
    }

    fn halt(&self) -> Result<()> {
        self.qp.halt()
    }

    #[inline(always)]
    fn alarm(&self) -> &Alarm {
        &self.cq.alarm
    }

    #[inline(always)]
    fn poll_alarm(&mut self) -> bool {
        self.cq.watch_events()
    }

    /// A queue pair is told its CQ each time that it starts, so it keeps its number.
    fn renew(&mut self, requests: &Ring<SEGMENT>, _: &DoorbellRecord) -> Result<()> {
        self.cq = CompletionQueue::create(&self.card, requests.len() as usize)?;
        Ok(())
    }

    fn abandon(&self, buffers: Dependency, cause: &Error) {
        self.qp.hca.free_when_dma_stops(vec![buffers], cause);
    }
}
