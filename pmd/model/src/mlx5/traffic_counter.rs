//! TODO

use crate::ether::frame::FCS_LEN;

#[derive(Clone, Copy, Default)]
pub struct TrafficCounter {
    pub packets: u64,
    pub octets: u64,
}

impl TrafficCounter {
    pub const SIZE: usize = 16;

    /// Counts a frame with its check sequence, as cards do.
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
