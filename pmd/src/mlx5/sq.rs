//! A send queue (SQ).
//!
//! Each `post` method writes WQEs for the first of its packets and takes over their buffers; the caller
//! then makes the burst forget those. A plain packet starts at its buffer's address and asks for no
//! offload, so one data segment describes it.
//!
//! One WQEBB always stays free, for the NOP by which a flush asks for a CQE.
#![allow(unsafe_code)]

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::backend::Object;
use super::cq::Cq;
use super::cqe;
use super::layout::descriptors::*;
use super::sq_attributes::{MIN_INLINE_L2, MIN_INLINE_L4, SqAttributes};
use super::tx_offloads::{MAX_INLINE_HEADERS, TxOffloadCaps, checksum_flags, insert_vlan_tag};
use super::tx_timestamps::TxTimestamps;
use super::wqe::{self, HEADER_SEGMENTS, Sge, WqeRing};
use crate::datapath::{InFlight, Simd, TxPool, Unsent, cold_path};
use crate::error::Result;
use crate::ether::{Affinity, Departure, HEADER_LEN, QueueError};
use crate::layout::Value;
use crate::mem::{Burst, Packet};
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
    /// How many plain packets one WQE may have. Zero if any bytes go inline.
    max_plain_packets: usize,
    /// The most segments of a multi-packet WQE. Zero if the queue posts none.
    multi_packet_segments: usize,
    /// How much of every frame the card needs inline.
    min_inline: usize,
    /// The lengths of the frames that are inlined whole.
    inline_lengths: RangeInclusive<usize>,
    offloads: TxOffloadCaps,
    simd: Simd,
    timestamps: Option<TxTimestamps>,
    pub counters: Arc<QueueCounters>,
    object: Object,
    attributes: Arc<SqAttributes>,
}

/// Sending packets.
impl Sq {
    /// Takes packets from the front of `burst`. It fails only if it has taken none.
    #[inline(always)]
    pub fn send(&mut self, burst: &mut Burst) -> Result<(), QueueError> {
        let sent_in_one_wqe = match &burst[..] {
            // At low rates most packets go alone, and this has no loop to set up.
            single @ [_] if self.cq.idle.is_idle() => self.send_plain(single, Simd::NONE),
            packets if packets.len().wrapping_sub(1) < self.max_plain_packets => {
                self.simd.dispatch(
                    packets,
                    #[inline(always)]
                    |packets, simd| self.poll_cq().is_ok() && self.send_plain(packets, simd),
                )
            }
            _ => false,
        };
        if !sent_in_one_wqe {
            return self.send_in_several_wqes(burst);
        }
        burst.forget_all();
        Ok(())
    }

    #[inline(always)]
    fn send_plain(&mut self, packets: &[Packet], simd: Simd) -> bool {
        let posted = self.post_plain(packets, simd);
        if posted {
            self.wqes.ring_doorbell();
        }
        posted
    }

    /// Posts packets in as many WQEs as they need. It stops before a packet that is refused, and fails only if that is the first.
    #[inline(never)]
    fn send_in_several_wqes(&mut self, burst: &mut Burst) -> Result<(), QueueError> {
        self.poll_cq()?;
        let (first_wqebb, mut taken) = (self.wqes.producer_index, 0);
        while let rest @ [first, ..] = &burst[taken..] {
            taken += match self.post_next(rest) {
                Ok(count @ 1..) => count,
                Err(QueueError::BadPacket) => self.drop_packet(first),
                Err(error) if taken == 0 => return Err(error),
                _ => break,
            };
        }
        burst.forget_first(taken);
        if self.wqes.producer_index != first_wqebb {
            self.wqes.ring_doorbell();
        }
        Ok(())
    }

    /// Posts the first packets in whichever shape of WQE suits the very first. Returns how many
    /// it took, which is zero if the ring is full.
    #[inline(always)]
    fn post_next(&mut self, packets: &[Packet]) -> Result<usize, QueueError> {
        let first = &packets[0];
        self.pool.check(first)?;
        if self.max_plain_packets > 0
            && let count @ 1.. = self.post_plain_that_fit(packets)
        {
            return Ok(count);
        }
        let (bounds, room) = (&self.pool.bounds, self.in_flight.buffer_room());
        let shares_wqe = self.multi_packet_segments > 0 && packets.len() > 1;
        if shares_wqe && self.offloads.allow_multi_packet(first) && bounds.fits(first.len()) {
            Ok(self.post_multi_packet(&packets[..packets.len().min(room)]))
        } else if bounds.accepts_plain(first) {
            Ok(self.post_one_wqe_each(&packets[..packets.len().min(room)]))
        } else {
            self.post_with_offloads(first, None, false)
        }
    }

