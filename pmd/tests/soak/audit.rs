//! Three counts of the same frames, which have to agree exactly: the soak's own, the model's and
//! the driver's account.

use std::collections::{BTreeMap, VecDeque};

use mlx_pmd::model::{Counters, Model};
use mlx_pmd::{Basis, Cause};

use crate::frames::Ticket;
use crate::session::Session;

/// How a frame can go missing from a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    NoBuffer,
    BadCompletion,
    /// It was in a receive queue that was recovered or dropped.
    NotReceived,
    LinkDown,
    /// Likewise in a send queue.
    NotSent,
}

const LOSSES: [(Loss, &str); 5] = [
    (Loss::NoBuffer, "in: no buffer"),
    (Loss::BadCompletion, "in: completed in error"),
    (Loss::NotReceived, "in: abandoned with a queue"),
    (Loss::LinkDown, "out: link down"),
    (Loss::NotSent, "out: abandoned with a queue"),
];

/// The soak's own count for one session.
#[derive(Default)]
pub struct Book {
    pub offered: u64,
    pub unplugged: u64,
    pub too_long: u64,
    pub filtered: u64,
    pub dropped: u64,
    pub received: u64,
    pub not_received: u64,
    pub false_lengths: u64,
    /// The frames in the burst.
    pub in_hand: VecDeque<Ticket>,
    pub taken: u64,
    pub left: u64,
    pub not_sent: u64,
    /// As of the last audit.
    losses: [u64; LOSSES.len()],
    at_open: Vec<Counters>,
}

impl Book {
    pub fn new(models: &[Model]) -> Book {
        Book {
            at_open: models.iter().map(Model::counters).collect(),
            ..Book::default()
        }
    }

    pub fn add_to(&self, fates: &mut BTreeMap<&'static str, u64>) {
        let foreseen = [
            ("in: received", self.received),
            ("in: cable pulled", self.unplugged),
            ("in: too long", self.too_long),
            ("in: filtered", self.filtered),
            ("in: dropped by a rule", self.dropped),
            ("out: sent", self.left),
        ];
        let lost = LOSSES.map(|(_, name)| name).into_iter().zip(self.losses);
        for (name, count) in foreseen.into_iter().chain(lost) {
            *fates.entry(name).or_default() += count;
        }
    }
}

impl Session<'_> {
    /// While no frame is on the move. Since the last audit, only `allowed` losses may have occurred.
    pub fn audit(&mut self, allowed: &[Loss]) {
        self.audit_model(allowed);
        self.audit_driver();
    }

    pub fn audit_model(&mut self, allowed: &[Loss]) {
        self.write_off();
        let (book, name) = (&mut self.book, &self.setup.name);
        let now: Vec<_> = self.setup.models.iter().map(Model::counters).collect();
        let rise = |of: fn(&Counters) -> u64| {
            now.iter().map(of).sum::<u64>() - book.at_open.iter().map(of).sum::<u64>()
        };
        let less = |all: u64, part| all.checked_sub(part).expect("more came out than went in");
        let no_buffer = rise(|it| it.dropped_no_buffer);
        let errors = rise(|it| it.dropped_error) + book.false_lengths;
        let written = rise(|it| it.frames_received);
        let not_received = less(written, book.received + book.false_lengths);
        let link_down = less(rise(|it| it.dropped_link_down), book.unplugged);
        let by_model = [
            rise(|it| it.violations),
            rise(|it| it.dropped_oversize),
            rise(|it| it.dropped_filtered),
            no_buffer + errors + not_received,
            rise(|it| it.frames_sent),
        ];
        let own = [
            0,
            book.too_long,
            book.filtered + book.dropped,
            book.not_received,
            book.left,
        ];
        let violations = || self.setup.models.iter().map(Model::violations);
        assert_eq!(by_model, own, "{name}: {:?}", Vec::from_iter(violations()));
        assert_eq!(book.taken, book.left + book.not_sent, "{name}");

        let not_sent = less(book.not_sent, link_down);
        let losses = [no_buffer, errors, not_received, link_down, not_sent];
        for (((loss, _), now), before) in LOSSES.iter().zip(losses).zip(book.losses) {
            let expected = now == before || allowed.contains(loss) && now > before;
            assert!(
                expected,
                "{name}: {loss:?} went from {before} to {now} after {}",
                self.soak.last_event
            );
        }
        book.losses = losses;
    }

    fn audit_driver(&self) {
        let (book, name) = (&self.book, &self.setup.name);
        let [no_buffer, errors, not_received, link_down, not_sent] = book.losses;
        let account = self.port.account().unwrap();
        let (rx, tx) = (&account.receive, &account.send);
        // The forecast does not say which of a card's filters turns a frame away.
        let counted_under = |cause| match rx.entry(cause).unwrap().basis {
            Basis::Within(other) => other,
            _ => cause,
        };
        let merged = |cause| match counted_under(cause) {
            Cause::Unmatched => Cause::Filtered,
            other => other,
        };
        let expected = [
            (Cause::TooLong, book.too_long),
            (Cause::Filtered, book.filtered),
            (Cause::DropRule, book.dropped),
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
            [book.offered - book.unplugged, 0, book.received],
            "{name}\n{account}"
        );
        assert_eq!(
            [
                tx.offered,
                tx.extra,
                tx.delivered,
                tx.frames(Cause::LinkDown)
            ],
            [book.taken, 0, book.left, link_down],
            "{name}\n{account}"
        );
        assert_eq!(tx.frames(Cause::Abandoned), not_sent, "{name}\n{account}");
    }
}
