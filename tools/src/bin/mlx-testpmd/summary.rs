//! Every counter at one moment, and the difference between two moments.

use mlx_pmd::model::{Counters, Profile};
use mlx_pmd::{CardInfo, Link, MacAddress, PortStats};

use crate::stream::StreamStats;

pub struct Summary {
    pub ports: Vec<PortSummary>,
    pub streams: Vec<StreamStats>,
    pub hugepages: bool,
}

#[derive(Clone)]
pub struct PortSummary {
    pub number: usize,
    pub info: CardInfo,
    pub mac: MacAddress,
    pub link: Link,
    pub stats: PortStats,
    /// Packets meant for this port that could not be sent when forwarding stopped.
    pub abandoned: u64,
    /// Wrong IPv4 checksums, and wrong TCP or UDP ones, that mode `csum` saw arrive.
    pub bad_checksums: [u64; 2],
    pub model: Option<(Profile, Counters)>,
    pub bond: Option<BondSummary>,
}

#[derive(Clone)]
pub struct BondSummary {
    pub members: [(usize, Link); 2],
    /// The send queues, apart from those that streams have taken.
    pub queues: Vec<BondQueue>,
}

/// A send queue and its ports, by the numbers that the user knows.
#[derive(Clone)]
pub struct BondQueue {
    pub number: usize,
    pub home: usize,
    pub current: usize,
}

/// The counts of frames on two wires together.
pub fn both_wires(mut sum: Counters, other: Counters) -> Counters {
    sum.frames_received += other.frames_received;
    sum.frames_sent += other.frames_sent;
    sum.dropped_oversize += other.dropped_oversize;
    sum.dropped_oversize_at_port += other.dropped_oversize_at_port;
    sum.dropped_no_buffer += other.dropped_no_buffer;
    sum.dropped_filtered += other.dropped_filtered;
    sum.dropped_link_down += other.dropped_link_down;
    sum.dropped_error += other.dropped_error;
    sum
}

macro_rules! subtract {
    ($now:expr, $then:expr, $($field:ident),*) => {
        $($now.$field = $now.$field.saturating_sub($then.$field);)*
    };
}

impl PortSummary {
    /// What was counted after `then`.
    pub fn since(mut self, then: &Self) -> Self {
        subtract!(self.stats, then.stats, rx_packets, rx_bytes, rx_missed);
        subtract!(self.stats, then.stats, rx_errors, rx_no_buffer);
        subtract!(self.stats, then.stats, tx_packets, tx_bytes, tx_errors);
        subtract!(self, then, abandoned);
        for (now, then) in self.bad_checksums.iter_mut().zip(then.bad_checksums) {
            *now = now.saturating_sub(then);
        }
        if let (Some((_, now)), Some((_, then))) = (&mut self.model, &then.model) {
            subtract!(now, then, frames_received, frames_sent);
            subtract!(now, then, dropped_oversize, dropped_oversize_at_port);
            subtract!(now, then, dropped_no_buffer, dropped_filtered);
            subtract!(now, then, dropped_link_down, dropped_error);
        }
        self
    }

    pub fn tx_dropped(&self) -> u64 {
        self.stats.tx_errors + self.abandoned
    }

    /// Frames that reached the port but not the application, for want of a buffer or as errors.
    pub fn rx_dropped(&self) -> u64 {
        // A frame too long even for the physical port is counted there, out of a virtual function's
        // sight. A modelled one has no physical function to ask, so the model's count stands in.
        let oversize = match &self.model {
            Some((_, counters)) if self.info.virtual_function => counters.dropped_oversize_at_port,
            _ => 0,
        };
        self.stats.rx_missed + self.stats.rx_errors + oversize
    }
}