    /// Posts all of the packets, at least one, in one WQE with a data segment for each. If one
    /// is not plain, or the WQE does not fit, it posts none and returns `false`.
    #[inline(always)]
    fn post_plain(&mut self, packets: &[Packet], simd: Simd) -> bool {
        let (count, segments) = (packets.len(), HEADER_SEGMENTS + packets.len());
        let free_wqebbs = self.in_flight.free_wqebbs(self.wqes.producer_index);
        let wqebbs = self.wqes.wqebbs_of_next(segments);
        if count <= self.max_plain_packets
            && wqe::wqebbs_for(segments) < free_wqebbs
            && let Some([control, ethernet, data @ ..]) = self.wqes.contiguous_segments(segments)
            && let Some(buffers) = self.in_flight.unused_entries_exact(count)
        {
            // SAFETY: the WQE's WQEBBs hold `segments`, of which these are all but the first two.
            let data = unsafe { data.get_unchecked(..count) };
            let TxPool { bounds, lkey } = &self.pool;
            let written = simd.write_data_segments(packets, bounds, *lkey, data, buffers);
            if written.packets == count {
                ethernet.write(0, &[0; EthernetSegment::SIZE]);
                if count > 1 {
                    // The card's reads take the ring's lines out of the cache. A WQE of 32 packets has
                    // nine WQEBBs, so this fetches the last line of the next such WQE.
                    ethernet.prefetch::<17>();
                }
                // SAFETY: `bounds` accepted the packets, so they are of this pool. The caller forgets them.
                unsafe { self.in_flight.commit_buffers(count) };
                self.counters.count(count, written.bytes);
                let signalled = self.in_flight.signal_if_due(wqebbs, false);
                let opcode = if count > 1 {
                    WQE_ENHANCED_MPSW
                } else {
                    WQE_SEND
                };
                let control = self
                    .wqes
                    .write_control(control, opcode, segments, signalled);
                self.wqes.advance(control, segments);
                return true;
            }
        }
        cold_path();
        false
    }

    /// Posts one WQE of data segments for as many of the packets as fit before either ring wraps or is full.
    #[inline(never)]
    fn post_plain_that_fit(&mut self, packets: &[Packet]) -> usize {
        let wqebbs = (self.wqes.wqebbs).contiguous(self.wqes.producer_index, self.free_wqebbs());
        let room = (wqebbs.len() * SEGMENTS_PER_WQEBB).saturating_sub(HEADER_SEGMENTS);
        let count = room.min(self.max_plain_packets).min(packets.len());
        match self.in_flight.unused_entries(count).len() {
            0 => 0,
            count => self.simd.dispatch(
                &packets[..count],
                #[inline(always)]
                |packets, simd| packets.len() * usize::from(self.post_plain(packets, simd)),
            ),
        }
    }

    /// Posts one multi-packet WQE (eMPW), of data segments and inlined frames, for the packets that ask for the
    /// same checksums as the first. That is of the queue's pool, and there is room for all their buffers.
    #[inline(never)]
    fn post_multi_packet(&mut self, packets: &[Packet]) -> usize {
        let Some(first) = packets.first() else {
            return 0;
        };
        let max_segments = self.multi_packet_segments.min(self.free_segments());
        let (mut segments, mut count, mut bytes) = (HEADER_SEGMENTS, 0, 0);
        for packet in packets {
            let inlined = self.inline_lengths.contains(&packet.len());
            let needed = if inlined {
                wqe::segments_for_inline_frame(packet.len())
            } else {
                1
            };
            if !packet.has_pool_and_offloads_of(first)
                || !self.pool.bounds.fits(packet.len())
                || segments + needed > max_segments
            {
                break;
            }
            match inlined {
                true => self.wqes.write_inline_frame(segments, packet),
                false => self.wqes.write_data_segment(segments, self.sge_of(packet)),
            }
            // SAFETY: there is room for the buffer, it is of this pool, and the caller forgets it.
            unsafe { self.in_flight.push_buffer(packet.buffer()) };
            (segments, count, bytes) = (segments + needed, count + 1, bytes + packet.len());
        }
        if count > 0 {
            self.wqes
                .write_ethernet(checksum_flags(first.offloads()), &[]);
            self.finish_wqe(WQE_ENHANCED_MPSW, segments, false);
            self.counters.count(count, bytes);
        }
        count
    }

