//! One life of a card with at most one failure in it, and the judging of what follows.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::time::Duration;

use mlx_pmd::model::Model;
use mlx_pmd::*;

use crate::journal::JOURNAL;
use crate::point::{DEADLINE, Fate, MARGIN, Point, Request};
use crate::setup::{Setup, Twist};
use crate::{host, life};

/// The pauses around the resets of an older card.
const RESETS: Duration = Duration::from_secs(4);

/// The names of commands that give something back. If one fails while a value is dropped, the card
/// keeps the object, and is reset when it closes.
const RELEASES: [&str; 9] = [
    "DESTROY_",
    "DEALLOC_",
    "DELETE_",
    "HW2SW_",
    "UNMAP_",
    "2RST_",
    "_DETACH",
    "CLOSE_",
    "SYNC_STEERING",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Open,
    Register,
    Configure,
    Rules,
    Close,
}

impl Phase {
    pub const ALL: [Phase; 5] = [
        Phase::Open,
        Phase::Register,
        Phase::Configure,
        Phase::Rules,
        Phase::Close,
    ];
}

/// What the application does after a call has been refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reaction {
    TryAgain,
    DropAll,
}

/// For each phase, how many it made of each of [`Request::ALL`].
pub type Census = [[u64; Request::ALL.len()]; Phase::ALL.len()];

/// Where the failure struck.
#[derive(Clone)]
struct Blow {
    step: &'static str,
    phase: Phase,
    /// The words by which a message names what failed.
    cause: String,
}

pub struct Trial {
    pub setup: Setup,
    pub models: Vec<Model>,
    pub opens: Cell<u64>,
    domain: Domain,
    point: Option<Point>,
    reaction: Reaction,
    phase: Cell<Phase>,
    census: RefCell<Census>,
    blow: RefCell<Option<Blow>>,
    /// Whether an error has named the failure.
    reported: Cell<bool>,
    findings: RefCell<Vec<String>>,
}

/// Returns the requests that were made, and the promises that were broken.
pub fn run(setup: Setup, point: Option<Point>, reaction: Reaction) -> (Census, Vec<String>) {
    let before = host::held();
    let trial = Trial {
        setup,
        models: setup.models(),
        opens: Cell::default(),
        domain: Domain::new(Hugepages::Never),
        point,
        reaction,
        phase: Cell::default(),
        census: RefCell::default(),
        blow: RefCell::default(),
        reported: Cell::default(),
        findings: RefCell::default(),
    };
    host::begin();
    point.inspect(|point| point.arm(&trial.models));
    life::live(&trial);
    trial.judge_the_end();
    let (census, mut findings) = (trial.census.take(), trial.findings.take());
    drop((trial, JOURNAL.take()));
    let [heap, pages] = [0, 1].map(|supply| host::held()[supply] - before[supply]);
    // The first life on a thread fills what the standard library keeps for it.
    if findings.is_empty() && point.is_some() && (heap, pages) != (0, 0) {
        findings.push(format!("leaked {heap} bytes of heap and {pages} of pages"));
    }
    (census, findings)
}

impl Trial {
    pub fn attach(&self, model: &Model) -> Result<Device> {
        let device = self.domain.attach_model(model);
        host::guard(model.iommu());
        device
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.set(phase);
    }

    /// Makes a call, and makes it again if the application would. That has to work.
    pub fn step<T, E: Display>(
        &self,
        name: &'static str,
        mut call: impl FnMut() -> Result<T, E>,
    ) -> Option<T> {
        let unharmed = self.blow.borrow().is_none();
        let again = unharmed && self.reaction == Reaction::TryAgain && !self.kills();
        (self.once(name, &mut call)).or_else(|| again.then(|| self.once(name, call))?)
    }

    pub fn release<T>(&self, name: &'static str, value: T) {
        self.once(name, || {
            drop(value);
            Ok::<_, Error>(())
        });
    }

    pub fn once<T, E: Display>(
        &self,
        name: &'static str,
        call: impl FnOnce() -> Result<T, E>,
    ) -> Option<T> {
        let counts = || Request::ALL.map(|request| request.count(&self.models));
        let clock = || self.models.iter().map(Model::waited).sum::<Duration>();
        let (before, start) = (counts(), clock());
        let outcome = call();
        let (after, time) = (counts(), clock() - start);
        for (nth, sum) in
            (self.census.borrow_mut()[self.phase.get() as usize].iter_mut()).enumerate()
        {
            *sum += after[nth] - before[nth];
        }

        let struck = self.notice_blow(name);
        let waits = struck && self.point.is_some_and(|point| point.fate != Fate::Refused);
        if time > RESETS + if waits { DEADLINE } else { Duration::ZERO } {
            self.find(format!("{name} took {time:?}"));
        }
        match &outcome {
            Ok(_) if struck && !self.may_pass() => self.find("the call did not fail"),
            Ok(_) => {}
            Err(error) => self.judge_error(name, &error.to_string(), struck),
        }
        if struck && self.kills() {
            // A late command now finds the memory as the failed call has left it.
            self.models.iter().for_each(|model| model.wait(2 * MARGIN));
        }
        outcome.ok()
    }

    /// Checks the effect of earlier steps, unless firmware has stopped.
    pub fn check(&self, promise: &str, holds: impl FnOnce() -> bool) {
        let dead = self.kills() && self.past_point().is_some();
        if !dead && !holds() {
            self.find(format!("it is not so that {promise}"));
        }
    }

    /// Whether a request has been refused in this phase, and the application goes on.
    pub fn goes_on_after_refusal(&self) -> bool {
        let phase = self.blow.borrow().as_ref().map(|blow| blow.phase);
        phase == Some(self.phase.get()) && self.reaction == Reaction::TryAgain
    }

