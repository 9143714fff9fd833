//! What one bus count forwards: a frame size, a burst size and a number of queues.

use std::fmt;
use std::ops::RangeInclusive;

use etherparse::PacketBuilder;

/// A card strips and adds the check sequence, so it never crosses the bus.
const FCS: usize = 4;
/// Ethernet, IPv4 and UDP.
const HEADERS: usize = 14 + 20 + 8;
const SOURCE_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
/// No card has this address.
const DESTINATION_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

/// The traffic of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    /// The size of a frame, with its FCS.
    pub frame: usize,
    /// How many frames arrive on a queue at once.
    pub burst: usize,
    /// How many receive queues take turns.
    pub queues: usize,
}

fn parse_within(text: &str, range: RangeInclusive<usize>, unit: &str) -> Result<usize, String> {
    let value = text.parse().ok().filter(|value| range.contains(value));
    value.ok_or_else(|| format!("expected {} to {} {unit}", range.start(), range.end()))
}

impl Workload {
    /// Parses a size from the shortest frame to a jumbo frame.
    pub fn parse_frame(text: &str) -> Result<usize, String> {
        parse_within(text, 64..=9018, "bytes, with the FCS")
    }

    /// Parses a burst size. The model receives no more than 256 frames in a step.
    pub fn parse_burst(text: &str) -> Result<usize, String> {
        parse_within(text, 1..=256, "frames in a burst")
    }

    /// Parses a number of queues whose rings and pool stay within a few hundred MiB.
    pub fn parse_queues(text: &str) -> Result<usize, String> {
        parse_within(text, 1..=32, "queues")
    }

    /// How many bursts are counted. Each queue gets 256, but at least enough to go round a ring of
    /// 1,024 entries, and no more than go round it eight times.
    pub fn bursts(self) -> usize {
        let frames_per_queue = (256 * self.burst).clamp(1024, 8192);
        frames_per_queue.div_ceil(self.burst) * self.queues
    }

    /// Builds a UDP frame between the addresses that RFC 2544 sets aside. The flow picks its
    /// source address, and `number` fills its payload.
    pub(super) fn build_frame(self, flow: u16, number: u32) -> Vec<u8> {
        let [high, low] = flow.to_be_bytes();
        let payload = number.to_be_bytes().repeat(self.frame / 4);
        let mut frame = Vec::with_capacity(self.frame);
        PacketBuilder::ethernet2(SOURCE_MAC, DESTINATION_MAC)
            .ipv4([198, 18, high, low], [198, 19, 0, 1], 64)
            .udp(0xc020, 7)
            .write(&mut frame, &payload[..self.frame - FCS - HEADERS])
            .expect("every size fits a datagram");
        frame
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Workload {
            frame,
            burst,
            queues,
        } = self;
        let plural = if *queues == 1 { "" } else { "s" };
        write!(f, "{frame} bytes, burst {burst}, {queues} queue{plural}")
    }
}
