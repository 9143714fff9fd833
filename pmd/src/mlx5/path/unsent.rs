//! Counting the frames of WQEs that will never complete.
//!
//! The counts are read back from the ring, so that sending does not have to record them.

use super::request::{INLINE_START, blocks_for};
use crate::datapath::Unsent;
use crate::layout::Layout;
use crate::mem::{Entry, Ring};
use crate::mlx5::layout::descriptors::*;

/// The frames of the WQEs that start at the WQEBBs from `first` up to `end`.
pub(super) fn count(ring: &Ring<BLOCK>, mut first: u32, end: u32) -> Unsent {
    let mut total = Unsent::default();
    while (end.wrapping_sub(first) as i32) > 0 {
        let segment = |nth: usize| {
            let wqebb = ring.at(first.wrapping_add(nth as u32 / BLOCK_SEGMENTS));
            Entry::split::<SEGMENT>(std::slice::from_ref(wqebb))[nth % BLOCK_SEGMENTS as usize]
                .to_array()
        };
        let control = ControlSegment::decode(&segment(0));
        let wqe = count_wqe(control, segment);
        total.frames += wqe.frames;
        total.bytes += wqe.bytes;
        first = first.wrapping_add(blocks_for(control.segments.max(1).into()) as u32);
    }
    total
}

fn count_wqe(control: ControlSegment, segment: impl Fn(usize) -> [u8; SEGMENT]) -> Unsent {
    if control.opcode == WQE_NOP {
        return Unsent::default();
    }
    let ethernet = EthernetSegment::decode(&segment(1));
    let headers = usize::from(ethernet.inline_size);
    let (mut data_segments, mut data) = (0, 0);
    let mut nth = 1 + (INLINE_START + headers).div_ceil(SEGMENT);
    while nth < control.segments.into() {
        // A pointer starts with its length too, and has the inline bit clear.
        let InlineSegment { inline, byte_count } = InlineSegment::decode(&segment(nth));
        (data_segments, data) = (data_segments + 1, data + byte_count as usize);
        nth += match inline {
            true => (size_of::<u32>() + byte_count as usize).div_ceil(SEGMENT),
            false => 1,
        };
    }
    let frames = match control.opcode {
        WQE_MULTI_PACKET => data_segments,
        WQE_SEGMENTED => data.div_ceil(ethernet.mss.max(1).into()),
        _ => 1,
    };
    let bytes = frames * headers + data;
    Unsent { frames, bytes }
}
