//! What the per-packet loops read and return.
#![allow(unsafe_code)]

use crate::mem::Entry;

/// A CQE of ConnectX-4 and later, and the offsets of its `byte_cnt` and `op_own`.
pub(crate) type Cqe64 = Entry<64>;
pub(crate) const CQE_BYTE_COUNT: usize = 0x2c;
pub(super) const CQE_OP_OWN: usize = 0x3f;

/// Two big-endian words of which the second is a frame's byte count. That is an mlx5 mini-CQE, whose
/// first word is the RSS hash. ConnectX-3's CQE has such a pair too, starting with its status.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct MiniCqe(pub(super) [u32; 2]);

impl MiniCqe {
    pub const ZERO: MiniCqe = MiniCqe([0; 2]);
    pub const BYTE_COUNT_OFFSET: usize = 4;

    /// The eight mini-CQEs that fill one entry of a CQ.
    #[inline(always)]
    pub fn array(entry: [u8; 64]) -> [MiniCqe; 8] {
        // SAFETY: the sizes are equal, and any bytes are a `MiniCqe`.
        unsafe { std::mem::transmute(entry) }
    }

    /// Takes both words as one little-endian load gives them.
    #[inline(always)]
    pub fn from_raw(words: u64) -> MiniCqe {
        MiniCqe([words as u32, (words >> 32) as u32])
    }

    #[inline(always)]
    pub fn to_array(self) -> [u8; 8] {
        (u64::from(self.0[1]) << 32 | u64::from(self.0[0])).to_le_bytes()
    }

    #[inline(always)]
    pub fn set_byte_count(&mut self, byte_count: u32) {
        self.0[1] = byte_count.to_be();
    }

    #[inline(always)]
    pub fn first_word(self) -> u32 {
        u32::from_be(self.0[0])
    }

    #[inline(always)]
    pub fn byte_count(self) -> u32 {
        u32::from_be(self.0[1])
    }
}

/// How many packets a loop has handled, and the sum of their lengths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub packets: usize,
    pub bytes: usize,
}

impl Counts {
    #[inline(always)]
    pub fn one(len: u32) -> Counts {
        Counts {
            packets: 1,
            bytes: len as usize,
        }
    }

    #[inline(always)]
    pub fn add_packet(&mut self, len: u32) {
        self.packets += 1;
        self.bytes += len as usize;
    }
}
