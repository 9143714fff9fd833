//! A run from the open cards to its end: forwarding starts, changes and stops as commands say.

use std::fmt::Display;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, ensure};
use mlx_pmd::Cause;
use mlx_pmd::model::Model;
use mlx_pmd::model::wire::OutputPath;
use mlx_pmd_tools::cli::{Console, Interrupt};

use crate::config::Config;
use crate::forwarding::{Forwarding, Recorders};
use crate::mode::Mode;
use crate::stream::StreamStats;
use crate::summary::{PortSummary, Summary};
use crate::testbed::Testbed;
use crate::text::{self, stats::Meter};

/// How often the main thread looks at the cards, the clock and the signals.
pub const TICK: Duration = Duration::from_millis(10);

/// Why a session ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Input,
    Duration,
    Signal,
    Quit,
    /// Whatever failed is named at the latest when the threads are halted or the cards closed.
    Error,
}

pub struct Outcome {
    pub stop: Stop,
    pub mode: Mode,
    /// The time spent forwarding.
    pub elapsed: Duration,
    /// There is none if a card died and took its counters with it.
    pub summary: Option<Summary>,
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

pub struct Session {
    /// Before the testbed, since it holds queues. A change does without it for a moment.
    forwarding: Option<Forwarding>,
    pub testbed: Testbed,
    /// Changed only by [`configure`](Self::configure), and by the commands that make and end bonds.
    pub config: Config,
    pub recorders: Recorders,
    pub console: Console,
    pub meter: Meter,
    /// The command files that no output may overwrite, and how many are running now.
    pub scripts: Vec<PathBuf>,
    pub depth: usize,
    /// When the `start` that is in force was given.
    started: Option<Instant>,
    /// What the `Forward statistics` count from, and the streams' part of them.
    baseline: Vec<PortSummary>,
    streams: Vec<StreamStats>,
    /// The time spent forwarding, once there has been a `stop`.
    elapsed: Option<Duration>,
    interrupt: Interrupt,
    opened: Instant,
    stats_shown: Instant,
    stop: Option<Stop>,
    errors: Vec<Error>,
}

impl Session {
    pub fn new(testbed: Testbed, config: Config, recorders: Recorders, signal: Interrupt) -> Self {
        Self {
            forwarding: None,
            testbed,
            console: Console::new(config.json),
            config,
            recorders,
            meter: Meter::default(),
            scripts: Vec::new(),
            depth: 0,
            started: None,
            baseline: Vec::new(),
            streams: Vec::new(),
            elapsed: None,
            interrupt: signal,
            opened: Instant::now(),
            stats_shown: Instant::now(),
            stop: None,
            errors: Vec::new(),
        }
    }

    pub fn say(&self, text: impl Display) -> Result<()> {
        self.console.text(text)
    }

    pub fn is_forwarding(&self) -> bool {
        self.started.is_some()
    }

    /// Each stream begins by sending `first_bursts` generated bursts.
    pub fn start(&mut self, first_bursts: usize) -> Result<()> {
        if self.is_forwarding() {
            return self.say("Packet forwarding already started");
        }
        ensure!(
            self.config.ports.values().all(|port| port.started),
            "Not all ports were started; `port start all` starts them"
        );
        self.config.check_first_bursts(first_bursts)?;
        self.say(text::config::forwarding(&self.config))?;
        self.clear_forward_stats()?;
        self.baseline.iter().for_each(|port| self.meter.mark(port));
        if self.elapsed.is_none() && !self.testbed.models().is_empty() {
            // A TAP device may have had frames dropped already, which belong to this run.
            self.baseline.clear();
        }
        self.stats_shown = Instant::now();
        self.started = Some(self.stats_shown);
        self.resume(first_bursts);
        Ok(())
    }

    /// Stops forwarding, completes the captures and shows the statistics.
    pub fn stop(&mut self) -> Result<()> {
        let Some(started) = self.started.take() else {
            return self.say("Packet forwarding not started");
        };
        self.pause();
        *self.elapsed.get_or_insert_default() += started.elapsed();
        let wires = self.testbed.used_wires();
        for model in wires
            .into_iter()
            .filter_map(|port| self.testbed.model(port))
        {
            // The model keeps the error, which ends the session at the next look.
            let _ = model.finish_wire();
        }
        // The files come first, because printing fails once the terminal has gone.
        let mut reports = Vec::new();
        for recorder in self.recorders.clone().values() {
            match recorder.flush() {
                Ok(holds) => reports.push(holds),
                Err(error) => self.fail(error),
            }
        }
        self.say(text::stopped(self.stop, started.elapsed()))?;
        self.show_forward_stats()?;
        reports.iter().try_for_each(|holds| self.say(holds))
    }

