//! Writing send WQEs into an SQ's ring.
//!
//! The ring counts in WQE basic blocks (WQEBBs) of four 16-byte segments. A WQE starts on a WQEBB,
//! and may wrap round the ring's end. There are two shapes:
//!
//! ```text
//! SEND, LSO:      | control | Ethernet, inline headers ... | data | data |
//! multi-packet:   | control | Ethernet | data | length, inline frame ... | data | ...
//! ```

use std::ops::Range;

use super::layout::descriptors::*;
use crate::bus::{Doorbell, barrier};
use crate::datapath::{DoorbellRecord, Unsent, data_segment};
use crate::layout::{Layout, Value};
use crate::mem::{Entry, Ring};

/// The control and the Ethernet segment.
pub(super) const HEADER_SEGMENTS: usize = 2;
/// Where the inline headers start within the Ethernet segment.
const INLINE_START: usize = EthernetSegment::inline_start.offset;

#[inline(always)]
pub(super) fn wqebbs_for(segments: usize) -> usize {
    (segments - 1) / SEGMENTS_PER_WQEBB + 1
}

/// The segments of a SEND WQE up to the end of its inline headers.
#[inline(always)]
pub(super) fn segments_with_headers(inline_len: usize) -> usize {
    1 + (INLINE_START + inline_len).div_ceil(SEGMENT)
}

/// The segments of a SEND WQE for a frame of `len` bytes, of which `inline_len` are inline.
#[inline(always)]
pub(super) fn segments_for_frame(inline_len: usize, len: usize) -> usize {
    segments_with_headers(inline_len) + usize::from(len > inline_len)
}

/// The segments that a frame takes inside a multi-packet WQE.
#[inline(always)]
pub(super) fn segments_for_inline_frame(len: usize) -> usize {
    (InlineSegment::SIZE + len).div_ceil(SEGMENT)
}

/// The longest frame that fits inside either shape of WQE.
pub(super) fn longest_inline_frame(max_segments: usize) -> usize {
    (max_segments - HEADER_SEGMENTS) * SEGMENT - InlineSegment::SIZE
}

/// A scatter/gather entry: the bytes that a data segment makes the card read by DMA.
#[derive(Clone, Copy)]
pub(super) struct Sge {
    pub address: u64,
    pub len: usize,
    pub lkey: u32,
}

impl Sge {
    /// The same without its first `count` bytes.
    #[inline(always)]
    pub fn skip(self, count: usize) -> Sge {
        Sge {
            address: self.address + count as u64,
            len: self.len - count,
            ..self
        }
    }
}

/// An SQ's ring of WQEs, and its doorbell. Every method writes to the WQE at the producer index,
/// for which the caller has checked that there is room.
pub(super) struct WqeRing {
    pub wqebbs: Ring<WQEBB>,
    /// Counted in WQEBBs.
    pub producer_index: u32,
    /// The first eight bytes of a control segment that has nothing but the SQ's number.
    sqn_bits: u64,
    /// The first eight bytes of the newest WQE, which are what the doorbell takes.
    last_control: u64,
    record: DoorbellRecord,
    doorbell: Doorbell<u64>,
}

impl WqeRing {
    pub fn new(
        wqebbs: Ring<WQEBB>,
        record: DoorbellRecord,
        doorbell: Doorbell<u64>,
        sqn: u32,
    ) -> WqeRing {
        let [sqn_bits, _] = ControlSegment {
            sqn,
            ..ControlSegment::ZERO
        }
        .to_words();
        WqeRing {
            wqebbs,
            producer_index: 0,
            sqn_bits,
            last_control: 0,
            record,
            doorbell,
        }
    }

    /// The `nth` segment of the WQE that starts at the WQEBB `index`.
    #[inline(always)]
    fn segment_at(&self, index: u32, nth: usize) -> &Entry<SEGMENT> {
        let wqebb = (self.wqebbs).at(index.wrapping_add((nth / SEGMENTS_PER_WQEBB) as u32));
        &Entry::split(std::slice::from_ref(wqebb))[nth % SEGMENTS_PER_WQEBB]
    }

    #[inline(always)]
    pub fn segment(&self, nth: usize) -> &Entry<SEGMENT> {
        self.segment_at(self.producer_index, nth)
    }

    /// The indices of the WQEBBs that a WQE of that many segments takes.
    #[inline(always)]
    pub fn wqebbs_of_next(&self, segments: usize) -> Range<u32> {
        self.producer_index
            ..self
                .producer_index
                .wrapping_add(wqebbs_for(segments) as u32)
    }

    /// The segments of a WQE of that many, if it would not wrap round the ring's end.
    #[inline(always)]
    pub fn contiguous_segments(&self, segments: usize) -> Option<&[Entry<SEGMENT>]> {
        let wqebbs = (self.wqebbs).contiguous_exact(self.producer_index, wqebbs_for(segments))?;
        Some(Entry::split(wqebbs))
    }

