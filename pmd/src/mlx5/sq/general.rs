//! The general way to post a burst: WQE by WQE, in whichever shape suits the next packet.
//!
//! It takes offloads, packets that do not start at their buffers' addresses, bad packets, and as much
//! of a burst as a nearly full ring holds.
#![allow(unsafe_code)]

use std::ops::Range;

use super::Sq;
use crate::ether::{QueueError, VLAN_TAG_LEN};
use crate::mem::{Burst, Packet};
use crate::mlx5::inlining::SHORTEST;
use crate::mlx5::layout::descriptors::*;
use crate::mlx5::tx_offloads::{MAX_INLINE_HEADERS, checksum_flags, insert_vlan_tag};
use crate::mlx5::wqe::{self, HEADER_SEGMENTS, Sge};
use crate::reg::Registration;

impl Sq {
    /// Sends as much of any burst as it can. Returns `false` after an error, which is in `last_refusal`.
    #[inline(never)]
    pub(super) fn send_any(&mut self, burst: &mut Burst) -> bool {
        let outcome = self.send_in_several_wqes(burst);
        outcome.map_err(|error| self.last_refusal = error).is_ok()
    }

    /// Posts packets in as many WQEs as they need. It stops before a packet that is refused, and fails only if that is the first.
    #[inline(always)]
    fn send_in_several_wqes(&mut self, burst: &mut Burst) -> Result<(), QueueError> {
        self.poll_cq()?;
        let (first_wqebb, mut taken) = (self.wqes.producer_index, 0);
        let inline_max = match burst.len() {
            1 => self.inlining.alone,
            _ => self.inlining.send,
        };
        while let rest @ [first, ..] = &burst[taken..] {
            taken += match self.post_next(rest, inline_max) {
                Ok(count @ 1..) => count,
                Err(QueueError::BadPacket) => self.drop_packet(first),
                Err(error) if taken == 0 => return Err(error),
                _ => break,
            };
        }
        if self.wqes.producer_index != first_wqebb {
            self.wqes.ring_doorbell();
        }
        if taken < burst.len() {
            self.await_room();
        }
        burst.forget_first(taken);
        Ok(())
    }

    /// Posts the first packets in whichever shape of WQE suits the very first. A SEND WQE inlines a frame
    /// of up to `inline_max` bytes. Returns how many packets it took, which is zero if the ring is full.
    #[inline(always)]
    fn post_next(&mut self, packets: &[Packet], inline_max: usize) -> Result<usize, QueueError> {
        let first = &packets[0];
        self.pool.check(first)?;
        let is_inlined = (SHORTEST..=inline_max).contains(&first.len());
        if self.max_plain_packets > 0
            && !is_inlined
            && let count @ 1.. = self.post_plain_that_fit(packets)
        {
            return Ok(count);
        }
        let (bounds, room) = (&self.pool.bounds, self.in_flight.packet_room());
        let shares_wqe = self.multi_packet_segments > 0 && packets.len() > 1;
        if shares_wqe && self.offloads.allow_multi_packet(first) && bounds.fits(first.len()) {
            let packets = &packets[..packets.len().min(room)];
            Ok(self.simd.dispatch(
                packets,
                #[inline(always)]
                |packets, _| self.post_multi_packet(packets),
            ))
        } else if bounds.accepts_plain(first) {
            Ok(self.post_one_wqe_each(&packets[..packets.len().min(room)], inline_max))
        } else {
            // The WQE has to hold an inserted tag too.
            let with_tag = first.len() + first.offloads().vlan.map_or(0, |_| VLAN_TAG_LEN);
            let inlines_all = is_inlined && with_tag <= inline_max.min(MAX_INLINE_HEADERS);
            let min_inline = if inlines_all {
                first.len()
            } else {
                self.min_inline
            };
            self.post_with_offloads(first, None, min_inline, false)
        }
    }

