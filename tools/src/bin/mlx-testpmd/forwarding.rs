//! Streams at work: deals the queues out to them, runs them, and takes the queues back without loss.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use mlx_pmd::model::Runner;
use mlx_pmd_tools::cli::Console;

use crate::config::{Config, Route};
use crate::mode::Mode;
use crate::stream::{Extras, Observers, Pacer, Rate, Recorder, Stream, StreamStats};
use crate::testbed::Testbed;
use crate::workers::{Workers, poll_all};

/// How long a stop waits for a card that sends nothing more.
const PATIENCE: Duration = Duration::from_millis(500);

/// Each port's capture, if it has one.
pub type Recorders = BTreeMap<usize, Arc<Recorder>>;

/// While this exists, a thread steps the models and their captures flow.
pub struct Forwarding {
    runner: Option<Runner>,
    workers: Option<Workers>,
    /// Empty while the workers hold them.
    streams: Vec<Stream>,
}

impl Forwarding {
    /// Every port has to be started.
    pub fn begin(
        testbed: &mut Testbed,
        config: &Config,
        recorders: &Recorders,
        first_bursts: usize,
    ) -> Result<Self> {
        let mut streams = deal(testbed, config, recorders)?;
        for stream in &mut streams {
            stream.send_first(first_bursts);
        }
        testbed.hold_captures(false);
        let mut forwarding = Self {
            runner: None,
            workers: None,
            streams,
        };
        forwarding.spawn(testbed, config).map(|()| forwarding)
    }

    fn spawn(&mut self, testbed: &Testbed, config: &Config) -> Result<()> {
        let modelled = !testbed.models().is_empty();
        self.workers = Some(Workers::spawn(&mut self.streams, config, modelled)?);
        self.runner = modelled.then(|| Runner::spawn(testbed.models().to_vec()));
        Ok(())
    }

    /// What the streams have counted so far. They rest for that, and then go on as they were.
    pub fn counts(&mut self, testbed: &Testbed, config: &Config) -> Result<Vec<StreamStats>> {
        let running = self.workers.is_some();
        self.halt()?;
        let counts = self.streams.iter().map(Stream::counted).collect();
        if running {
            self.spawn(testbed, config)?;
        }
        Ok(counts)
    }

    /// Whether a thread has ended by itself. [`end`](Self::end) tells why.
    pub fn failed(&self) -> bool {
        self.workers.as_ref().is_some_and(Workers::failed)
    }

    fn halt(&mut self) -> Result<()> {
        self.runner = None;
        let workers = self.workers.take();
        workers.map_or(Ok(()), |mut workers| workers.halt(&mut self.streams))
    }

    /// Ends the threads, and gives each model and stream a turn on this one. Returns whether none
    /// had anything to do or has anything left to send.
    pub fn take_turns(&mut self, testbed: &Testbed) -> Result<bool> {
        self.halt()?;
        let moved = testbed.step_models() | poll_all(&mut self.streams)?;
        Ok(!moved && self.unsent()? == 0)
    }

    /// Sends the packets that were already received, returns the queues, and adds to `totals`.
    pub fn end(mut self, testbed: &mut Testbed, totals: &mut Vec<StreamStats>) -> Result<()> {
        testbed.hold_captures(true);
        let result = self.halt().and(self.wind_down(testbed));
        for stream in self.streams {
            let (stats, (rx, tx)) = stream.dissolve();
            let receiver = testbed.slot(stats.route.from);
            receiver.rx.extend(rx);
            stats.add_checksums_to(&mut receiver.bad_checksums);
            let sender = testbed.slot(stats.route.to);
            sender.tx.extend(tx.map(|tx| (stats.queue, tx)));
            sender.abandoned += stats.abandoned;
            stats.add_to(totals);
        }
        result
    }

    /// Goes on for as long as the cards keep taking packets.
    fn wind_down(&mut self, testbed: &Testbed) -> Result<()> {
        let (mut fewest, mut since) = (usize::MAX, Instant::now());
        while fewest > 0 && since.elapsed() < PATIENCE {
            self.streams.iter_mut().try_for_each(Stream::wind_down)?;
            testbed.step_models();
            let left = self.unsent()?;
            if left < fewest {
                (fewest, since) = (left, Instant::now());
            }
        }
        Ok(())
    }

    fn unsent(&mut self) -> Result<usize> {
        self.streams.iter_mut().map(Stream::unsent).sum()
    }
}

fn deal(testbed: &mut Testbed, config: &Config, recorders: &Recorders) -> Result<Vec<Stream>> {
    let pacer = |rate| Arc::new(Pacer::new(rate));
    let shared = |&port: &usize| Some((port, pacer(config.rate?)));
    let port_pacers: BTreeMap<_, _> = config.ports.keys().filter_map(shared).collect();
    let observers = |port: usize, sent: bool| Observers {
        verbose: (config.verbose >> usize::from(sent) & 1 == 1).then(|| Console::new(config.json)),
        recorder: (recorders.get(&port).cloned()).filter(|recorder| match sent {
            true => recorder.request.sent,
            false => recorder.request.received,
        }),
    };
    let count = config.streams_per_port();
    let stream = |(route, queue): (Route, usize)| {
        // `txonly` reads a model's queues only because its wire would otherwise wait for ever.
        let reads = config.mode != Mode::Txonly || testbed.model(route.from).is_some();
        let receivers = &mut testbed.slot(route.from).rx;
        let rx = receivers.extract_if(.., |number, _| reads && number % count == queue);
        let rx = rx.collect();
        let sender = testbed.slot(route.to);
        let (ends, source) = ((rx, sender.tx.remove(&queue)), sender.port.mac());
        let own = config.ports[&route.to].queue_rates.get(&queue);
        let own = own.map(|mbps| pacer(Rate::Bits(mbps * 1_000_000)));
        let extras = Extras {
            received: observers(route.from, false),
            sent: observers(route.to, true),
            pacer: own.or_else(|| port_pacers.get(&route.to).cloned()),
        };
        Stream::new(config, (route, queue), ends, source, &testbed.pool, extras)
    };
    config.streams().into_iter().map(stream).collect()
}