    /// Fails if one of `files` is an output of this run. Otherwise no later capture may be one.
    pub fn protect_command_files(&mut self, files: Vec<PathBuf>) -> Result<()> {
        for file in files {
            self.config.check_command_file(&file)?;
            for (port, recorder) in &self.recorders {
                ensure!(
                    !OutputPath::new(&recorder.request.path)?.overwrites(&file),
                    "the capture of port {port} would overwrite the command file {file:?}"
                );
            }
            if !self.scripts.contains(&file) {
                self.scripts.push(file);
            }
        }
        Ok(())
    }

    /// Runs `action` while no stream exists. Forwarding then goes on under the settings it left.
    pub fn paused<T>(&mut self, action: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let running = self.forwarding.is_some();
        self.pause();
        let result = action(self);
        if running {
            self.resume(0);
        }
        result
    }

    fn pause(&mut self) {
        if let Some(forwarding) = self.forwarding.take()
            && let Err(error) = forwarding.end(&mut self.testbed, &mut self.streams)
        {
            self.fail(error);
        }
    }

    fn resume(&mut self, first_bursts: usize) {
        if self.errors.is_empty() {
            let (testbed, config) = (&mut self.testbed, &self.config);
            match Forwarding::begin(testbed, config, &self.recorders, first_bursts) {
                Ok(forwarding) => self.forwarding = Some(forwarding),
                Err(error) => self.fail(error),
            }
        }
    }

    /// Changes the settings, with effect at once. If that fails they stay as they were.
    pub fn configure(&mut self, edit: impl FnOnce(&mut Config)) -> Result<()> {
        let mut config = self.config.clone();
        edit(&mut config);
        config.check()?;
        self.testbed.check(&config)?;
        let restarted = self.paused(|session| {
            let applied = session.testbed.apply(&config);
            if applied.is_ok() {
                session.config = config;
            } else if let Err(error) = session.testbed.apply(&session.config) {
                session.fail(error);
            }
            applied
        })?;
        for port in restarted {
            self.say(format!("Port {port} was restarted for this change"))?;
            let account = self.testbed.ports[&port].port.account()?;
            if let frames @ 1.. = account.receive.frames(Cause::Abandoned) {
                self.say(format!(
                    "Port {port} has abandoned {frames} received frames so far"
                ))?;
            }
        }
        Ok(())
    }

    /// Makes the ports those that the settings name again, after a bond has ended or failed to begin.
    pub fn regain_ports(&mut self) {
        if let Err(error) = self.testbed.take_ports(&self.config) {
            self.fail(error);
        }
    }

    /// Has ports count from zero. Their `Forward statistics` do so too.
    pub fn clear_stats(&mut self, ports: &[usize], extended: bool) -> Result<()> {
        self.paused(|session| {
            for &port in ports {
                session.testbed.clear(port, extended)?;
                let now = session.testbed.summary(port)?;
                session.meter.mark(&now);
                session.baseline.retain(|then| then.number != port);
                session.baseline.push(now);
                session
                    .streams
                    .iter_mut()
                    .for_each(|stream| stream.clear(port));
            }
            Ok(())
        })
    }

    pub fn clear_forward_stats(&mut self) -> Result<()> {
        self.paused(|session| {
            session.streams.clear();
            session.baseline = session.testbed.summaries()?;
            Ok(())
        })
    }

    pub fn show_forward_stats(&mut self) -> Result<()> {
        // The streams keep what they hold, which a rate limit may not let go yet.
        let running = self.forwarding.as_mut();
        let running = running.map(|forwarding| forwarding.counts(&self.testbed, &self.config));
        let (running, mut summary) = (running.transpose()?, self.summary()?);
        for stream in running.into_iter().flatten() {
            for port in (summary.ports.iter_mut()).filter(|port| port.number == stream.route.from) {
                stream.add_checksums_to(&mut port.bad_checksums);
            }
            stream.add_to(&mut summary.streams);
        }
        for port in &mut summary.ports {
            if let Some(then) = self.baseline.iter().find(|then| then.number == port.number) {
                *port = port.clone().since(then);
            }
        }
        let csum = self.config.mode == Mode::Csum;
        self.say(text::stats::forward(&summary, csum))
    }

