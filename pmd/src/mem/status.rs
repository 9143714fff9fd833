//! What a card found out about a received packet.

/// A card's verdict on a checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    /// The packet has no such checksum, the card did not check it, or the port was not asked to.
    Unknown,
    /// It is right.
    Good,
    /// It is wrong.
    Bad,
}

/// A reading of a card's [`Clock`](crate::Clock), as the card gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timestamp(pub u64);

/// The verdicts as a packet carries them. All zeroes say nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Status(pub u16);

impl Status {
    const L4_SHIFT: u16 = 2;
    /// The notes before the buffer hold a timestamp.
    pub const STAMPED: u16 = 1 << 4;

    #[inline(always)]
    pub fn new(ip: Checksum, l4: Checksum) -> Status {
        Status(ip as u16 | (l4 as u16) << Status::L4_SHIFT)
    }

    #[inline(always)]
    fn verdict(bits: u16) -> Checksum {
        match bits & 3 {
            1 => Checksum::Good,
            2 => Checksum::Bad,
            _ => Checksum::Unknown,
        }
    }

    #[inline(always)]
    pub fn ip(self) -> Checksum {
        Status::verdict(self.0)
    }

    #[inline(always)]
    pub fn l4(self) -> Checksum {
        Status::verdict(self.0 >> Status::L4_SHIFT)
    }
}
