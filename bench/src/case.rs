//! The traffic patterns under which the packet path is measured.

use clap::ValueEnum;

/// How many packets the application asks for, however many have arrived.
pub const BURST: usize = 32;

/// What arrives before each receive call.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Case {
    /// 32 frames arrive as 32 plain completions
    Burst32Plain,
    /// 32 frames arrive as one compressed session
    Burst32Compressed,
    /// 8 frames arrive
    Burst8,
    /// One frame arrives
    Burst1,
    /// Nothing arrives
    EmptyPoll,
}

impl Case {
    /// The name that options, tables and JSON use.
    pub fn name(self) -> String {
        let value = self.to_possible_value().expect("no case is hidden");
        value.get_name().into()
    }

    /// How many frames arrive before each receive call.
    pub fn arrivals(self) -> usize {
        match self {
            Case::Burst32Plain | Case::Burst32Compressed => BURST,
            Case::Burst8 => 8,
            Case::Burst1 => 1,
            Case::EmptyPoll => 0,
        }
    }
}
