//! One run of a sweep over frame sizes, burst sizes and queue counts.

use std::fmt;

#[derive(Clone, Copy)]
pub struct Case {
    pub size: usize,
    pub burst: usize,
    pub queues: usize,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "size {}, burst {}, queues {}",
            self.size, self.burst, self.queues
        )
    }
}
