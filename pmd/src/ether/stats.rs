//! Counters.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What one queue has done since the port started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Packets given to the application, or to the card.
    pub packets: u64,
    /// Their bytes, without check sequences.
    pub bytes: u64,
    /// Packets dropped for a bad length or an error completion. Those that a send queue held when
    /// the card stopped it count here as well as in `packets`.
    pub errors: u64,
    /// Times that a receive queue found the pool short of buffers.
    pub no_buffer: u64,
    /// Frames whose completions came compressed. A real card compresses only under load.
    pub compressed: u64,
    /// Those of `errors` that are in `packets` too.
    pub(crate) lost: u64,
    /// The most frames that can have been lost when the queue was recovered or dropped.
    pub(crate) orphaned: u64,
}

impl QueueStats {
    fn combine(self, other: QueueStats, with: fn(u64, u64) -> u64) -> QueueStats {
        QueueStats {
            packets: with(self.packets, other.packets),
            bytes: with(self.bytes, other.bytes),
            errors: with(self.errors, other.errors),
            no_buffer: with(self.no_buffer, other.no_buffer),
            compressed: with(self.compressed, other.compressed),
            lost: with(self.lost, other.lost),
            orphaned: with(self.orphaned, other.orphaned),
        }
    }

    pub(crate) fn plus(self, other: QueueStats) -> QueueStats {
        self.combine(other, u64::wrapping_add)
    }

    pub(crate) fn minus(self, other: QueueStats) -> QueueStats {
        self.combine(other, u64::wrapping_sub)
    }
}

/// What a port has done since it was taken, or its counters were reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortStats {
    /// Packets given to the application.
    pub rx_packets: u64,
    /// Their bytes, without check sequences.
    pub rx_bytes: u64,
    /// Frames that the card dropped because a receive queue had no buffer.
    pub rx_missed: u64,
    /// Frames dropped as damaged or longer than the MTU allows.
    pub rx_errors: u64,
    /// Times that a receive queue found the pool short of buffers.
    pub rx_no_buffer: u64,
    /// Packets given to the card.
    pub tx_packets: u64,
    /// Their bytes, without check sequences.
    pub tx_bytes: u64,
    /// Packets that a send queue dropped.
    pub tx_errors: u64,
}

/// The pause frames that a port has counted since it was taken, or its counters were reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PauseFrames {
    /// Those by which the other end held this port back.
    pub received: u64,
    /// Those by which this port held the other end back.
    pub sent: u64,
}

/// A counter that one thread adds to and any thread reads.
#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline(always)]
    pub fn add(&self, amount: usize) {
        // With one writer, this needs no locked instruction.
        let sum = self.0.load(Relaxed).wrapping_add(amount as u64);
        self.0.store(sum, Relaxed);
    }
}

/// Aligned so that queues on different cores share no cache line.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct QueueCounters {
    pub packets: Counter,
    pub bytes: Counter,
    pub errors: Counter,
    pub no_buffer: Counter,
    pub compressed: Counter,
    /// Packets that a send queue held when it was recovered.
    pub lost: Counter,
    /// The most frames that a queue can have held when it was recovered or dropped.
    pub orphaned: Counter,
}

impl QueueCounters {
    #[inline(always)]
    pub fn count(&self, packets: usize, bytes: usize) {
        self.packets.add(packets);
        self.bytes.add(bytes);
    }

    pub fn read(&self) -> QueueStats {
        QueueStats {
            packets: self.packets.0.load(Relaxed),
            bytes: self.bytes.0.load(Relaxed),
            errors: self.errors.0.load(Relaxed),
            no_buffer: self.no_buffer.0.load(Relaxed),
            compressed: self.compressed.0.load(Relaxed),
            lost: self.lost.0.load(Relaxed),
            orphaned: self.orphaned.0.load(Relaxed),
        }
    }
}