    pub fn show_port_stats(&mut self, ports: &[usize]) -> Result<()> {
        ports.iter().try_for_each(|&port| {
            let block = self.meter.show(&self.testbed.summary(port)?);
            self.say(block)
        })
    }

    fn summary(&self) -> Result<Summary> {
        Ok(Summary {
            ports: self.testbed.summaries()?,
            streams: self.streams.clone(),
            hugepages: self.testbed.pool.uses_hugepages(),
        })
    }

    pub fn sleep(&mut self, time: Duration) {
        let began = Instant::now();
        while self.goes_on() && began.elapsed() < time {
            thread::sleep(TICK.min(time.saturating_sub(began.elapsed())));
        }
    }

    /// Forwards until the session ends, or the captures have ended and no frame is left in a ring or
    /// cable.
    pub fn await_inputs(&mut self) {
        let inputs = self.config.finite_inputs();
        loop {
            thread::sleep(TICK);
            let ended =
                |&port: &usize| self.testbed.model(port).is_some_and(Model::input_exhausted);
            if !inputs.is_empty() && inputs.iter().all(ended) {
                return self.drain();
            }
            if !self.goes_on() {
                return;
            }
        }
    }

    /// The streams and the models take turns on this thread, so a round in which none of them does
    /// anything proves that nothing is left. It takes two such rounds, because a stream that moves no
    /// packet may still post buffers that the models have yet to fill.
    fn drain(&mut self) {
        let (mut quiet_rounds, mut looked) = (0, Instant::now());
        while let Some(forwarding) = self.forwarding.as_mut().filter(|_| quiet_rounds < 2) {
            match forwarding.take_turns(&self.testbed) {
                Ok(quiet) => quiet_rounds = if quiet { quiet_rounds + 1 } else { 0 },
                Err(error) => return self.fail(error),
            }
            if looked.elapsed() >= TICK {
                looked = Instant::now();
                if !self.goes_on() {
                    return;
                }
            }
        }
    }

    /// Serves the cards and shows statistics when due. Returns whether the session has not ended.
    pub fn goes_on(&mut self) -> bool {
        if self.stop.is_none()
            && let Err(error) = self.look()
        {
            self.fail(error);
        }
        self.stop.is_none()
    }

    fn look(&mut self) -> Result<()> {
        for port in self.testbed.poll()? {
            if let Some(link) = self.testbed.link_of_wire(port)?.map(text::link) {
                self.say(format!("Port {port}: link state change event. {link}"))?;
            }
        }
        let due = |since: Instant, limit| Option::is_some_and(limit, |t| since.elapsed() >= t);
        let time_is_up = due(self.opened, self.config.duration);
        if self.is_forwarding() && due(self.stats_shown, self.config.stats_period) {
            self.stats_shown = Instant::now();
            self.show_port_stats(&Vec::from_iter(self.config.ports.keys().copied()))?;
        }
        let faulty = |model: &Model| model.wire_failed() || !model.violations().is_empty();
        let failed = self.forwarding.as_ref().is_some_and(Forwarding::failed);
        if failed || self.testbed.models().iter().any(faulty) {
            self.end(Stop::Error);
        } else if self.interrupt.arrived() {
            self.end(Stop::Signal);
        } else if time_is_up {
            self.end(Stop::Duration);
        }
        Ok(())
    }

    /// Ends the session, unless it has ended for another reason.
    pub fn end(&mut self, stop: Stop) {
        self.stop.get_or_insert(stop);
    }

    pub fn fail(&mut self, error: Error) {
        self.errors.push(error);
        self.stop = Some(Stop::Error);
    }

    pub fn close(mut self) -> Outcome {
        if self.is_forwarding()
            && let Err(error) = self.stop()
        {
            self.fail(error);
        }
        if self.elapsed.is_none() && !self.recorders.is_empty() {
            log::warn!("forwarding never started, so no capture was written");
        }
        let summary = self.summary().map_err(|error| self.fail(error)).ok();
        self.errors
            .extend(self.testbed.close(self.elapsed.is_some()));
        Outcome {
            stop: self.stop.unwrap_or(Stop::Quit),
            mode: self.config.mode,
            elapsed: self.elapsed.unwrap_or_default(),
            summary,
            errors: self.errors,
        }
    }
}