    /// Posts one WQE of data segments for as many of the packets as fit before the ring of buffers wraps
    /// or either ring is full.
    #[inline(never)]
    fn post_plain_that_fit(&mut self, packets: &[Packet]) -> usize {
        let room = self.free_segments().saturating_sub(HEADER_SEGMENTS);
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
    /// same checksums as the first. That is of the queue's pool, and there is room for all the packets.
    #[inline(always)]
    fn post_multi_packet(&mut self, packets: &[Packet]) -> usize {
        let Some(first) = packets.first() else {
            return 0;
        };
        let max_segments = self.multi_packet_segments.min(self.free_segments());
        let (bounds, inline_max) = (self.pool.bounds, self.inlining.multi_packet);
        let (mut segments, mut count, mut inlined, mut bytes) = (HEADER_SEGMENTS, 0, 0, 0);
        for packet in packets {
            if !packet.has_pool_and_offloads_of(first) || !bounds.fits(packet.len()) {
                break;
            }
            if (SHORTEST..=inline_max).contains(&packet.len()) {
                let end = segments + wqe::segments_for_inline_frame(packet.len());
                if end > max_segments {
                    break;
                }
                self.wqes.write_inline_frame(segments, packet);
                // SAFETY: the packet is of this pool, the card gets only a copy, and the caller forgets it.
                unsafe { self.in_flight.unposted.push(packet.buffer()) };
                (segments, inlined) = (end, inlined + 1);
            } else {
                if segments >= max_segments {
                    break;
                }
                self.wqes.write_data_segment(segments, self.sge_of(packet));
                // SAFETY: there is room for the buffer, it is of this pool, and the caller forgets it.
                unsafe { self.in_flight.push_buffer(packet.buffer()) };
                segments += 1;
            }
            (count, bytes) = (count + 1, bytes + packet.len());
        }
        if count > 0 {
            self.wqes
                .write_ethernet(checksum_flags(first.offloads()), &[]);
            let due = self.in_flight.count_inlined(inlined);
            self.finish_wqe(WQE_ENHANCED_MPSW, segments, due);
            self.counters.count(count, bytes);
            self.in_flight.flush_cache_if_full();
        }
        count
    }

    /// Posts a SEND WQE for each plain packet. There is room for all the packets.
    #[inline(never)]
    fn post_one_wqe_each(&mut self, packets: &[Packet], inline_max: usize) -> usize {
        let posted = |packet: &&Packet| {
            self.pool.bounds.accepts_plain(packet)
                && match (SHORTEST..=inline_max).contains(&packet.len()) {
                    true => self.post_whole_frame(packet),
                    false => self.post_with_pointer(packet),
                }
        };
        packets.iter().take_while(posted).count()
    }

    /// Posts a SEND WQE that has no more of a plain packet of the pool inline than the card needs, if
    /// the WQE fits. There is room for the packet.
    #[inline(always)]
    fn post_with_pointer(&mut self, packet: &Packet) -> bool {
        let headers = &packet[..self.min_inline.min(packet.len())];
        if wqe::segments_for_frame(headers.len(), packet.len()) > self.free_segments() {
            return false;
        }
        // SAFETY: there is room for the buffer, it is of this pool, and the caller forgets it.
        unsafe { self.in_flight.push_buffer(packet.raw_parts().0) };
        let segments = self.wqes.write_frame(headers, self.sge_of(packet));
        self.finish_wqe(WQE_SEND, segments, false);
        self.counters.count(1, packet.len());
        true
    }

    /// Posts a SEND or LSO WQE for one packet of the queue's pool, followed by `payload` if there is
    /// one. That is a range within its region, which the caller has to keep in flight.
    pub(super) fn post_with_offloads(
        &mut self,
        packet: &Packet,
        payload: Option<(&Registration, &Range<usize>)>,
        min_inline: usize,
        signalled: bool,
    ) -> Result<usize, QueueError> {
        let payload_len = payload.map_or(0, |(_, range)| range.len());
        let layout = (self.offloads).lay_out(packet, payload_len, min_inline, &self.pool.bounds)?;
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
        if segments > self.free_segments() || self.in_flight.packet_room() == 0 {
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
        let early = signalled || wqe::wqebbs_for(segments) > 2;
        self.finish_wqe(opcode, segments, early && self.may_signal_early());
        self.counters.count(layout.frames, layout.bytes);
        Ok(1)
    }

    /// Takes a packet of the queue's pool that cannot become frames, and counts it as an error.
    #[cold]
    fn drop_packet(&mut self, packet: &Packet) -> usize {
        // SAFETY: the packet is of this pool, and the caller forgets it.
        unsafe { self.in_flight.free_unsent(packet.buffer()) };
        self.counters.errors.add(1);
        self.forbid_inlined_singles();
        if let Some(timestamps) = &mut self.timestamps {
            timestamps.skip_before(self.in_flight.signalled_count());
        }
        1
    }

    #[inline(always)]
    pub(super) fn sge_of(&self, packet: &Packet) -> Sge {
        Sge {
            address: packet.address(),
            len: packet.len(),
            lkey: self.pool.lkey,
        }
    }
}

pub(super) fn sge_in_region(region: &Registration, range: &Range<usize>) -> Sge {
    Sge {
        address: region.dma_region.address() + range.start as u64,
        len: range.len(),
        lkey: region.lkey,
    }
}