    /// Posts a SEND WQE for each plain packet. There is room for all their buffers.
    #[inline(never)]
    fn post_one_wqe_each(&mut self, packets: &[Packet]) -> usize {
        let (mut count, mut bytes) = (0, 0);
        for packet in packets {
            let inline_len = match self.inline_lengths.contains(&packet.len()) {
                true => packet.len(),
                false => self.min_inline.min(packet.len()),
            };
            if !self.pool.bounds.accepts_plain(packet)
                || wqe::segments_for_frame(inline_len, packet.len()) > self.free_segments()
            {
                break;
            }
            // SAFETY: there is room for the buffer, it is of this pool, and the caller forgets it.
            unsafe { self.in_flight.push_buffer(packet.raw_parts().0) };
            let frame = self.sge_of(packet);
            let segments = match inline_len {
                // With a constant length, ConnectX-4's header is copied without a call.
                MIN_INLINE_L2 => self.wqes.write_frame(&packet[..MIN_INLINE_L2], frame),
                _ => self.wqes.write_frame(&packet[..inline_len], frame),
            };
            self.finish_wqe(WQE_SEND, segments, false);
            (count, bytes) = (count + 1, bytes + packet.len());
        }
        self.counters.count(count, bytes);
        count
    }

    /// Posts a SEND or LSO WQE for one packet of the queue's pool, followed by `payload` if there is
    /// one. That is a range within its region, which the caller has to keep in flight.
    fn post_with_offloads(
        &mut self,
        packet: &Packet,
        payload: Option<(&Registration, &Range<usize>)>,
        signalled: bool,
    ) -> Result<usize, QueueError> {
        let payload_len = payload.map_or(0, |(_, range)| range.len());
        let layout =
            (self.offloads).lay_out(packet, payload_len, self.min_inline, &self.pool.bounds)?;
        // The inline headers may reach into the payload, and each part may have bytes left after them.
        let from_packet = layout.inline_len.min(packet.len());
        let rest_of_packet = self.sge_of(packet).skip(from_packet);
        let rest_of_payload = payload.map(|(region, range)| {
            sge_in_region(region, range).skip(layout.inline_len - from_packet)
        });
        let sges = [rest_of_packet]
            .into_iter()
            .chain(rest_of_payload)
            .filter(|it| it.len > 0);
        let first_data_segment = wqe::segments_with_headers(layout.inline_len + layout.tag_len);
        let segments = first_data_segment + sges.clone().count();
        if segments > self.free_segments() || self.in_flight.buffer_room() == 0 {
            return Ok(0);
        }

        let headers = &mut [0; MAX_INLINE_HEADERS][..layout.inline_len + layout.tag_len];
        let (in_packet, in_payload) = headers[layout.tag_len..].split_at_mut(from_packet);
        in_packet.copy_from_slice(&packet[..from_packet]);
        if let Some((region, range)) = payload {
            // SAFETY: the caller's borrow of the region keeps other threads from writing it.
            unsafe { region.dma_region.read(range.start, in_payload) };
        }
        if let Some(tci) = packet.offloads().vlan {
            insert_vlan_tag(headers, tci);
        }
        self.wqes.write_ethernet(layout.ethernet, headers);
        for (nth, sge) in (first_data_segment..).zip(sges) {
            self.wqes.write_data_segment(nth, sge);
        }
        // SAFETY: there is room for the buffer, it is of this pool, and the caller forgets it.
        unsafe { self.in_flight.push_buffer(packet.buffer()) };
        let opcode = if layout.ethernet.mss != 0 {
            WQE_LSO
        } else {
            WQE_SEND
        };
        // Long WQEs could fill a short ring before the usual CQE is asked for.
        self.finish_wqe(opcode, segments, signalled || wqe::wqebbs_for(segments) > 2);
        self.counters.count(layout.frames, layout.bytes);
        Ok(1)
    }

    /// Takes a packet of the queue's pool that cannot become frames, and counts it as an error.
    #[cold]
    fn drop_packet(&mut self, packet: &Packet) -> usize {
        // SAFETY: the packet is of this pool, and the caller forgets it.
        unsafe { self.in_flight.free_unsent(packet.buffer()) };
        self.counters.errors.add(1);
        if let Some(timestamps) = &mut self.timestamps {
            timestamps.skip_before(self.in_flight.signalled_count());
        }
        1
    }

