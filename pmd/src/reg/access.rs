//! Access rights.

use std::fmt;
use std::ops::BitOr;

/// What a card may do with a region, combined with `|`. It may always read it in order to send.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Access(u8);

impl Access {
    /// Only what every region allows.
    pub const LOCAL_READ: Access = Access(0);
    /// The card may write received data to it.
    pub const LOCAL_WRITE: Access = Access(1);
    /// A peer that knows the key may read it.
    pub const REMOTE_READ: Access = Access(2);
    /// A peer that knows the key may write it. This brings `LOCAL_WRITE` with it.
    pub const REMOTE_WRITE: Access = Access(4);
    /// The card may let its reads and writes of it overtake each other on PCIe, which is faster on
    /// some hosts. A completion still follows its data. Cards that cannot do so drop the flag.
    pub const RELAXED_ORDERING: Access = Access(8);

    const NAMES: [(Access, &str); 4] = [
        (Access::LOCAL_WRITE, "LOCAL_WRITE"),
        (Access::REMOTE_READ, "REMOTE_READ"),
        (Access::REMOTE_WRITE, "REMOTE_WRITE"),
        (Access::RELAXED_ORDERING, "RELAXED_ORDERING"),
    ];

    /// Whether it has all of `other`.
    pub fn contains(self, other: Access) -> bool {
        self.0 & other.0 == other.0
    }

    pub(crate) fn is_remote(self) -> bool {
        self.contains(Access::REMOTE_READ) || self.contains(Access::REMOTE_WRITE)
    }

    /// InfiniBand has no remote write without the local one.
    pub(crate) fn completed(self) -> Access {
        match self.contains(Access::REMOTE_WRITE) {
            true => self | Access::LOCAL_WRITE,
            false => self,
        }
    }
}

/// Which of a key's accesses are under relaxed ordering.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Relaxed {
    pub reads: bool,
    pub writes: bool,
}

impl Relaxed {
    pub fn any(self) -> bool {
        self.reads || self.writes
    }

    /// What a card that can do this much gives to a region that asks for `access`.
    pub fn granted_for(self, access: Access) -> Relaxed {
        match access.contains(Access::RELAXED_ORDERING) {
            true => self,
            false => Relaxed::default(),
        }
    }

    /// `access` with the flag only if it has an effect.
    pub(super) fn reflect(self, access: Access) -> Access {
        let flag = Access::RELAXED_ORDERING.0;
        Access(access.0 & !flag | if self.any() { flag } else { 0 })
    }
}

impl BitOr for Access {
    type Output = Access;

    fn bitor(self, other: Access) -> Access {
        Access(self.0 | other.0)
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LOCAL_READ")?;
        let mut held = Access::NAMES
            .iter()
            .filter(|(right, _)| self.contains(*right));
        held.try_for_each(|(_, name)| write!(f, " | {name}"))
    }
}
