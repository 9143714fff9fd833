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
    /// 32 frames arrive as one compressed session, and are sent inline
    Burst32Inline,
    /// The same, into the strides of a striding receive queue
    Burst32Striding,
    /// 8 frames arrive
    Burst8,
    /// One frame arrives, and is sent by pointer
    Burst1,
    /// One frame arrives, and is sent inline
    Burst1Inline,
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
            Case::Burst32Plain
            | Case::Burst32Compressed
            | Case::Burst32Inline
            | Case::Burst32Striding => BURST,
            Case::Burst8 => 8,
            Case::Burst1 | Case::Burst1Inline => 1,
            Case::EmptyPoll => 0,
        }
    }

    /// Whether the frames arrive as one compressed session.
    pub fn is_compressed(self) -> bool {
        matches!(
            self,
            Case::Burst32Compressed | Case::Burst32Inline | Case::Burst32Striding
        )
    }
}
