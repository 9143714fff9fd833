//! The locks in BAR 0, and the doorbells in BAR 2.

const OWNER: u64 = 0x8_069c;
const SEMAPHORE: u64 = 0xf_03fc;

/// Two words that read as zero once, which takes them, until zero is written to them.
#[derive(Default)]
pub struct Locks {
    owned: bool,
    semaphore: bool,
    /// Whether the reset that is under way came through the register.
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

    pub fn read(&mut self, offset: u64, data: &mut [u8]) -> bool {
        let lock = self.at(offset, data.len());
        lock.map(|taken| data[3] = std::mem::replace(taken, true).into())
            .is_some()
    }

    /// Linux takes ownership before its reset, and gives it up only at the end.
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
