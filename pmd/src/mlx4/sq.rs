//! The send queue (SQ) of a QP that only sends.
//!
//! Each frame has a WQE of its own, and the last WQE of every call is signalled. Each `post` method
//! takes over the buffers of the packets that it posts; the caller then makes the burst forget those.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::Card;
use super::cq::Cq;
use super::cqe;
use super::layout::queues::{Cqe, SEND_DOORBELL, SHORTEST_FRAME};
use super::qp::{Qp, QpAttributes};
use super::wqe::{self, WqeRing};
use crate::bus::Doorbell;
use crate::datapath::{DoorbellRecord, InFlight, QueueSetup, TxPool, Unsent, cold_path};
use crate::error::Result;
use crate::ether::{HEADER_LEN, QueueError, VLAN_TAG_LEN};
use crate::icm::layout::{PAGE, UAR_BAR};
use crate::mem::{Burst, Packet, Ring};
use crate::object::Dependencies;
use crate::reg::Registration;
use crate::stats::QueueCounters;

// The CQ comes first, so that the idle check has one offset in every family and needs no match.
#[repr(C)]
pub(crate) struct Sq {
    pub cq: Cq,
    wqes: WqeRing,
    in_flight: InFlight,
    pool: TxPool,
    /// Why the queue has stopped. Every call repeats it until the queue is replaced.
    pub error: Option<QueueError>,
    pub counters: Arc<QueueCounters>,
    qp: Qp,
    port: u8,
    setup: QueueSetup,
    card: Arc<Card>,
}

/// Sending.
impl Sq {
    /// Takes packets from the front of `burst`. It fails only if it has taken none.
    #[inline(never)]
    pub fn send(&mut self, burst: &mut Burst) -> Result<(), QueueError> {
        self.poll_cq()?;
        let (first_wqe, taken) = (self.wqes.producer_index, self.post_plain(burst));
        if taken < burst.len() {
            return self.send_rest(burst, first_wqe, taken);
        }
        burst.forget_all();
        self.ring_doorbell(first_wqe);
        Ok(())
    }

    /// Goes on after the packets that were `taken` into the WQEs from `first_wqe` on. It stops before
    /// a packet that is refused, and fails only if that is the first.
    #[inline(never)]
    fn send_rest(
        &mut self,
        burst: &mut Burst,
        first_wqe: u32,
        mut taken: usize,
    ) -> Result<(), QueueError> {
        while taken < burst.len() && self.free_wqes() > 0 {
            taken += match self.post_plain(&burst[taken..]) {
                0 => match self.post_other(&mut burst[taken]) {
                    Ok(()) => 1,
                    Err(error) if taken == 0 => return Err(error),
                    Err(_) => break,
                },
                count => count,
            };
        }
        burst.forget_first(taken);
        self.ring_doorbell(first_wqe);
        Ok(())
    }

    /// Posts the first packets, up to one that the bounds do not accept, and returns how many.
    #[inline(always)]
    fn post_plain(&mut self, packets: &[Packet]) -> usize {
        let (first_wqe, room) = (self.wqes.producer_index, self.free_wqes());
        let wqes = self
            .wqes
            .wqebbs
            .contiguous(first_wqe, packets.len().min(room));
        let buffers = self.in_flight.unused_entries(wqes.len());
        let (TxPool { bounds, lkey }, mut count, mut bytes) = (self.pool, 0, 0);
        for ((packet, wqe), entry) in packets.iter().zip(wqes).zip(buffers) {
            if !bounds.accepts_plain(packet) {
                break;
            }
            let (buffer, len, _) = packet.raw_parts();
            *entry = buffer;
            wqe::write_data_segment(wqe, buffer.address(), len, lkey);
            (count, bytes) = (count + 1, bytes + len as usize);
        }
        // SAFETY: `bounds` accepted the packets, so they are of this pool. The caller forgets them.
        unsafe { self.in_flight.commit_buffers(count) };
        self.wqes.producer_index = first_wqe.wrapping_add(count as u32);
        self.counters.count(count, bytes);
        if self.wqes.loops_back() {
            for (nth, packet) in (0..).zip(&packets[..count]) {
                self.wqes
                    .write_destination(first_wqe.wrapping_add(nth), packet);
            }
        }
        count
    }

