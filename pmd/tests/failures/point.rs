//! The points at which a failure can be injected.

use std::time::Duration;

use mlx_pmd::model::{Fault, Model};

use crate::host_memory::{HEAP, PAGES, Source};

/// How long the driver waits for a command.
pub const DEADLINE: Duration = Duration::from_secs(60);
/// By how much a late command misses that, and a slow one does not.
pub const MARGIN: Duration = Duration::from_secs(10);

/// Something that the driver asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// A firmware command to the PCI function with this index.
    Command(usize),
    Mapping,
    DmaMemory,
    Heap,
}

impl Request {
    pub const ALL: [Request; 5] = [
        Request::Command(0),
        Request::Command(1),
        Request::Mapping,
        Request::DmaMemory,
        Request::Heap,
    ];

    /// How many requests of this kind have been made. The model counts commands and mappings.
    pub fn count(self, models: &[Model]) -> u64 {
        match self {
            Request::Command(nth) => models.get(nth).map_or(0, |it| it.counters().commands),
            Request::Mapping => models[0].counters().mappings,
            Request::DmaMemory => PAGES.with(Source::asked),
            Request::Heap => HEAP.with(Source::asked),
        }
    }

    /// The ways in which a request of this kind can fail.
    pub fn failures(self) -> &'static [Failure] {
        match self {
            Request::Command(_) => &[
                Failure::Refused,
                Failure::Hangs,
                Failure::Late,
                Failure::Slow,
            ],
            _ => &[Failure::Refused],
        }
    }
}

/// How a request fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Refused,
    /// It does not complete until the card is reset.
    Hangs,
    /// It takes effect after the driver has given up.
    Late,
    /// It completes shortly before the deadline, which is no failure.
    Slow,
}

/// One failure of the `nth` request of its kind.
#[derive(Clone, Copy, Debug)]
pub struct FailurePoint {
    pub request: Request,
    pub nth: u64,
    pub failure: Failure,
}

impl FailurePoint {
    /// Sets up the models or the allocator to inject this failure.
    pub fn arm(self, models: &[Model]) {
        let (opcode, skip) = (None, self.nth as u32);
        let slow = |time| Fault::SlowCommand { skip, time };
        match self.request {
            Request::Command(function) => models[function].fault(match self.failure {
                Failure::Refused => Fault::FailCommand {
                    opcode,
                    skip,
                    status: 1,
                    syndrome: 0x62_bbc6,
                },
                Failure::Hangs => Fault::HangCommand { opcode, skip },
                Failure::Late => slow(DEADLINE + MARGIN),
                Failure::Slow => slow(DEADLINE - MARGIN),
            }),
            Request::Mapping => models[0].fault(Fault::FailMapping { skip }),
            Request::DmaMemory => PAGES.with(|source| source.refuse(self.nth)),
            Request::Heap => HEAP.with(|source| source.refuse(self.nth)),
        }
    }
}
