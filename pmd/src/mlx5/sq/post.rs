//! Posting the packets of a burst, in whichever shape of WQE suits them.
//!
//! Each `post` method writes WQEs for the first of its packets and takes over their buffers; the caller
//! then makes the burst forget those. A plain packet starts at its buffer's address and asks for no
//! offload, so one data segment describes it.
//!
//! `send` first tries a loop that takes a whole burst of plain packets or nothing:
//!
//! | Burst | Loop |
//! |---|---|
//! | One small frame | `send_single`, or `post_whole_frame` when more has to be done for it |
//! | One longer frame, or several on a queue that inlines no bursts | `post_plain` |
//! | Several small frames on a queue that inlines bursts | `post_small_frames` |
//! | Several on ConnectX-4, which needs their L2 headers inline | `post_with_l2_headers` |
//!
//! A loop that a queue does not use has bounds that no packet is within. Any burst that is left goes
//! through `send_in_several_wqes`.
#![allow(unsafe_code)]

use std::ops::Range;

use super::Sq;
use crate::datapath::{Simd, TxPool, cold_path};
use crate::ether::{QueueError, VLAN_TAG_LEN};
use crate::layout::Value;
use crate::mem::{Burst, Packet};
use crate::mlx5::inlining::SHORTEST;
use crate::mlx5::layout::descriptors::*;
use crate::mlx5::tx_offloads::{MAX_INLINE_HEADERS, checksum_flags, insert_vlan_tag};
use crate::mlx5::wqe::{self, HEADER_SEGMENTS, L2_HEADERS, Sge};
use crate::reg::Registration;

/// Whole bursts of like packets.
impl Sq {
    /// Takes packets from the front of `burst`. It fails only if it has taken none.
    #[inline(always)]
    pub fn send(&mut self, burst: &mut Burst) -> Result<(), QueueError> {
        // Each of these is a function of its own, so that it saves only the registers that it needs.
        // They return a `bool`, since with a `Result` one could not jump to another.
        let succeeded = match burst.len() {
            1 => self.send_single(burst),
            len if len.wrapping_sub(1) < self.max_plain_packets => self.simd.dispatch(
                burst,
                #[inline(always)]
                |burst, simd| {
                    let posted = self.poll_cq().is_ok() && self.post_plain(burst, simd);
                    self.finish_burst(burst, posted)
                },
            ),
            _ => self.simd.dispatch(
                burst,
                #[inline(always)]
                |burst, simd| {
                    let posted = self.poll_cq().is_ok()
                        && match self.min_inline {
                            0 => self.post_small_frames(burst, simd),
                            _ => self.post_with_l2_headers(burst, simd),
                        };
                    self.finish_burst(burst, posted)
                },
            ),
        };
        if succeeded { Ok(()) } else { self.refusal() }
    }

    /// A call of its own keeps the compiler from loading the error after every burst.
    #[cold]
    #[inline(never)]
    fn refusal(&self) -> Result<(), QueueError> {
        Err(self.last_refusal)
    }

    /// Gives the card a burst that has been `posted` whole, or else sends it in the general way.
    #[inline(always)]
    fn finish_burst(&mut self, burst: &mut Burst, posted: bool) -> bool {
        if !posted {
            return self.send_any(burst);
        }
        burst.forget_all();
        self.wqes.ring_doorbell();
        true
    }

    /// At low rates most packets go alone. This inlines a small one with no loop to set up, and with
    /// one check in place of those that `allow_inlined_singles` has made.
    #[inline(never)]
    fn send_single(&mut self, burst: &mut Burst) -> bool {
        // SAFETY: `send` calls this only for a burst of one.
        let packet = unsafe { burst.get_unchecked(0) };
        if self.wqes.producer_index == self.singles_end
            || !self.small_singles.accepts_plain(packet)
            || !self.cq.idle.is_idle()
        {
            return self.send_other_single(burst);
        }
        let (buffer, len, _) = packet.raw_parts();
        self.counters.count(1, len as usize);
        burst.forget_all();
        // SAFETY: the packet was a plain one of this pool with such a length, and is forgotten. While
        // singles are allowed, the ring and the cache have room, and the ring does not wrap.
        unsafe {
            self.in_flight.free_inlined(buffer);
            self.wqes.post_in_two_wqebbs(buffer, len as usize);
        }
        self.wqes.ring_doorbell();
        true
    }

    #[inline(never)]
    fn send_other_single(&mut self, burst: &mut Burst) -> bool {
        let single = &burst[..1];
        if self.inlined_alone.accepts_plain(&single[0]) {
            return self.send_single_inline(burst);
        }
        // A CQE is left to the general path, which keeps this function short.
        let posted = self.max_plain_packets > 0
            && self.cq.idle.is_idle()
            && self.post_plain(single, Simd::NONE);
        self.finish_burst(burst, posted)
    }

    #[inline(never)]
    fn send_single_inline(&mut self, burst: &mut Burst) -> bool {
        let posted = self.poll_cq().is_ok() && self.post_whole_frame(&burst[0]);
        if posted {
            self.allow_inlined_singles();
        }
        self.finish_burst(burst, posted)
    }

