//! A compressed session: one title CQE and arrays of mini-CQEs, in place of a CQE for each packet.
//!
//! A session of N packets still takes N entries of the CQ. The card writes only these:
//!
//! ```text
//! entry:   0       1           2 ... 7    8            9 ... 15   16
//!        | title | mini 0-7  | skipped  | mini 8-15  | skipped  | mini 16-23 | ...
//! ```
//!
//! The title's `byte_cnt` is N, and its other fields hold for every packet. A mini-CQE has one
//! packet's hash and byte count. The driver invalidates each entry as it passes it.

use super::cq::Cq;
use super::cqe;
use super::layout::descriptors::{CqeMetadata, MINI_CQES_PER_ARRAY};
use crate::datapath::MiniCqe;
use crate::layout::{Layout, Value};

/// The session that a receive queue is part of the way through.
pub(super) struct Session {
    /// How many of its packets have not been consumed. Zero between sessions.
    pub remaining: usize,
    /// A copy of the array that is being consumed, and how far that has come.
    array: [MiniCqe; MINI_CQES_PER_ARRAY],
    position: usize,
    pub title: CqeMetadata,
}

impl Session {
    pub const NONE: Session = Session {
        remaining: 0,
        array: [MiniCqe::ZERO; _],
        position: 0,
        title: CqeMetadata::ZERO,
    };

    /// Starts on a session of `len` packets, of which `taken` have been consumed as whole arrays.
    /// The title is gone by then, so that is only for packets that get no metadata.
    #[inline(never)]
    pub fn start(&mut self, cq: &Cq, len: usize, taken: usize) {
        (self.remaining, self.position) = (len - taken, MINI_CQES_PER_ARRAY);
        if taken == 0 {
            self.title = CqeMetadata::decode(&cq.next_cqe().to_array());
            let first_array = cq.cqes.at(cq.consumer_index.wrapping_add(1));
            (self.array, self.position) = (MiniCqe::array(first_array.to_array()), 0);
        }
    }

    /// The mini-CQEs of the next packets, up to the end of their array.
    #[inline(always)]
    pub fn next_mini_cqes(&mut self, cq: &Cq) -> &[MiniCqe] {
        if self.position == MINI_CQES_PER_ARRAY {
            (self.array, self.position) = (MiniCqe::array(cq.next_cqe().to_array()), 0);
        }
        let rest = &self.array[self.position..];
        &rest[..rest.len().min(self.remaining)]
    }

    /// Passes `count` of those mini-CQEs, and as many entries of the CQ.
    #[inline(always)]
    pub fn consume(&mut self, cq: &mut Cq, count: usize) {
        for _ in 0..count {
            cqe::invalidate(cq.next_cqe(), cq.owner_bit());
            cq.advance(1);
        }
        self.position += count;
        self.remaining -= count;
    }
}
