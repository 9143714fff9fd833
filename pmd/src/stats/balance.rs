//! From counters to an account.
//!
//! Frames are counted at up to three places: the physical port, the function's vport and the
//! queues. Between two of them, what no drop counter explains is a remainder.

use super::HwCounters;
use super::Stat::{self, *};
use super::statistics::Totals;
use crate::ether::FCS_LEN;
use crate::stats::{Basis, Cause, Edge, Entry, Ledger};

const INTO_FUNCTION: &[Stat] = &[RxUnicast, RxMulticast, RxBroadcast];
const OUT_OF_FUNCTION: &[Stat] = &[TxUnicast, TxMulticast, TxBroadcast];
const BEFORE_QUEUES: &[Stat] = &[SteeringMisses, RuleDrops, OutOfBuffer];
const STEERING: [(Cause, Stat); 3] = [
    (Cause::Unmatched, SteeringMisses),
    (Cause::DropRule, RuleDrops),
    (Cause::NoBuffer, OutOfBuffer),
];

/// The first drop between the function and its queues that the card has no counter for.
fn uncounted(card: &HwCounters) -> Option<Cause> {
    let mut steps = STEERING.into_iter();
    steps.find_map(|(cause, stat)| card.get(stat).is_none().then_some(cause))
}

/// The frames that entered the receive queues of the last start, open or dropped, and have not come
/// out, given what the card has counted since then. Zero if it cannot tell.
pub(super) fn unreceived(now: &Totals, run: &HwCounters) -> u64 {
    let (rx, sum) = (now.rx.current, |stats| run.sum(stats).unwrap_or(0));
    match uncounted(run) {
        None => sum(INTO_FUNCTION).saturating_sub(sum(BEFORE_QUEUES) + rx.packets + rx.errors),
        Some(_) => 0,
    }
}

/// Likewise, the frames that the send queues took and the card has not sent.
pub(super) fn unsent(now: &Totals, run: &HwCounters) -> u64 {
    let (tx, errors) = (now.tx.current, run.get(TxVportErrors).unwrap_or(0));
    let gone = (run.sum(OUT_OF_FUNCTION))
        .map(|out| out + errors)
        .or(run.sum(&[Departed, TxPhyDiscards, TxPhyErrors]));
    gone.map_or(0, |gone| tx.packets.saturating_sub(gone))
}

/// The bytes of those frames. The card's padding of short frames makes this a little too small.
pub(super) fn unsent_bytes(now: &Totals, run: &HwCounters) -> u64 {
    let at_function = run.sum(&[TxUnicastBytes, TxMulticastBytes, TxBroadcastBytes]);
    let frames = run.sum(OUT_OF_FUNCTION).or(run.get(TxPhy)).unwrap_or(0);
    let gone = at_function.or(run.get(TxPhyBytes)).unwrap_or(0);
    let gone = gone.saturating_sub(frames.saturating_mul(FCS_LEN as u64));
    now.tx.current.stats().bytes.saturating_sub(gone)
}

/// A ledger that is being written in the order of the path.
struct Walk {
    ledger: Ledger,
    /// What the entries so far leave unexplained.
    left: i128,
}

impl Walk {
    fn new(from: Edge, to: Edge, offered: u64, delivered: u64) -> Walk {
        let ledger = Ledger {
            from,
            to,
            offered,
            extra: 0,
            delivered,
            entries: Vec::new(),
        };
        let left = offered.into();
        Walk { ledger, left }
    }

    fn note(&mut self, cause: Cause, frames: u64, basis: Basis) {
        self.left -= i128::from(frames);
        self.ledger.entries.push(Entry {
            cause,
            frames,
            basis,
        });
    }

    fn count(&mut self, cause: Cause, frames: Option<u64>, otherwise: Basis) {
        let basis = frames.map_or(otherwise, |_| Basis::Counted);
        self.note(cause, frames.unwrap_or(0), basis);
    }

    /// What is missing, given that `onward` frames went further. Any too many are extra.
    fn remainder(&mut self, onward: u64) -> u64 {
        let missing = self.left - i128::from(onward);
        self.ledger.extra += (-missing).max(0) as u64;
        self.left -= missing.min(0);
        missing.max(0) as u64
    }

    fn rest(&mut self, cause: Cause, onward: u64) {
        let frames = self.remainder(onward);
        self.note(cause, frames, Basis::Remainder);
    }

    fn rest_in_queues(&mut self, waiting: u64, onward: u64) {
        let frames = self.remainder(onward);
        let waiting = waiting.min(frames);
        self.note(Cause::Abandoned, frames - waiting, Basis::Remainder);
        self.note(Cause::Waiting, waiting, Basis::Remainder);
    }

