//! Compares three counts of the same frames, which have to agree exactly: the soak's own, the
//! model's and the driver's account.

use std::collections::{BTreeMap, VecDeque};

use mlx_pmd::model::{Counters, Model};
use mlx_pmd::{Basis, Cause};

use crate::frames::FrameSpec;
use crate::session::Session;

/// How a frame can go missing from a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    NoBuffer,
    BadCompletion,
    /// It was in a receive queue that was recovered or dropped.
    NotReceived,
    LinkDown,
    /// It was in a send queue that was recovered or dropped.
    NotSent,
}

/// Each kind of loss, and its name in the report.
const LOSSES: [(Loss, &str); 5] = [
    (Loss::NoBuffer, "in: no buffer"),
    (Loss::BadCompletion, "in: completed in error"),
    (Loss::NotReceived, "in: abandoned with a queue"),
    (Loss::LinkDown, "out: link down"),
    (Loss::NotSent, "out: abandoned with a queue"),
];

/// The soak's own counts of frames in one session.
#[derive(Default)]
pub struct Counts {
    /// Put on a wire, whether or not its cable was plugged in.
    pub offered: u64,
    pub unplugged: u64,
    pub too_long: u64,
    pub filtered: u64,
    /// Dropped by a flow rule.
    pub dropped: u64,
    pub received: u64,
    /// Expected from a receive queue, and never seen.
    pub not_received: u64,
    /// Written by the card with an impossible length in the CQE.
    pub bad_lengths: u64,
    /// The frames that the session's burst holds now.
    pub in_burst: VecDeque<FrameSpec>,
    /// Accepted by a send queue.
    pub accepted: u64,
    /// Seen on a wire afterwards.
    pub sent: u64,
    /// Accepted by a send queue, and never seen.
    pub not_sent: u64,
    /// The count for each of [`LOSSES`] at the last audit.
    losses: [u64; LOSSES.len()],
    /// Each model's counters when the session began.
    at_open: Vec<Counters>,
}

impl Counts {
    pub fn new(models: &[Model]) -> Counts {
        Counts {
            at_open: models.iter().map(Model::counters).collect(),
            ..Counts::default()
        }
    }

    /// Adds these counts to the totals of the report.
    pub fn add_to(&self, outcomes: &mut BTreeMap<&'static str, u64>) {
        let predicted = [
            ("in: received", self.received),
            ("in: cable pulled", self.unplugged),
            ("in: too long", self.too_long),
            ("in: filtered", self.filtered),
            ("in: dropped by a rule", self.dropped),
            ("out: sent", self.sent),
        ];
        let lost = LOSSES.map(|(_, name)| name).into_iter().zip(self.losses);
        for (name, count) in predicted.into_iter().chain(lost) {
            *outcomes.entry(name).or_default() += count;
        }
    }
}

impl Session<'_> {
    /// Compares all three counts, while no frame is in flight. Since the last audit, only `allowed`
    /// losses may have occurred.
    pub fn audit(&mut self, allowed: &[Loss]) {
        self.audit_model(allowed);
        self.audit_driver();
    }

    /// Compares the soak's counts with the model's, and sorts the missing frames by kind of loss.
    pub fn audit_model(&mut self, allowed: &[Loss]) {
        self.count_missing();
        let (counts, name) = (&mut self.counts, &self.setup.name);
        let now: Vec<_> = self.setup.models.iter().map(Model::counters).collect();
        let rise = |of: fn(&Counters) -> u64| {
            now.iter().map(of).sum::<u64>() - counts.at_open.iter().map(of).sum::<u64>()
        };
        let less = |all: u64, part| all.checked_sub(part).expect("more came out than went in");
        let no_buffer = rise(|it| it.dropped_no_buffer);
        let errors = rise(|it| it.dropped_error) + counts.bad_lengths;
        let written = rise(|it| it.frames_received);
        let not_received = less(written, counts.received + counts.bad_lengths);
        let link_down = less(rise(|it| it.dropped_link_down), counts.unplugged);
        let by_model = [
            rise(|it| it.violations),
            rise(|it| it.dropped_oversize),
            rise(|it| it.dropped_filtered),
            no_buffer + errors + not_received,
            rise(|it| it.frames_sent),
        ];
        let own = [
            0,
            counts.too_long,
            counts.filtered + counts.dropped,
            counts.not_received,
            counts.sent,
        ];
        let violations = || self.setup.models.iter().map(Model::violations);
        assert_eq!(by_model, own, "{name}: {:?}", Vec::from_iter(violations()));
        assert_eq!(counts.accepted, counts.sent + counts.not_sent, "{name}");

        let not_sent = less(counts.not_sent, link_down);
        let losses = [no_buffer, errors, not_received, link_down, not_sent];
        for (((loss, _), now), before) in LOSSES.iter().zip(losses).zip(counts.losses) {
            let expected = now == before || allowed.contains(loss) && now > before;
            assert!(
                expected,
                "{name}: {loss:?} went from {before} to {now} after {}",
                self.soak.last_event
            );
        }
        counts.losses = losses;
    }

    /// Compares the soak's counts with the driver's account.
    fn audit_driver(&self) {
        let (counts, name) = (&self.counts, &self.setup.name);
        let [no_buffer, errors, not_received, link_down, not_sent] = counts.losses;
        let account = self.port.account().unwrap();
        let (rx, tx) = (&account.receive, &account.send);
        // The soak does not predict which of a card's filters drops a frame, so causes that the
        // card cannot tell apart are compared as a sum.
        let counted_under = |cause| match rx.entry(cause).unwrap().basis {
            Basis::Within(other) => other,
            _ => cause,
        };
        let merged = |cause| match counted_under(cause) {
            Cause::Unmatched => Cause::Filtered,
            other => other,
        };
        let expected = [
            (Cause::TooLong, counts.too_long),
            (Cause::Filtered, counts.filtered),
            (Cause::DropRule, counts.dropped),
            (Cause::NoBuffer, no_buffer),
            (Cause::Abandoned, not_received),
            (Cause::QueueError, errors),
        ];
        let listed: Vec<_> = rx.entries.iter().map(|it| (it.cause, it.frames)).collect();
        for &(cause, _) in &listed {
            let sum = |entries: &[(Cause, u64)]| -> u64 {
                let same = entries.iter().filter(|it| merged(it.0) == merged(cause));
                same.map(|it| it.1).sum()
            };
            assert_eq!(sum(&listed), sum(&expected), "{name}: {cause:?}\n{account}");
        }
        assert_eq!(
            [rx.offered, rx.extra, rx.delivered],
            [counts.offered - counts.unplugged, 0, counts.received],
            "{name}\n{account}"
        );
        assert_eq!(
            [
                tx.offered,
                tx.extra,
                tx.delivered,
                tx.frames(Cause::LinkDown)
            ],
            [counts.accepted, 0, counts.sent, link_down],
            "{name}\n{account}"
        );
        assert_eq!(tx.frames(Cause::Abandoned), not_sent, "{name}\n{account}");
    }
}
