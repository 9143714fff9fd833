//! The check that every packet passes on the fast paths: its length, and its pool.

use crate::mem::{Packet, PoolId};

/// The pool and the range of lengths that a queue takes.
///
/// Each half is laid out like the second half of a [`Packet`], so that SIMD code can check four
/// packets by one subtraction and one comparison: `packet - least <= range`, in 16-bit lanes.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct PacketBounds {
    least_len: u32,
    pool: PoolId,
    least_rx_flags: u16,
    len_range: u32,
    pool_range: u16,
    rx_flags_range: u16,
}

impl PacketBounds {
    pub fn new(pool: PoolId, shortest: usize, longest: usize) -> PacketBounds {
        assert!(shortest <= longest && longest <= u16::MAX.into());
        PacketBounds {
            least_len: shortest as u32,
            pool,
            least_rx_flags: 0,
            len_range: (longest - shortest) as u32,
            pool_range: 0,
            rx_flags_range: u16::MAX,
        }
    }

    #[inline(always)]
    pub fn pool(&self) -> PoolId {
        self.pool
    }

    /// Whether a byte count from a CQE, or a packet's raw length, is in range.
    #[inline(always)]
    pub fn contains(&self, len: u32) -> bool {
        len.wrapping_sub(self.least_len) <= self.len_range
    }

    /// The same for the length of a frame that is yet to be put together.
    #[inline(always)]
    pub fn fits(&self, len: usize) -> bool {
        u32::try_from(len).is_ok_and(|len| self.contains(len))
    }

    /// Whether it is a plain packet of the pool, with a length in range. A plain packet starts at
    /// its buffer's address and asks for no offload.
    #[inline(always)]
    pub fn accepts_plain(&self, packet: &Packet) -> bool {
        let (_, len, pool) = packet.raw_parts();
        pool == self.pool && self.contains(len)
    }
}