    /// Takes one packet that is not plain, or has a length out of bounds. A WQE is free. If the packet
    /// cannot become a frame, it is dropped and counted as an error.
    #[inline(never)]
    fn post_other(&mut self, packet: &mut Packet) -> Result<(), QueueError> {
        self.pool.check(packet)?;
        let offloads = packet.offloads();
        if offloads.segment_size.is_some() {
            return Err(QueueError::Unsupported);
        }
        // The card pads only longer frames. A packet that was trimmed may lack the room for this.
        if (HEADER_LEN..SHORTEST_FRAME).contains(&packet.len()) {
            let _ = packet.set_len(SHORTEST_FRAME);
        }
        let len = packet.len() + offloads.vlan.map_or(0, |_| VLAN_TAG_LEN);
        if !(self.pool.bounds.fits(packet.len()) && self.pool.bounds.fits(len)) {
            // SAFETY: the packet is of this pool, and the caller forgets it.
            unsafe { self.in_flight.free_unsent(packet.buffer()) };
            self.counters.errors.add(1);
            return Ok(());
        }
        self.wqes.write_offloads(offloads);
        (self.wqes).push(packet.address(), packet.len(), self.pool.lkey, packet);
        // SAFETY: there is room for as many buffers as WQEs. This one is of this pool, and the caller
        // forgets it.
        unsafe { self.in_flight.push_buffer(packet.buffer()) };
        self.counters.count(1, len);
        Ok(())
    }

    pub fn send_from(
        &mut self,
        region: &Arc<Registration>,
        frames: &[Range<usize>],
    ) -> Result<usize, QueueError> {
        self.poll_cq()?;
        let (first_wqe, bounds) = (self.wqes.producer_index, &self.pool.bounds);
        let frames = (self.in_flight).sendable_frames(region, frames, bounds, self.free_wqes())?;
        for frame in frames {
            let mut destination = [0; 6];
            if self.wqes.loops_back() {
                // SAFETY: the caller's borrow of the region keeps other threads from writing it.
                unsafe { region.dma_region.read(frame.start, &mut destination) };
            }
            let address = region.dma_region.address() + frame.start as u64;
            self.wqes
                .push(address, frame.len(), region.lkey, &destination);
            self.counters.count(1, frame.len());
        }
        if !frames.is_empty() {
            (self.in_flight).push_region(region, frames.len(), self.wqes.producer_index);
            self.ring_doorbell(first_wqe);
        }
        Ok(frames.len())
    }

    #[inline(always)]
    fn free_wqes(&self) -> usize {
        self.in_flight.free_wqebbs(self.wqes.producer_index)
    }

    /// Gives the card the WQEs from `first_wqe` on, if there are any.
    #[inline(always)]
    fn ring_doorbell(&mut self, first_wqe: u32) {
        let end = self.wqes.producer_index;
        if first_wqe != end {
            self.in_flight.push_signalled(end.wrapping_sub(1)..end);
            self.wqes.ring_doorbell(first_wqe);
        }
    }
}

/// Completions.
impl Sq {
    /// Frees what the card has sent, and fails if the queue has stopped.
    #[inline(always)]
    fn poll_cq(&mut self) -> Result<(), QueueError> {
        match self.cq.idle.is_idle() {
            true => Ok(()),
            false => self.consume_cqes(),
        }
    }

    #[inline(always)]
    fn consume_cqes(&mut self) -> Result<(), QueueError> {
        if let Some(error) = &self.error {
            cold_path();
            return Err(*error);
        }
        let (mut completed_end, mut outcome) = (None, Ok(()));
        while let Some(last_byte) = self.cq.peek() {
            // The card reports a WQE's position in the ring, and not its running index.
            let position = |index| self.wqes.wqebbs.position(index);
            let reported = position(self.cq.next_cqe().field(Cqe::wqe_index));
            let expected = self.in_flight.expected_at(self.cq.consumer_index);
            match expected.filter(|it| position(it.wqe_index.into()) == reported) {
                _ if last_byte.is_error() => {
                    outcome = Err(self.stop(cqe::error(self.cq.next_cqe())))
                }
                None => outcome = Err(self.stop(QueueError::BadCompletion)),
                Some(wqe) => {
                    self.wqes.clear_signal(wqe.wqe_index.into());
                    completed_end = Some(wqe.wqebbs_end);
                    self.cq.advance(1);
                    continue;
                }
            }
            break;
        }
        if let Some(end) = completed_end {
            self.cq.update_doorbell_record();
            self.wqes.free(self.in_flight.consumer_index, end);
            // SAFETY: that CQE has just been read, and reported its WQE as sent.
            unsafe {
                self.in_flight
                    .complete(self.cq.consumer_index.wrapping_sub(1))
            };
        } else if outcome.is_ok() && self.cq.poll_error() {
            outcome = Err(self.stop(QueueError::CompletionQueueFailed));
        }
        outcome
    }

