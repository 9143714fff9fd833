//! One run of a sweep over frame sizes and rates.

use std::fmt;

use crate::traffic::with_prefix;

/// One run of a sweep.
pub struct Case {
    pub size: usize,
    pub rate: Option<u64>,
    /// A suffix for its files and a tag for its intervals, if the sweep has other runs.
    pub tag: Option<String>,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rate {
            Some(rate) => write!(
                f,
                "{} bytes, open loop at {}pps",
                self.size,
                with_prefix(rate as f64)
            ),
            None => write!(f, "{} bytes, ping-pong", self.size),
        }
    }
}
