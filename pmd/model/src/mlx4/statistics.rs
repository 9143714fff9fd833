//! The port counters of DUMP_ETH_STATS, and the per-QP counters of QUERY_IF_STAT.

use crate::ether::frame::{AddressType, FCS_LEN, l2_header};

/// The size of `mlx4_en_stat_out_mbox`.
const DUMP_SIZE: usize = 0xbac;
/// The longest frame of each size class. One more class follows, which ends at the MTU.
const SIZE_CLASSES: [usize; 8] = [64, 127, 255, 511, 1023, 1518, 1522, 1548];
/// Each counter has one instance for each of eight priorities, and one more for untagged frames.
const UNTAGGED: usize = 8;

/// The offsets of one direction's counters in the reply to DUMP_ETH_STATS.
struct Offsets {
    sizes: usize,
    /// The distance from one row of counters to the next.
    row: usize,
    octets: usize,
    totals: usize,
}

const RX: Offsets = Offsets {
    sizes: 0,
    row: 0x48,
    octets: 0x3b8,
    totals: 0x480,
};
const TX: Offsets = Offsets {
    sizes: 0x598,
    row: 0x50,
    octets: 0x9b8,
    totals: 0xa98,
};
/// The indices of the rows that follow the size classes.
const GIANT: usize = 9;
const BROADCAST: usize = 10;
const MULTICAST: usize = 11;
const GOOD: usize = 12;
/// The distance from one priority's octet or total counter to the next priority's.
const TRIPLE: usize = 24;

const ALL_DROPS: usize = 0xb98;
const OVERFLOWS: usize = 0xb9c;
const LENGTH_DROPS: usize = 0xba0;
const ALL_RECEIVED: usize = 0xba4;
const SEND_DROPS: usize = 0xba8;

const FLOW_CONTROL_SIZE: usize = 8 * 0x40;
const RX_PAUSE: usize = 0x00;
const TX_PAUSE: usize = 0x18;

/// The port's counters for one direction.
#[derive(Default)]
pub struct Direction {
    rows: [[u64; UNTAGGED + 1]; GOOD + 1],
    octets: [u64; UNTAGGED + 1],
}

fn priority(frame: &[u8]) -> usize {
    let (vlan, ..) = l2_header(frame);
    vlan.map_or(UNTAGGED, |(_, tag)| usize::from(tag >> 13))
}

impl Direction {
    #[inline]
    pub fn count(&mut self, frame: &[u8]) {
        let (priority, len) = (priority(frame), frame.len() + FCS_LEN);
        let class = SIZE_CLASSES.iter().take_while(|&&top| len > top).count();
        self.rows[class][priority] += 1;
        self.rows[GOOD][priority] += 1;
        self.octets[priority] += len as u64;
        match AddressType::of(frame) {
            AddressType::Unicast => {}
            AddressType::Multicast => self.rows[MULTICAST][priority] += 1,
            AddressType::Broadcast => self.rows[BROADCAST][priority] += 1,
        }
    }

    pub fn count_giant(&mut self, frame: &[u8]) {
        self.rows[GIANT][priority(frame)] += 1;
    }

    fn dump(&self, at: &Offsets, out: &mut [u8]) {
        let mut put = |at: usize, value: u64| out[at..at + 8].copy_from_slice(&value.to_be_bytes());
        for priority in 0..=UNTAGGED {
            for (row, counts) in self.rows.iter().enumerate() {
                put(at.sizes + row * at.row + priority * 8, counts[priority]);
            }
            put(at.octets + priority * TRIPLE, self.octets[priority]);
            let total = self.rows[GOOD][priority] + self.rows[GIANT][priority];
            put(at.totals + priority * TRIPLE, total);
        }
    }
}

#[derive(Default)]
pub struct Statistics {
    pub received: Direction,
    pub sent: Direction,
    /// Frames that were dropped because their RQ had no WQE.
    pub overflows: u64,
    /// Frames that arrived longer than the MTU.
    pub too_long: u64,
    pub send_drops: u64,
    /// The pause frames that were received and sent.
    pauses: [u64; 2],
}

impl Statistics {
    #[inline]
    pub fn count_pauses(&mut self, [received, sent]: [u64; 2]) {
        self.pauses = [self.pauses[0] + received, self.pauses[1] + sent];
    }

    /// Encodes a `mlx4_en_stat_out_flow_control_mbox` for each priority. Linux takes the global pause
    /// frames from the first.
    pub fn dump_flow_control(&self) -> [u8; FLOW_CONTROL_SIZE] {
        let mut out = [0; FLOW_CONTROL_SIZE];
        for (at, count) in [RX_PAUSE, TX_PAUSE].into_iter().zip(self.pauses) {
            out[at..at + 8].copy_from_slice(&count.to_be_bytes());
        }
        out
    }

    pub fn clear(&mut self) {
        *self = Statistics {
            pauses: self.pauses,
            ..Statistics::default()
        };
    }

    pub fn clear_flow_control(&mut self) {
        self.pauses = [0; 2];
    }

    pub fn dump(&self) -> [u8; DUMP_SIZE] {
        let mut out = [0; DUMP_SIZE];
        self.received.dump(&RX, &mut out);
        self.sent.dump(&TX, &mut out);
        let all = self.received.rows[GOOD].iter().sum::<u64>() + self.too_long;
        for (at, count) in [
            (ALL_DROPS, self.overflows),
            (OVERFLOWS, self.overflows),
            (LENGTH_DROPS, self.too_long),
            (ALL_RECEIVED, all),
            (SEND_DROPS, self.send_drops),
        ] {
            out[at..at + 4].copy_from_slice(&(count as u32).to_be_bytes());
        }
        out
    }
}

/// The frames and bytes of all QPs that share one counter index.
#[derive(Clone, Copy, Default)]
pub struct TrafficCounter {
    pub received: [u64; 2],
    pub sent: [u64; 2],
}

#[inline]
pub fn add(count: &mut [u64; 2], len: usize) {
    *count = [count[0] + 1, count[1] + len as u64];
}

impl TrafficCounter {
    /// Encodes the counts as Linux's `mlx4_counter`.
    pub fn dump(&self) -> Vec<u8> {
        let words = [[0; 2], self.received, self.sent].into_iter().flatten();
        words.flat_map(u64::to_be_bytes).collect()
    }
}