    fn hidden_in_queues(&mut self, basis: Basis) {
        self.note(Cause::Abandoned, 0, basis);
        self.note(Cause::Waiting, 0, basis);
    }
}

/// `carried` frames were waiting when the period began, and `waiting` are now.
pub(super) fn receive(period: &Totals, carried: u64, waiting: u64) -> Ledger {
    let (card, queues) = (&period.card, period.rx.sum());
    let sum = |stats| card.sum(stats).unwrap_or(0);
    let taken = queues.packets + queues.errors;
    let onward = sum(BEFORE_QUEUES) + taken;
    let (wire, function) = (card.get(Arrived), card.sum(INTO_FUNCTION));
    let (from, offered) = match (wire, function) {
        (Some(frames), _) => (Edge::Wire, frames),
        (_, Some(frames)) => (Edge::Function, frames + sum(&[RxVportErrors, VportDown])),
        _ => (Edge::Function, onward + sum(&[RxVportErrors, VportDown])),
    };
    let mut walk = Walk::new(from, Edge::Application, offered + carried, queues.packets);
    // The entry that takes in whatever the card does not count behind its filters.
    let unexplained = match (wire, function) {
        (_, Some(_)) => Basis::Within(uncounted(card).unwrap_or(Cause::Abandoned)),
        (Some(_), None) => Basis::Within(Cause::Filtered),
        (None, None) => Basis::Unseen,
    };

    walk.count(Cause::Damaged, card.get(Damaged), Basis::Unseen);
    let too_long = card.sum(&[TooLong, RxVportErrors]);
    walk.count(Cause::TooLong, too_long, Basis::Unseen);
    let shared = wire.map_or(Basis::Unseen, |_| Basis::Within(Cause::NoBuffer));
    walk.count(Cause::PortOverflow, card.get(RxPhyDiscards), shared);
    let filtered = wire.map_or(Basis::Unseen, |_| Basis::Within(Cause::Filtered));
    walk.count(Cause::FunctionDown, card.get(VportDown), filtered);
    match wire {
        Some(_) => walk.rest(Cause::Filtered, function.map_or(onward, |n| n + carried)),
        None => walk.note(Cause::Filtered, 0, Basis::Unseen),
    }
    for (step, (cause, stat)) in STEERING.into_iter().enumerate() {
        match unexplained == Basis::Within(cause) {
            true => walk.rest(cause, sum(&BEFORE_QUEUES[step..]) + taken),
            false => walk.count(cause, card.get(stat), unexplained),
        }
    }
    match unexplained {
        Basis::Within(Cause::Abandoned) => walk.rest_in_queues(waiting, taken),
        basis => walk.hidden_in_queues(basis),
    }
    walk.note(Cause::QueueError, queues.errors, Basis::Counted);
    walk.ledger
}

/// As [`receive`], for the other direction.
pub(super) fn send(period: &Totals, carried: u64, waiting: u64) -> Ledger {
    let (card, queues) = (&period.card, period.tx.sum());
    let rejected = queues.errors;
    let (function, wire) = (card.sum(OUT_OF_FUNCTION), card.get(Departed));
    let at_port = card.sum(&[Departed, TxPhyDiscards, TxPhyErrors]);
    let (to, delivered) = match wire {
        Some(frames) => (Edge::Wire, frames),
        None => (Edge::Function, function.unwrap_or(queues.packets + carried)),
    };
    let offered = queues.packets + rejected + carried;
    let mut walk = Walk::new(Edge::Application, to, offered, delivered);

    walk.note(Cause::Rejected, rejected, Basis::Counted);
    let errors = card.get(TxVportErrors).unwrap_or(0);
    match function.or(at_port) {
        Some(onward) => walk.rest_in_queues(waiting, onward + errors),
        None => walk.hidden_in_queues(Basis::Unseen),
    }
    let errors = card.sum(&[TxVportErrors, TxPhyErrors]);
    walk.count(Cause::SendError, errors, Basis::Unseen);
    let passed_on = card.sum(&[Departed, TxPhyDiscards]);
    match (function, passed_on) {
        (Some(_), Some(onward)) => walk.rest(Cause::Internal, onward),
        (None, Some(_)) => walk.note(Cause::Internal, 0, Basis::Within(Cause::Waiting)),
        (_, None) => walk.note(Cause::Internal, 0, Basis::Unseen),
    }
    walk.count(Cause::LinkDown, card.get(TxPhyDiscards), Basis::Unseen);
    walk.ledger
}
