//! One spell of forwarding: starts the threads, watches over them, and stops without loss.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail};
use mlx_pmd::Event;
use mlx_pmd::model::{Model, Runner};
use mlx_pmd_tools::cli::{Console, Interrupt};

use crate::config::Config;
use crate::stream::Stream;
use crate::testbed::Testbed;
use crate::text::{self, Meter};
use crate::workers::{Workers, poll_all};

/// How often the main thread looks at the cards, the clock and the signals.
const TICK: Duration = Duration::from_millis(10);
/// How long a stop waits for a card that sends nothing more.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Input,
    Duration,
    Signal,
    /// Whatever failed is named when the threads are halted or the cards closed.
    Error,
}

pub struct Outcome {
    pub stop: Stop,
    pub elapsed: Duration,
    pub errors: Vec<Error>,
}

impl Outcome {
    /// The errors' texts, each once: a dead card fails every later call in the same words.
    pub fn error_lines(&self) -> Vec<String> {
        let mut lines: Vec<String> = self.errors.iter().map(Error::to_string).collect();
        lines.dedup();
        lines
    }
}

pub fn forward(
    testbed: &mut Testbed,
    config: &Config,
    console: Console,
    interrupt: &Interrupt,
) -> Outcome {
    let started = Instant::now();
    let mut watch = Watch {
        config,
        console,
        interrupt,
        started,
        looked: started,
        meter: Meter::new(started),
    };
    let result = forward_until_stop(testbed, &mut watch);
    let wound_down = wind_down(testbed);
    testbed.streams.iter_mut().for_each(Stream::abandon);
    Outcome {
        stop: *result.as_ref().unwrap_or(&Stop::Error),
        elapsed: started.elapsed(),
        errors: result.and(wound_down).err().into_iter().collect(),
    }
}

fn forward_until_stop(testbed: &mut Testbed, watch: &mut Watch) -> Result<Stop> {
    let config = watch.config;
    if config.tx_first {
        testbed.streams.iter_mut().for_each(Stream::generate);
    }
    let modelled = !testbed.models().is_empty();
    let runner = modelled.then(|| Runner::spawn(testbed.models().to_vec()));
    let mut workers = Workers::spawn(&mut testbed.streams, config, modelled)?;
    let stop = supervise(testbed, &workers, watch);
    drop(runner);
    workers.halt(&mut testbed.streams)?;
    match stop? {
        Stop::Input => drain(testbed, watch),
        stop => Ok(stop),
    }
}

fn supervise(testbed: &Testbed, workers: &Workers, watch: &mut Watch) -> Result<Stop> {
    let inputs = &watch.config.finite_inputs;
    let exhausted = |&port: &usize| testbed.model(port).is_some_and(Model::input_exhausted);
    loop {
        thread::sleep(TICK);
        if workers.failed() {
            return Ok(Stop::Error);
        }
        if !inputs.is_empty() && inputs.iter().all(exhausted) {
            return Ok(Stop::Input);
        }
        if let Some(stop) = watch.look(testbed)? {
            return Ok(stop);
        }
    }
}

/// Forwards what is still in rings and cables after the captures have ended.
///
/// The streams and the models take turns on this thread, so a round in which none of them does
/// anything proves that nothing is left. It takes two such rounds, because a stream that moves no
/// packet may still post buffers that the models have yet to fill.
fn drain(testbed: &mut Testbed, watch: &mut Watch) -> Result<Stop> {
    let mut quiet_rounds = 0;
    while quiet_rounds < 2 {
        let moved = testbed.step_models() | poll_all(&mut testbed.streams)?;
        let quiet = !moved && unsent(&mut testbed.streams)? == 0;
        quiet_rounds = if quiet { quiet_rounds + 1 } else { 0 };
        if watch.looked.elapsed() >= TICK
            && let Some(stop) = watch.look(testbed)?
        {
            return Ok(stop);
        }
    }
    Ok(Stop::Input)
}

/// Sends the packets that were already received, for as long as the cards keep taking them.
fn wind_down(testbed: &mut Testbed) -> Result<()> {
    let (mut fewest, mut since) = (usize::MAX, Instant::now());
    while fewest > 0 && since.elapsed() < PATIENCE {
        testbed.streams.iter_mut().try_for_each(Stream::wind_down)?;
        testbed.step_models();
        let left = unsent(&mut testbed.streams)?;
        if left < fewest {
            (fewest, since) = (left, Instant::now());
        }
    }
    Ok(())
}

fn unsent(streams: &mut [Stream]) -> Result<usize> {
    streams.iter_mut().map(Stream::unsent).sum()
}

/// The main thread's duties while packets flow.
struct Watch<'a> {
    config: &'a Config,
    console: Console,
    interrupt: &'a Interrupt,
    started: Instant,
    looked: Instant,
    meter: Meter,
}

impl Watch<'_> {
    /// Serves the cards and shows statistics when due. Returns the reason to stop, if there is one.
    fn look(&mut self, testbed: &Testbed) -> Result<Option<Stop>> {
        self.looked = Instant::now();
        self.serve_cards(testbed)?;
        let due = |since: Instant, limit: Option<Duration>| {
            limit.is_some_and(|limit| self.looked - since >= limit)
        };
        let time_is_up = due(self.started, self.config.duration);
        if due(self.meter.shown(), self.config.stats_period) {
            let summary = testbed.summary()?;
            self.console.text(self.meter.show(&summary, self.looked))?;
        }
        let faulty = |model: &Model| model.wire_failed() || !model.violations().is_empty();
        Ok(if testbed.models().iter().any(faulty) {
            Some(Stop::Error)
        } else if self.interrupt.arrived() {
            Some(Stop::Signal)
        } else {
            time_is_up.then_some(Stop::Duration)
        })
    }

    fn serve_cards(&self, testbed: &Testbed) -> Result<()> {
        for (number, open) in testbed.cards.iter().enumerate() {
            while let Some(event) = open.card.poll()? {
                match event {
                    Event::LinkChanged { port } => {
                        for started in testbed.ports.iter().filter(|started| {
                            let other = &testbed.cards[started.number];
                            Arc::ptr_eq(&other.card, &open.card) && other.index == port
                        }) {
                            let (number, link) = (started.number, text::link(started.port.link()?));
                            self.console
                                .text(format!("Port {number}: link event. {link}"))?;
                        }
                    }
                    Event::CompletionQueueFailed => {
                        bail!("port {number}: a completion queue failed, so a queue has stalled")
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
