//! Posting frames that lie in a registered region.
//!
//! The last WQE of each call is signalled, so that its CQE releases the region. While the CQ has no
//! room for that, a later WQE's CQE does.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::Sq;
use super::general::sge_in_region;
use crate::ether::QueueError;
use crate::mem::Burst;
use crate::mlx5::layout::descriptors::WQE_SEND;
use crate::mlx5::sq_attributes::MIN_INLINE_L4;
use crate::mlx5::wqe;
use crate::reg::Registration;

impl Sq {
    pub fn send_from(
        &mut self,
        region: &Arc<Registration>,
        frames: &[Range<usize>],
    ) -> Result<usize, QueueError> {
        self.poll_cq()?;
        let wqebbs_each = wqe::wqebbs_for(wqe::segments_with_headers(self.min_inline) + 1);
        let limit = self.free_wqebbs() / wqebbs_each;
        if limit == 0 {
            self.await_room();
        }
        let bounds = &self.pool.bounds;
        let frames = self
            .in_flight
            .sendable_frames(region, frames, bounds, limit)?;
        for (nth, frame) in frames.iter().enumerate() {
            let headers = &mut [0; MIN_INLINE_L4][..self.min_inline.min(frame.len())];
            // SAFETY: the caller's borrow of the region keeps other threads from writing it.
            unsafe { region.dma_region.read(frame.start, headers) };
            let segments = self.wqes.write_frame(headers, sge_in_region(region, frame));
            self.finish_wqe(
                WQE_SEND,
                segments,
                nth + 1 == frames.len() && self.may_signal_early(),
            );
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
                self.post_with_offloads(
                    packet,
                    Some((region, range)),
                    self.min_inline,
                    taken + 1 == offered,
                )
            });
            match posted {
                Ok(1) => taken += 1,
                Err(error) if taken == 0 => return Err(error),
                _ => break,
            }
        }
        if taken > 0 {
            burst.forget_first(taken);
            (self.in_flight).push_region(region, 0, self.wqes.producer_index);
            self.wqes.ring_doorbell();
        }
        if taken < offered {
            self.signal_the_rest();
        }
        Ok(taken)
    }
}
