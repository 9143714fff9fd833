//! What can go wrong, and where.

use std::time::Duration;

use mlx_pmd::model::{Fault, Model};

use crate::host::{HEAP, PAGES, Supply};

/// How long the driver waits for a command.
pub const DEADLINE: Duration = Duration::from_secs(60);
/// By how much a late command misses that, and a slow one does not.
pub const MARGIN: Duration = Duration::from_secs(10);

/// Something that the driver asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Of the first or the second function.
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

    /// How many there have been. Commands are counted by the card.
    pub fn count(self, models: &[Model]) -> u64 {
        match self {
            Request::Command(nth) => models.get(nth).map_or(0, |it| it.counters().commands),
            Request::Mapping => models[0].counters().mappings,
            Request::DmaMemory => PAGES.with(Supply::asked),
            Request::Heap => HEAP.with(Supply::asked),
        }
    }

    pub fn fates(self) -> &'static [Fate] {
        match self {
            Request::Command(_) => &[Fate::Refused, Fate::Hangs, Fate::Late, Fate::Slow],
            _ => &[Fate::Refused],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Refused,
    /// Until the card is reset.
    Hangs,
    /// It takes effect after the driver has given up.
    Late,
    /// It completes shortly before the deadline, which is no failure.
    Slow,
}

/// The fate of the `nth` request of its kind.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub request: Request,
    pub nth: u64,
    pub fate: Fate,
}

impl Point {
    pub fn arm(self, models: &[Model]) {
        let (opcode, skip) = (None, self.nth as u32);
        let slow = |time| Fault::SlowCommand { skip, time };
        match self.request {
            Request::Command(function) => models[function].fault(match self.fate {
                Fate::Refused => Fault::FailCommand {
                    opcode,
                    skip,
                    status: 1,
                    syndrome: 0x62_bbc6,
                },
                Fate::Hangs => Fault::HangCommand { opcode, skip },
                Fate::Late => slow(DEADLINE + MARGIN),
                Fate::Slow => slow(DEADLINE - MARGIN),
            }),
            Request::Mapping => models[0].fault(Fault::FailMapping { skip }),
            Request::DmaMemory => PAGES.with(|supply| supply.refuse(self.nth)),
            Request::Heap => HEAP.with(|supply| supply.refuse(self.nth)),
        }
    }
}