    /// Writes the Ethernet segment, and after it `headers`, which may be empty.
    #[inline(always)]
    pub fn write_ethernet(&self, mut ethernet: EthernetSegment, headers: &[u8]) {
        ethernet.inline_size = headers.len() as u16;
        self.segment(1).write(0, &ethernet.to_array::<SEGMENT>());
        (self.wqebbs).write_wrapping(self.producer_index, SEGMENT + INLINE_START, headers);
    }

    #[inline(always)]
    pub fn write_data_segment(&self, nth: usize, Sge { address, len, lkey }: Sge) {
        (self.segment(nth)).write(0, &data_segment(address, len as u32, lkey));
    }

    /// Copies a frame into a multi-packet WQE, from its `nth` segment on.
    #[inline(always)]
    pub fn write_inline_frame(&self, nth: usize, frame: &[u8]) {
        let length = InlineSegment {
            inline: true,
            byte_count: frame.len() as u32,
        };
        (self.segment(nth)).write(0, &length.to_array::<{ InlineSegment::SIZE }>());
        let offset = nth * SEGMENT + InlineSegment::SIZE;
        (self.wqebbs).write_wrapping(self.producer_index, offset, frame);
    }

    /// Writes all but the control segment of a SEND WQE for `frame`, whose first bytes are `headers`.
    /// Returns how many segments the WQE has.
    #[inline(always)]
    pub fn write_frame(&self, headers: &[u8], frame: Sge) -> usize {
        self.write_ethernet(EthernetSegment::ZERO, headers);
        if frame.len > headers.len() {
            self.write_data_segment(
                segments_with_headers(headers.len()),
                frame.skip(headers.len()),
            );
        }
        segments_for_frame(headers.len(), frame.len)
    }

    /// Writes the control segment to `entry`, the WQE's first, and returns its first eight bytes.
    #[inline(always)]
    pub fn write_control(
        &self,
        entry: &Entry<SEGMENT>,
        opcode: u8,
        segments: usize,
        signalled: bool,
    ) -> u64 {
        let control = ControlSegment {
            index: self.producer_index as u16,
            opcode,
            sqn: 0,
            segments: segments as u8,
            fm_ce_se: if signalled { SIGNALLED } else { 0 },
        };
        let [first, second] = control.to_words();
        let first = first | self.sqn_bits;
        entry.write(0, &first.to_ne_bytes());
        entry.write(8, &second.to_ne_bytes());
        first
    }

    /// Moves past a WQE that is whole. `control` is what [`write_control`](WqeRing::write_control) returned.
    #[inline(always)]
    pub fn advance(&mut self, control: u64, segments: usize) {
        self.last_control = control;
        self.producer_index = self.wqebbs_of_next(segments).end;
    }

    /// Gives the card every WQE before the producer index.
    #[inline(always)]
    pub fn ring_doorbell(&self) {
        let (producer_index, last_control) = (self.producer_index, self.last_control);
        // The card may fetch the WQEs as soon as it sees the producer index.
        barrier::to_device();
        self.record.write(QueueRecord::send, producer_index);
        self.doorbell.ring(last_control);
    }

    /// The frames of the WQEs from the WQEBB `index` up to the producer index. They are read back
    /// from the ring, so that sending does not have to record them.
    pub fn count_frames_from(&self, mut index: u32) -> Unsent {
        let mut total = Unsent::default();
        while (self.producer_index.wrapping_sub(index) as i32) > 0 {
            let segment = |nth| self.segment_at(index, nth).to_array();
            let control = ControlSegment::decode(&segment(0));
            if control.opcode != WQE_NOP {
                let wqe = count_frames(control, segment);
                (total.frames, total.bytes) = (total.frames + wqe.frames, total.bytes + wqe.bytes);
            }
            index = index.wrapping_add(wqebbs_for(control.segments.max(1).into()) as u32);
        }
        total
    }
}

fn count_frames(control: ControlSegment, segment: impl Fn(usize) -> [u8; SEGMENT]) -> Unsent {
    let ethernet = EthernetSegment::decode(&segment(1));
    let headers = usize::from(ethernet.inline_size);
    let (mut nth, mut data_segments, mut data) = (segments_with_headers(headers), 0, 0);
    while nth < control.segments.into() {
        // A data segment starts with its length too, and has the inline bit clear.
        let InlineSegment { inline, byte_count } = InlineSegment::decode(&segment(nth));
        (data_segments, data) = (data_segments + 1, data + byte_count as usize);
        nth += if inline {
            segments_for_inline_frame(byte_count as usize)
        } else {
            1
        };
    }
    let frames = match control.opcode {
        WQE_ENHANCED_MPSW => data_segments,
        WQE_LSO => data.div_ceil(ethernet.mss.max(1).into()),
        _ => 1,
    };
    let bytes = frames * headers + data;
    Unsent { frames, bytes }
}
