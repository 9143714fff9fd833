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

    const NAMES: [(Access, &str); 3] = [
        (Access::LOCAL_WRITE, "LOCAL_WRITE"),
        (Access::REMOTE_READ, "REMOTE_READ"),
        (Access::REMOTE_WRITE, "REMOTE_WRITE"),
    ];

    /// Whether it has all of `other`.
    pub fn contains(self, other: Access) -> bool {
        self.0 & other.0 == other.0
    }

    /// InfiniBand has no remote write without the local one.
    pub(super) fn completed(self) -> Access {
        match self.contains(Access::REMOTE_WRITE) {
            true => self | Access::LOCAL_WRITE,
            false => self,
        }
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
