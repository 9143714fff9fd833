//! The basic statistics that applications see, and the counters that each queue keeps for them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What one queue has done since the port started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Packets given to the application, or to the card. Those that a send queue still held when
    /// it was recovered move from here to `errors`.
    pub packets: u64,
    /// Their bytes, without check sequences.
    pub bytes: u64,
    /// Packets dropped for a bad length or an error completion, or lost in a send queue.
    pub errors: u64,
    /// Times that a receive queue found the pool short of buffers.
    pub no_buffer: u64,
    /// Frames whose completions came compressed. A real card compresses only under load.
    pub compressed: u64,
}

/// A reading of [`QueueCounters`]. Unlike those of [`QueueStats`], its counts only ever rise.
#[derive(Clone, Copy, Default)]
pub(crate) struct QueueCounts {
    pub packets: u64,
    pub bytes: u64,
    pub errors: u64,
    pub no_buffer: u64,
    pub compressed: u64,
    pub lost: u64,
    pub lost_bytes: u64,
    pub maybe_lost: u64,
}

impl QueueCounts {
    fn combine(self, other: QueueCounts, with: fn(u64, u64) -> u64) -> QueueCounts {
        QueueCounts {
            packets: with(self.packets, other.packets),
            bytes: with(self.bytes, other.bytes),
            errors: with(self.errors, other.errors),
            no_buffer: with(self.no_buffer, other.no_buffer),
            compressed: with(self.compressed, other.compressed),
            lost: with(self.lost, other.lost),
            lost_bytes: with(self.lost_bytes, other.lost_bytes),
            maybe_lost: with(self.maybe_lost, other.maybe_lost),
        }
    }

    pub fn plus(self, other: QueueCounts) -> QueueCounts {
        self.combine(other, u64::wrapping_add)
    }

    pub fn minus(self, other: QueueCounts) -> QueueCounts {
        self.combine(other, u64::wrapping_sub)
    }

    pub fn min(self, other: QueueCounts) -> QueueCounts {
        self.combine(other, u64::min)
    }

    pub fn max(self, other: QueueCounts) -> QueueCounts {
        self.combine(other, u64::max)
    }

    /// Counts of nothing but lost frames.
    pub fn lost(lost: u64, lost_bytes: u64) -> QueueCounts {
        QueueCounts {
            lost,
            lost_bytes,
            ..QueueCounts::default()
        }
    }

    pub fn stats(self) -> QueueStats {
        QueueStats {
            // A frame may be posted before a reset of the statistics and lost after it, so `lost`
            // can exceed `packets`.
            packets: self.packets.saturating_sub(self.lost),
            bytes: self.bytes.saturating_sub(self.lost_bytes),
            errors: self.errors + self.lost,
            no_buffer: self.no_buffer,
            compressed: self.compressed,
        }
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
    /// Packets given to the card. Those that had not left when their queue was recovered or
    /// dropped, or the port stopped, move from here to `tx_errors`.
    pub tx_packets: u64,
    /// Their bytes, without check sequences.
    pub tx_bytes: u64,
    /// Packets that a send queue dropped or lost.
    pub tx_errors: u64,
}

/// The pause frames that a port has counted since it was taken, or its counters were reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PauseFrames {
    /// The pause frames that the link partner sent to this port.
    pub received: u64,
    /// The pause frames that this port sent.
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

/// The counters of one queue. They are aligned so that queues on different cores share no cache
/// line.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct QueueCounters {
    pub packets: Counter,
    pub bytes: Counter,
    pub errors: Counter,
    pub no_buffer: Counter,
    pub compressed: Counter,
    /// Those of `packets` that had not left a send queue when it was recovered or dropped.
    pub lost: Counter,
    pub lost_bytes: Counter,
    /// The most frames that a queue can have held when it was recovered or dropped.
    pub maybe_lost: Counter,
}

impl QueueCounters {
    #[inline(always)]
    pub fn count(&self, packets: usize, bytes: usize) {
        self.packets.add(packets);
        self.bytes.add(bytes);
    }

    pub fn read(&self) -> QueueCounts {
        QueueCounts {
            packets: self.packets.0.load(Relaxed),
            bytes: self.bytes.0.load(Relaxed),
            errors: self.errors.0.load(Relaxed),
            no_buffer: self.no_buffer.0.load(Relaxed),
            compressed: self.compressed.0.load(Relaxed),
            lost: self.lost.0.load(Relaxed),
            lost_bytes: self.lost_bytes.0.load(Relaxed),
            maybe_lost: self.maybe_lost.0.load(Relaxed),
        }
    }
}