    #[cold]
    fn stop(&mut self, error: QueueError) -> QueueError {
        self.cq.force_poll();
        *self.error.insert(error)
    }

    /// Returns how many packets have not been seen to leave.
    pub fn flush(&mut self) -> Result<usize, QueueError> {
        self.poll_cq()?;
        // The idle check can miss an EQE that a later pass over the EQ has overwritten.
        if self.cq.poll_error() {
            return Err(self.stop(QueueError::CompletionQueueFailed));
        }
        self.in_flight.flush_cache();
        Ok(self.in_flight.pending())
    }

    /// What the card has not confirmed sending. An error CQE confirms the WQEs before its own.
    pub fn unsent(&mut self) -> Unsent {
        let (outcome, first) = (self.poll_cq(), self.in_flight.consumer_index);
        let (mut sent, posted) = (0, self.wqes.producer_index.wrapping_sub(first));
        if let Err(QueueError::Stopped { .. }) = outcome {
            let failed = self.cq.next_cqe().field(Cqe::wqe_index);
            let before = self.wqes.wqebbs.position(failed.wrapping_sub(first)) as u32;
            sent = if before < posted { before } else { 0 };
        }
        let lengths = (sent..posted).map(|nth| self.wqes.frame_len(first.wrapping_add(nth)));
        Unsent {
            frames: lengths.len(),
            bytes: lengths.sum(),
        }
    }
}

/// Creating and replacing.
impl Sq {
    pub(super) fn create(
        card: &Arc<Card>,
        setup: &QueueSetup,
        port: u8,
        counters: Arc<QueueCounters>,
    ) -> Result<Sq> {
        let (domain, config) = (&card.hca.domain, &setup.config);
        let len = wqe::wqebbs_for(config.tx_ring);
        // After an error the card completes every WQE, signalled or not, so the CQ is as long as the SQ.
        let cq = Cq::create(card, len)?;
        let wqebbs = Ring::new(domain, len)?;
        // Each SQ has a UAR of its own, so that threads never share a doorbell.
        let uar = card.allocate_numbers(&card.uars, 1, "doorbell pages")?;
        let offset = (uar.start * PAGE) as u64 + SEND_DOORBELL;
        let doorbell = Doorbell::new(&card.hca.function, UAR_BAR, offset)?;
        let qpns = &Arc::new(card.allocate_numbers(&card.qps, 1, "queue pairs")?);
        let attributes = QpAttributes {
            port,
            qpns,
            nth: 0,
            cq: &cq.object,
        };
        let mut qp = Qp::new(
            card,
            attributes,
            wqebbs.memory(),
            &DoorbellRecord::new(domain)?,
        )?;
        (qp.context.log_sq_size, qp.context.usr_page) = (len.ilog2() as u8, uar.start as u32);
        let dependencies = Dependencies::objects([&setup.pool_key.registration]).with_memory(uar);
        qp.object.add_dependencies(dependencies);
        let wqes = WqeRing::new(wqebbs, doorbell, qp.number(), config.loopback);
        qp.start()?;
        Ok(Sq {
            cq,
            wqes,
            in_flight: InFlight::new(setup, config.tx_ring, config.tx_ring, config.tx_ring),
            pool: TxPool::new(&setup.pool_key, SHORTEST_FRAME, config.longest_frame()),
            error: None,
            counters,
            qp,
            port,
            setup: setup.clone(),
            card: card.clone(),
        })
    }

    /// A new QP and CQ that go on with this one's counters. That recovers from any error, also one
    /// after which the CQ can no longer be trusted.
    pub fn replacement(&self) -> Result<Sq> {
        Sq::create(&self.card, &self.setup, self.port, self.counters.clone())
    }

    #[cfg(feature = "smoltcp")]
    pub fn setup(&self) -> &QueueSetup {
        &self.setup
    }
}

impl Drop for Sq {
    fn drop(&mut self) {
        // The card may read the buffers and regions until it has confirmed the QP's reset.
        (self.qp.object).add_dependencies(self.in_flight.take_dependencies());
    }
}
