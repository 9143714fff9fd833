//! The host addresses of a card's queues, for a benchmark that writes CQEs in the place of the
//! model.

use std::ptr::NonNull;

/// A ring that is contiguous in host memory, and its doorbell record.
///
/// The pointers are valid until the driver destroys the queue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RingInfo {
    /// The first entry.
    pub start: NonNull<u8>,
    /// How many entries there are: a power of two.
    pub entries: u32,
    /// The size of an entry in bytes.
    pub stride: usize,
    /// The two words of the doorbell record.
    pub doorbell_record: NonNull<u8>,
}

/// How the buffer of a striding RQ's WQE is divided.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct StrideInfo {
    /// How many strides it has.
    pub count: u32,
    /// The size of a stride in bytes.
    pub size: u32,
    /// Whether the CQ's format of mini CQEs has the index of a frame's stride.
    pub index_in_mini_cqe: bool,
}

/// An mlx5 RQ or SQ, with its CQ.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QueueInfo {
    /// Its RQN or SQN.
    pub number: u32,
    /// Its ring of WQEs.
    pub wq: RingInfo,
    /// The ring of its CQ.
    pub cq: RingInfo,
    /// Whether the CQ uses CQE compression in the basic layout.
    pub basic_compression: bool,
    /// For a striding receive queue, its strides.
    pub strides: Option<StrideInfo>,
    /// For a send queue, the offset in BAR 0 of its first [doorbell](crate::Model::doorbell).
    pub doorbell: Option<u64>,
}
