//! A trace of firmware commands whose size is bounded, however many are sent.
//!
//! ```text
//! | the start |  ...  | around a refusal |  ...  | asked for by `keep` |  ...  | the end |
//! ```

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

/// This many commands cover the first opening of a card and the first start of its port.
const START: usize = 400;
const END: usize = 32;
/// How many commands are kept before and after one that firmware refused.
const AROUND_REFUSAL: u64 = 16;
/// How far back [`CommandTrace::keep`] reaches.
const RECENT: usize = 512;
/// Once this many are kept, `keep` has no effect, so that there is room left for refusals.
const MAX_ON_REQUEST: usize = 2400;
const MAX_KEPT: usize = 3400;
/// The older cards get hundreds of these in a row, which would crowd out all others. Only the first
/// and the last of such a run are traced, and any that did not succeed.
const REPETITIVE: [&str; 3] = ["MAP_ICM", "UNMAP_ICM", "WRITE_MTT"];

/// A firmware command in the trace of [`Diagnostics`](crate::Diagnostics).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TracedCommand {
    /// How many commands came before it.
    pub number: u64,
    /// When it was posted, counted from the creation of the diagnostics.
    pub time: Duration,
    /// Its name, as Linux has it.
    pub name: &'static str,
    /// The modifier of its opcode.
    pub op_mod: u16,
    /// Its input modifier on ConnectX-3 and InfiniHost, and otherwise zero.
    pub modifier: u32,
    /// Its input as big-endian words, in the form of the debug log. A long dump is cut short.
    pub input: String,
    /// `None` if firmware has not answered.
    pub reply: Option<TracedReply>,
}

/// Firmware's answer to a [`TracedCommand`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TracedReply {
    /// How long firmware took.
    pub after: Duration,
    /// Zero if it succeeded.
    pub status: u8,
    /// Detail that only the vendor can decode.
    pub syndrome: u32,
    /// The output, in the same form as the input.
    pub output: String,
}

#[derive(Default)]
pub(super) struct CommandTrace {
    kept: Vec<TracedCommand>,
    /// The newest commands. Whether one is kept is decided when it leaves.
    recent: VecDeque<TracedCommand>,
    wanted: Vec<Range<u64>>,
    /// A refusal that the driver tolerates recurs at each opening, and is kept only the first time.
    refusals: HashSet<(&'static str, u16, u8, u32)>,
}

impl CommandTrace {
    pub fn count(&self) -> u64 {
        self.recent.back().map_or(0, |last| last.number + 1)
    }

    fn is_wanted(&self, command: &TracedCommand) -> bool {
        let asked = |range: &Range<u64>| range.contains(&command.number);
        command.reply.is_none() || self.wanted.iter().any(asked)
    }

    pub fn push(&mut self, command: TracedCommand) {
        let repeats = |earlier: &&TracedCommand| {
            earlier.name == command.name && earlier.reply.as_ref().is_some_and(|it| it.status == 0)
        };
        if REPETITIVE.contains(&command.name)
            && self.recent.iter().rev().take(2).filter(repeats).count() == 2
        {
            self.recent.pop_back();
        }
        self.recent.push_back(command);
        if self.recent.len() > RECENT
            && let Some(oldest) = self.recent.pop_front()
        {
            self.wanted.retain(|range| range.end > oldest.number);
            let kept = self.kept.len();
            if kept < START || self.is_wanted(&oldest) && kept < MAX_KEPT {
                self.kept.push(oldest);
            }
        }
    }

    /// Gives the newest unanswered command of this name its reply. `reply` takes the time at which
    /// that was posted.
    pub fn complete(&mut self, name: &str, reply: impl FnOnce(Duration) -> TracedReply) {
        let mut newest_first = self.recent.iter_mut().rev();
        let Some(command) = newest_first.find(|it| it.name == name && it.reply.is_none()) else {
            return;
        };
        let reply = command.reply.insert(reply(command.time));
        let refusal = (command.name, command.op_mod, reply.status, reply.syndrome);
        if reply.status != 0 && self.refusals.len() < MAX_KEPT && self.refusals.insert(refusal) {
            let first = command.number.saturating_sub(AROUND_REFUSAL);
            self.wanted.push(first..command.number + 1 + AROUND_REFUSAL);
        }
    }

    pub fn keep(&mut self, numbers: Range<u64>) {
        if self.kept.len() < MAX_ON_REQUEST {
            self.wanted.push(numbers);
        }
    }

    pub fn to_vec(&self) -> Vec<TracedCommand> {
        let between = START.saturating_sub(self.kept.len())..self.recent.len().saturating_sub(END);
        let recent = (self.recent.iter().enumerate())
            .filter(|(nth, it)| !between.contains(nth) || self.is_wanted(it))
            .map(|(_, it)| it);
        self.kept.iter().chain(recent).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds commands, each of which gets the status that `status` gives for its number, or no reply.
    fn run(trace: &mut CommandTrace, count: u64, status: impl Fn(u64) -> Option<(u8, u32)>) {
        for number in trace.count()..trace.count() + count {
            trace.push(TracedCommand {
                number,
                time: Duration::ZERO,
                name: "NOP",
                op_mod: 0,
                modifier: 0,
                input: String::new(),
                reply: None,
            });
            if let Some((status, syndrome)) = status(number) {
                trace.complete("NOP", |after| TracedReply {
                    after,
                    status,
                    syndrome,
                    output: String::new(),
                });
            }
        }
    }

    fn numbers(trace: &CommandTrace) -> Vec<u64> {
        trace.to_vec().iter().map(|it| it.number).collect()
    }

    #[test]
    fn it_keeps_the_start_the_end_and_what_surrounds_failures() {
        let mut trace = CommandTrace::default();
        run(&mut trace, 5000, |number| match number {
            1000 | 2000 => Some((3, 7)),
            3000 => None,
            _ => Some((0, 0)),
        });
        trace.keep(4900..4950);
        run(&mut trace, 5000, |_| Some((0, 0)));
        let expected = [0..400, 984..1017, 3000..3001, 4900..4950, 9968..10_000];
        assert_eq!(
            numbers(&trace),
            Vec::from_iter(expected.into_iter().flatten())
        );
    }

    #[test]
    fn requests_leave_room_for_a_later_refusal() {
        let mut trace = CommandTrace::default();
        for round in 0..100 {
            run(&mut trace, 200, |_| Some((0, 0)));
            trace.keep(200 * round..200 * (round + 1));
        }
        run(&mut trace, 2000, |number| {
            Some(((number == 20_500).into(), 0))
        });
        assert!(numbers(&trace).contains(&20_500));
    }

    #[test]
    fn it_stays_bounded_when_every_command_fails() {
        let mut trace = CommandTrace::default();
        run(&mut trace, 50_000, |number| Some((1, number as u32)));
        assert!(numbers(&trace).len() <= MAX_KEPT + RECENT);
        assert_eq!(numbers(&trace).last(), Some(&49_999));
    }
}