    /// Finishes the WQE that is being written. It is signalled if that is asked for or is due.
    #[inline(always)]
    fn finish_wqe(&mut self, opcode: u8, segments: usize, signalled: bool) {
        let signalled =
            (self.in_flight).signal_if_due(self.wqes.wqebbs_of_next(segments), signalled);
        let control = (self.wqes).write_control(self.wqes.segment(0), opcode, segments, signalled);
        self.wqes.advance(control, segments);
    }

    #[inline(always)]
    fn sge_of(&self, packet: &Packet) -> Sge {
        Sge {
            address: packet.address(),
            len: packet.len(),
            lkey: self.pool.lkey,
        }
    }

    /// The WQEBBs that packets may take, which leaves one for a flush.
    #[inline(always)]
    fn free_wqebbs(&self) -> usize {
        (self.in_flight.free_wqebbs(self.wqes.producer_index)).saturating_sub(1)
    }

    #[inline(always)]
    fn free_segments(&self) -> usize {
        self.free_wqebbs() * SEGMENTS_PER_WQEBB
    }
}

fn sge_in_region(region: &Registration, range: &Range<usize>) -> Sge {
    Sge {
        address: region.dma_region.address() + range.start as u64,
        len: range.len(),
        lkey: region.lkey,
    }
}

/// Sending from regions. The last WQE of each call is signalled, so that its CQE releases the region.
impl Sq {
    pub fn send_from(
        &mut self,
        region: &Arc<Registration>,
        frames: &[Range<usize>],
    ) -> Result<usize, QueueError> {
        self.poll_cq()?;
        let wqebbs_each = wqe::wqebbs_for(wqe::segments_with_headers(self.min_inline) + 1);
        let (bounds, limit) = (&self.pool.bounds, self.free_wqebbs() / wqebbs_each);
        let frames = self
            .in_flight
            .sendable_frames(region, frames, bounds, limit)?;
        for (nth, frame) in frames.iter().enumerate() {
            let headers = &mut [0; MIN_INLINE_L4][..self.min_inline.min(frame.len())];
            // SAFETY: the caller's borrow of the region keeps other threads from writing it.
            unsafe { region.dma_region.read(frame.start, headers) };
            let segments = self.wqes.write_frame(headers, sge_in_region(region, frame));
            self.finish_wqe(WQE_SEND, segments, nth + 1 == frames.len());
            self.counters.count(1, frame.len());
        }
        if !frames.is_empty() {
            (self.in_flight).push_region(region, frames.len(), self.wqes.producer_index);
            self.wqes.ring_doorbell();
        }
        Ok(frames.len())
    }