    /// Works out how many frames of two WQEBBs can follow before anything more has to be done for one.
    #[inline(always)]
    fn allow_inlined_singles(&mut self) {
        let wqebbs = self.free_wqebbs().min(self.wqes.wqebbs_before_end());
        let frames = (wqebbs / 2).min(self.in_flight.inlined_until_next_event());
        self.singles_end = self.wqes.producer_index.wrapping_add(2 * frames as u32);
    }

    /// Posts all of the packets, from one to `max_plain_packets`, in one WQE with a data segment for each. If one
    /// is not plain, or the WQE does not fit, it posts none and returns `false`.
    #[inline(always)]
    fn post_plain(&mut self, packets: &[Packet], simd: Simd) -> bool {
        let (count, segments) = (packets.len(), HEADER_SEGMENTS + packets.len());
        if wqe::wqebbs_for(segments) < self.in_flight.free_wqebbs(self.wqes.producer_index)
            && let Some([_, ethernet, data @ ..]) = self.wqes.segments().get(..segments)
            && let Some(buffers) = self.in_flight.unused_entries_exact(count)
        {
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
                let opcode = if count > 1 {
                    WQE_ENHANCED_MPSW
                } else {
                    WQE_SEND
                };
                self.finish_wqe(opcode, segments, false);
                return true;
            }
        }
        cold_path();
        false
    }

    /// Posts a SEND WQE that has the whole of a plain packet of the pool inline, if there is room.
    #[inline(always)]
    fn post_whole_frame(&mut self, packet: &Packet) -> bool {
        let wqebbs = wqe::wqebbs_for(wqe::segments_with_headers(packet.len()));
        if wqebbs >= self.in_flight.free_wqebbs(self.wqes.producer_index)
            || self.in_flight.packet_room() == 0
        {
            cold_path();
            return false;
        }
        let segments = self.wqes.write_whole_frame(packet);
        self.counters.count(1, packet.len());
        // SAFETY: the packet is of this pool, the card gets only a copy, and the caller forgets it.
        unsafe { self.in_flight.unposted.push(packet.raw_parts().0) };
        let due = self.in_flight.count_inlined(1);
        self.finish_wqe(WQE_SEND, segments, due);
        self.in_flight.flush_cache_if_full();
        true
    }

    /// Posts all of the packets inline in multi-packet WQEs, or none if one is not among the
    /// `small_frames` or there may be no room.
    #[inline(always)]
    fn post_small_frames(&mut self, mut packets: &[Packet], simd: Simd) -> bool {
        // Even alone in a WQE, a small frame takes no more than two WQEBBs.
        let count = packets.len();
        if !(1..self.in_flight.free_wqebbs(self.wqes.producer_index)).contains(&(2 * count))
            || count > self.in_flight.packet_room()
        {
            return false;
        }
        let listed = simd.list_buffers(
            packets,
            &self.small_frames,
            self.in_flight.unposted.unused_entries(),
        );
        if listed.packets < count {
            return false;
        }
        self.counters.count(count, listed.bytes);
        let due = self.in_flight.count_inlined(count);
        loop {
            // SAFETY: `small_frames` accepted every packet, and the limit is that of a WQE.
            let (taken, segments) = unsafe {
                self.wqes
                    .write_small_frames(packets, self.multi_packet_segments)
            };
            packets = &packets[taken..];
            if packets.is_empty() {
                self.finish_wqe(WQE_ENHANCED_MPSW, segments, due);
                break;
            }
            self.wqes.finish(WQE_ENHANCED_MPSW, segments, false);
        }
        // SAFETY: the packets are of this pool, the card gets only copies, and the caller forgets them.
        unsafe { self.in_flight.unposted.commit(count) };
        self.in_flight.flush_cache_if_full();
        true
    }

    /// Posts all of the packets, at least one, in a WQE each with its L2 headers inline. If one is not
    /// among `with_l2_headers`, or there is no room, it posts none.
    #[inline(always)]
    fn post_with_l2_headers(&mut self, packets: &[Packet], simd: Simd) -> bool {
        let count = packets.len();
        if count <= self.free_wqebbs()
            && let [others @ .., last] = packets
            && let Some(buffers) = self.in_flight.unused_entries_exact(count)
            // SAFETY: the loop writes only buffers, so the entries stay initialised.
            && let buffers = unsafe { &mut *(std::ptr::from_mut(buffers) as *mut [_]) }
            && let listed = simd.list_buffers(packets, &self.with_l2_headers, buffers)
            && listed.packets == count
        {
            // SAFETY: the packets are plain ones of this pool that are longer than their L2 headers.
            // The caller forgets them.
            unsafe {
                self.wqes.post_with_l2_headers(others, self.pool.lkey);
                self.in_flight.commit_buffers(count);
            }
            let segments = self
                .wqes
                .write_frame(&last[..L2_HEADERS], self.sge_of(last));
            self.finish_wqe(WQE_SEND, segments, false);
            self.counters.count(count, listed.bytes);
            return true;
        }
        false
    }
}

/// Any other burst.
impl Sq {
    /// Tells whether that succeeded, and leaves an error in `last_refusal`.
    #[inline(never)]
    fn send_any(&mut self, burst: &mut Burst) -> bool {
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
    fn sge_of(&self, packet: &Packet) -> Sge {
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
