//! The ownership word and the semaphore in BAR 0, which a driver takes before it resets the card.

const OWNER: u64 = 0x8_069c;
const SEMAPHORE: u64 = 0xf_03fc;

/// Two hardware locks. Reading zero from one takes it, and writing zero releases it.
#[derive(Default)]
pub struct Locks {
    owned: bool,
    semaphore: bool,
    /// Whether the reset in progress came through the reset register.
    pub own_reset: bool,
}

impl Locks {
    pub fn at(&mut self, offset: u64, len: usize) -> Option<&mut bool> {
        match (offset, len) {
            (OWNER, 4) => Some(&mut self.owned),
            (SEMAPHORE, 4) => Some(&mut self.semaphore),
            _ => None,
        }
    }

    pub fn has_semaphore(&self) -> bool {
        self.semaphore
    }

    /// Handles a read of BAR 0. Returns false if the offset is not a lock.
    pub fn read(&mut self, offset: u64, data: &mut [u8]) -> bool {
        let lock = self.at(offset, data.len());
        lock.map(|taken| data[3] = std::mem::replace(taken, true).into())
            .is_some()
    }

    /// Returns the locks as a reset leaves them. Linux takes ownership before it resets the card
    /// and releases it only on unload, so ownership survives the driver's own reset.
    pub fn after_reset(&self) -> Locks {
        Locks {
            owned: self.owned && self.own_reset,
            ..Locks::default()
        }
    }

    pub fn leftovers(&self) -> impl Iterator<Item = String> {
        [
            (self.owned, "ownership word"),
            (self.semaphore, "semaphore"),
        ]
        .into_iter()
        .filter(|&(taken, _)| taken)
        .map(|(_, name)| format!("the {name} is still taken"))
    }
}