    fn find(&self, what: impl Display) {
        let finding = match &*self.blow.borrow() {
            Some(Blow { step, cause, .. }) => format!("{cause} in {step}: {what}"),
            None => what.to_string(),
        };
        self.findings.borrow_mut().push(finding);
    }

    /// Whether the failure leaves firmware unusable.
    fn kills(&self) -> bool {
        (self.point).is_some_and(|point| matches!(point.fate, Fate::Hangs | Fate::Late))
    }

    fn is_harmless(&self) -> bool {
        self.point.is_none_or(|point| point.fate == Fate::Slow)
    }

    fn past_point(&self) -> Option<Point> {
        (self.point).filter(|point| point.request.count(&self.models) > point.nth)
    }

    /// Whether the failure has struck since the last call.
    fn notice_blow(&self, step: &'static str) -> bool {
        let Some(point) = self.past_point().filter(|_| self.blow.borrow().is_none()) else {
            return false;
        };
        let cause = match point.request {
            Request::Command(function) => JOURNAL
                .with_borrow(|it| it.command(&self.models[function].name(), point.nth as usize))
                .expect("the driver traces every command"),
            Request::Mapping => "cannot map".into(),
            Request::DmaMemory | Request::Heap => "cannot allocate".into(),
        };
        let phase = self.phase.get();
        self.blow.replace(Some(Blow { step, phase, cause }));
        true
    }

    /// Whether the card may have kept something, so that only a reset takes it down.
    fn needs_reset(&self) -> bool {
        let releases = |blow: &Blow| {
            blow.phase == Phase::Close || RELEASES.iter().any(|it| blow.cause.contains(it))
        };
        !self.is_harmless() && (self.kills() || self.blow.borrow().as_ref().is_some_and(releases))
    }

    /// Whether the call that was struck may succeed all the same.
    fn may_pass(&self) -> bool {
        let Blow { step, cause, .. } = self.blow.borrow().clone().unwrap();
        let Point { request, fate, .. } = self.point.unwrap();
        let refused = fate == Fate::Refused;
        let optional = match (step, &*cause) {
            // As under Linux.
            ("Card::open", "MOD_STAT_CFG") => refused,
            ("start", "MODIFY_NIC_VPORT_CONTEXT") => {
                refused && self.setup.is(Twist::VirtualFunction)
            }
            // The twin key, for relaxed ordering.
            ("pair", "CREATE_MKEY") => refused,
            // Each poll tries again to move a bond's queues.
            ("Bond::new" | "start" | "Bond::poll", "QUERY_VPORT_STATE" | "MODIFY_LAG") => true,
            // Freed steering entries that cannot be noted stay unused.
            ("destroy_rule", "cannot allocate") => true,
            // The MAC table is cleared.
            ("stop", "SET_PORT") => true,
            // A bond outlives the firmware of its second function.
            ("Bond::new" | "link" | "stats", _) => self.kills() && request == Request::Command(1),
            _ => false,
        };
        let releases = RELEASES.iter().any(|it| cause.contains(it)) && step != "Card::close";
        self.is_harmless() || optional || releases || step.starts_with("drop")
    }

    fn judge_error(&self, step: &str, error: &str, struck: bool) {
        let blow = self.blow.borrow().clone();
        let expected = struck || self.kills() || step == "Card::close" && self.needs_reset();
        let words = match self.point.map(|point| (point.request, point.fate)) {
            Some((Request::Command(_), Fate::Refused)) => {
                " failed: internal error (status 0x1, syn"
            }
            _ => "",
        };
        match blow.filter(|_| expected && !self.is_harmless()) {
            Some(blow) if error.contains(&(blow.cause.clone() + words)) => self.reported.set(true),
            Some(_) => self.find(format!("{step} does not name the cause: {error}")),
            None => self.find(format!("{step} failed: {error}")),
        }
    }

    /// Everything has been dropped by now.
    fn judge_the_end(&self) {
        let blow = self.blow.borrow().clone();
        let logged = |cause: &str| {
            JOURNAL.with_borrow(|journal| journal.warnings.iter().any(|it| it.contains(cause)))
        };
        match blow {
            None if self.point.is_some() => self.find("the point was not reached"),
            Some(blow) if !(self.is_harmless() || self.reported.get() || logged(&blow.cause)) => {
                self.find("neither an error nor a warning told of it");
            }
            _ => {}
        }
        let resets: u64 = self.models.iter().map(|it| it.counters().resets).sum();
        if resets > self.opens.get() && !self.needs_reset() {
            self.find("the card was taken down by force");
        }
        if self.judge_the_card() {
            match life::reopen(self) {
                Ok(()) => _ = self.judge_the_card(),
                Err(error) => self.find(format!("the next open failed: {error}")),
            }
        }
        if host::end() {
            self.find("memory was freed while it was mapped");
        }
    }

    /// Whether all is well so far. Unmapping what the card still holds is among its violations.
    fn judge_the_card(&self) -> bool {
        for model in &self.models {
            model.settle();
            let violations = model.violations().into_iter().map(|it| it.to_string());
            let mut all = violations
                .chain(model.unknown_commands())
                .chain(model.leftovers());
            all.next()
                .inspect(|first| self.find(format!("the card says: {first}")));
        }
        if let Some(bytes @ 1..) = self.models[0].iommu().map(|iommu| iommu.mapped_bytes()) {
            self.find(format!("{bytes} bytes are still mapped"));
        }
        self.findings.borrow().is_empty()
    }
}
