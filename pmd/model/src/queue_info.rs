//! Where a card's queues lie in host memory, for a benchmark that plays the card by itself.

use std::ptr::NonNull;

/// A ring that is one piece of host memory, and the record in which the driver counts its entries.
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

/// An mlx5 receive or send queue with its completion queue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QueueInfo {
    /// The queue's number.
    pub number: u32,
    /// Its work requests.
    pub wq: RingInfo,
    /// Its completions.
    pub cq: RingInfo,
    /// Whether the completion queue takes compressed sessions in the basic layout.
    pub basic_compression: bool,
    /// For a send queue, the offset in BAR 0 of its first [doorbell](crate::Model::doorbell).
    pub doorbell: Option<u64>,
}