    pub fn send_joined(
        &mut self,
        burst: &mut Burst,
        region: &Arc<Registration>,
        payloads: &[Range<usize>],
    ) -> Result<usize, QueueError> {
        self.poll_cq()?;
        self.in_flight.check_region(region)?;
        let (offered, mut taken) = (burst.len().min(payloads.len()), 0);
        for (packet, range) in burst.iter().zip(payloads) {
            let posted = self.pool.check(packet).and_then(|()| {
                if range.start > range.end || range.end > region.dma_region.len() {
                    return Err(QueueError::BadRange);
                }
                self.post_with_offloads(packet, Some((region, range)), taken + 1 == offered)
            });
            match posted {
                Ok(1) => taken += 1,
                Err(error) if taken == 0 => return Err(error),
                _ => break,
            }
        }
        if taken > 0 {
            burst.forget_first(taken);
            if self.in_flight.has_unsignalled_buffers() {
                self.finish_wqe(WQE_NOP, 1, true);
            }
            (self.in_flight).push_region(region, 0, self.wqes.producer_index);
            self.wqes.ring_doorbell();
        }
        Ok(taken)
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
        let first = self.cq.consumer_index;
        let mut outcome = Ok(());
        while let Some(op_own) = self.cq.peek() {
            let wqe_index = self.cq.next_cqe().field(Cqe::wqe_counter);
            let expected = self.in_flight.expected_at(self.cq.consumer_index);
            if op_own.opcode() != CQE_SENT
                || expected.is_none_or(|it| wqe_index != it.wqe_index.into())
            {
                outcome = Err(self.stop_at_cqe(op_own));
                break;
            }
            self.cq.advance(1);
        }
        if self.cq.consumer_index != first {
            if let Some(timestamps) = &mut self.timestamps {
                timestamps.push_from(&self.cq, first);
            }
            self.cq.update_doorbell_record();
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

    /// Stops the queue for the next CQE, which stays where it is.
    #[cold]
    fn stop_at_cqe(&mut self, op_own: OpOwn) -> QueueError {
        self.stop(match op_own.opcode() {
            CQE_SEND_ERROR => cqe::error(self.cq.next_cqe()),
            _ => QueueError::BadCompletion,
        })
    }

    #[cold]
    fn stop(&mut self, error: QueueError) -> QueueError {
        self.cq.force_poll();
        *self.error.insert(error)
    }

    /// Asks for a CQE for all that is posted, and returns how many packets have not been seen to leave.
    pub fn flush(&mut self) -> Result<usize, QueueError> {
        self.poll_cq()?;
        // The idle check can miss an EQE that a later pass over the EQ has overwritten.
        if self.cq.poll_error() {
            return Err(self.stop(QueueError::CompletionQueueFailed));
        }
        self.in_flight.flush_cache();
        if self.in_flight.has_unsignalled_buffers() {
            self.finish_wqe(WQE_NOP, 1, true);
            self.wqes.ring_doorbell();
        }
        Ok(self.in_flight.pending())
    }

    pub fn departure(&mut self) -> Option<Departure> {
        if self.timestamps.as_ref()?.is_empty() {
            // The next `send` or `flush` reports an error.
            let _ = self.poll_cq();
        }
        self.timestamps.as_mut()?.pop()
    }

    /// What the card has not confirmed sending. An error CQE confirms the WQEs before its own.
    pub fn unsent(&mut self) -> Unsent {
        let outcome = self.poll_cq();
        let mut first = self.in_flight.consumer_index;
        if let Err(QueueError::Stopped { .. }) = outcome {
            let failed = self.cq.next_cqe().field(Cqe::wqe_counter);
            let sent = u32::from(failed.wrapping_sub(first) as u16);
            if sent < self.wqes.producer_index.wrapping_sub(first) {
                first = first.wrapping_add(sent);
            }
        }
        self.wqes.count_frames_from(first)
    }
}

/// Creating and replacing.
impl Sq {
    pub(super) fn create(
        attributes: &Arc<SqAttributes>,
        counters: Arc<QueueCounters>,
    ) -> Result<Sq> {
        let (setup, (cq, object, wqes)) = (&attributes.setup, attributes.create_objects()?);
        // As in DPDK, no frame is inlined that is no more than an Ethernet header with a tag.
        let inline_lengths = MIN_INLINE_L2 + 1..=setup.options.inline_max;
        let max_plain_packets = match attributes.multi_packet_segments {
            _ if attributes.min_inline > 0 || !inline_lengths.is_empty() => 0,
            Some(segments) => segments - HEADER_SEGMENTS,
            None => 1,
        };
        let timestamps = || TxTimestamps::new(setup.config.tx_ring, attributes.wqebbs);
        Ok(Sq {
            cq,
            wqes,
            in_flight: InFlight::new(setup, attributes.wqebbs),
            pool: TxPool::new(&setup.pool_key, HEADER_LEN, setup.config.longest_frame()),
            error: None,
            max_plain_packets,
            multi_packet_segments: attributes.multi_packet_segments.unwrap_or(0),
            min_inline: attributes.min_inline,
            inline_lengths,
            offloads: attributes.offloads,
            simd: Simd::detect(setup.options.vector_send),
            timestamps: setup.config.timestamps.map(|_| timestamps()),
            counters,
            object,
            attributes: attributes.clone(),
        })
    }

    /// A new SQ and CQ that go on with this one's counters. That recovers from any error, also one
    /// after which the CQ can no longer be trusted.
    pub fn replacement(&self) -> Result<Sq> {
        let mut new = Sq::create(&self.attributes, self.counters.clone())?;
        if let Some((old, new)) = self.timestamps.as_ref().zip(new.timestamps.as_mut()) {
            let awaited = (self.in_flight.signalled_count()).wrapping_sub(self.cq.consumer_index);
            new.continue_after(old, awaited);
        }
        Ok(new)
    }

    #[cfg(feature = "smoltcp")]
    pub fn setup(&self) -> &crate::datapath::QueueSetup {
        &self.attributes.setup
    }

    pub fn affinity(&self) -> Option<Affinity> {
        self.attributes.tis.affinity()
    }
}

impl Drop for Sq {
    fn drop(&mut self) {
        // The card may read the buffers and regions until it has confirmed DESTROY_SQ.
        self.object
            .add_dependencies(self.in_flight.take_dependencies());
    }
}
