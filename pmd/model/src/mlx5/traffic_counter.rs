//! A count of packets and octets, `traffic_counter` in Linux. Flow, vport and port counters are
//! made of these.

use crate::ether::frame::FCS_LEN;

#[derive(Clone, Copy, Default)]
pub struct TrafficCounter {
    pub packets: u64,
    pub octets: u64,
}

impl TrafficCounter {
    pub const SIZE: usize = 16;

    /// Counts a frame of `len` bytes. As on a real card, the octets include the FCS.
    #[inline]
    pub fn add(&mut self, len: usize) {
        self.packets += 1;
        self.octets += (len + FCS_LEN) as u64;
    }

    pub fn write(self, reply: &mut [u8]) {
        reply[..8].copy_from_slice(&self.packets.to_be_bytes());
        reply[8..].copy_from_slice(&self.octets.to_be_bytes());
    }
}
