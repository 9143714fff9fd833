//! The open cards, their started ports and the streams between them.

use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use mlx_pmd::model::{Counters, Model, Profile};
use mlx_pmd::{Card, CardInfo, Link, MacAddress, Pool, Port, PortStats, Queues, RxQueue, TxQueue};
use mlx_pmd_tools::devices::{OpenPort, Selection, objections};

use crate::config::Config;
use crate::mode::Mode;
use crate::stream::{Stream, StreamStats};

/// The fields are in the order in which they have to be dropped.
pub struct Testbed {
    /// Empty while the forwarding threads hold them.
    pub streams: Vec<Stream>,
    pub ports: Vec<StartedPort>,
    /// One for each port number, whether or not the port is in use.
    pub cards: Vec<OpenPort>,
    pub pool: Pool,
    models: Vec<Model>,
}

pub struct StartedPort {
    pub number: usize,
    /// The queues that no stream has taken.
    spare: Queues,
    pub port: Port,
}

/// Every counter at one moment.
pub struct Summary {
    pub ports: Vec<PortSummary>,
    pub streams: Vec<StreamStats>,
    pub hugepages: bool,
}

pub struct PortSummary {
    pub number: usize,
    pub info: CardInfo,
    pub mac: MacAddress,
    pub link: Link,
    pub stats: PortStats,
    /// Packets meant for this port that it refused, or that were pending when forwarding stopped.
    pub tx_dropped: u64,
    pub model: Option<(Profile, Counters)>,
}

impl PortSummary {
    /// Frames that reached the port but not the application, for want of a buffer or as errors.
    pub fn rx_dropped(&self) -> u64 {
        // A frame too long even for the physical port is counted there, out of a virtual function's
        // sight. A modelled one has no physical function to ask, so the model's count stands in.
        let oversize = match &self.model {
            Some((_, counters)) if self.info.virtual_function => counters.dropped_oversize_at_port,
            _ => 0,
        };
        self.stats.rx_missed + self.stats.rx_errors + oversize
    }
}

impl Testbed {
    pub fn start(selection: &Selection, models: Vec<Model>, config: &Config) -> Result<Self> {
        let (pool, cards) = selection.open(&models, &config.pool)?;
        let mut testbed = Self {
            streams: Vec::new(),
            ports: Vec::new(),
            cards,
            pool,
            models,
        };
        for route in &config.routes {
            let OpenPort { card, index, .. } = &testbed.cards[route.from];
            let mut port = card.port(*index)?;
            let spare = port.start(&config.port, &testbed.pool)?;
            testbed.ports.push(StartedPort {
                number: route.from,
                spare,
                port,
            });
        }
        testbed.deal_queues(config)?;
        Ok(testbed)
    }

    fn deal_queues(&mut self, config: &Config) -> Result<()> {
        let count = config.streams_per_port();
        for route in &config.routes {
            // `txonly` reads a model's queues only because its wire would otherwise wait for ever.
            let reads = config.mode != Mode::Txonly || self.model(route.from).is_some();
            let mut rx: Vec<Vec<RxQueue>> = (0..count).map(|_| Vec::new()).collect();
            if reads {
                for (number, queue) in self.port(route.from).spare.rx.drain(..).enumerate() {
                    rx[number % count].push(queue);
                }
            }
            let sender = self.port(route.to);
            let source = sender.port.mac();
            let taken = count.min(sender.spare.tx.len());
            let tx: Vec<TxQueue> = sender.spare.tx.drain(..taken).collect();
            let mut tx = tx.into_iter();
            for (queue, rx) in rx.into_iter().enumerate() {
                let queues = (rx, tx.next());
                let stream = Stream::new(config, *route, queue, queues, source, &self.pool)?;
                self.streams.push(stream);
            }
        }
        // As in testpmd, a thread gets the same queue of each port before the next queue.
        self.streams.sort_by_key(|stream| stream.queue);
        Ok(())
    }

    fn port(&mut self, number: usize) -> &mut StartedPort {
        let position = self.ports.partition_point(|port| port.number < number);
        &mut self.ports[position]
    }

    pub fn model(&self, port: usize) -> Option<&Model> {
        self.cards[port].model.as_ref()
    }

    pub fn models(&self) -> &[Model] {
        &self.models
    }

    /// Steps each model on this thread. Returns whether any had work.
    pub fn step_models(&self) -> bool {
        let busy = self.models.iter().filter(|model| model.step());
        busy.count() > 0
    }

    pub fn summary(&self) -> Result<Summary> {
        let streams: Vec<StreamStats> = self.streams.iter().map(Stream::stats).collect();
        let mut ports = Vec::new();
        for StartedPort { number, port, .. } in &self.ports {
            let stats = port.stats()?;
            let senders = streams.iter().filter(|stream| stream.route.to == *number);
            ports.push(PortSummary {
                number: *number,
                info: self.cards[*number].card.info().clone(),
                mac: port.mac(),
                link: port.link()?,
                stats,
                tx_dropped: stats.tx_errors + senders.map(|s| s.abandoned).sum::<u64>(),
                model: (self.model(*number)).map(|model| (model.profile(), model.counters())),
            });
        }
        Ok(Summary {
            ports,
            streams,
            hugepages: self.pool.uses_hugepages(),
        })
    }

    /// Closes the cards, completes the captures and asks each model what it objects to.
    pub fn close(self) -> Vec<Error> {
        let used: Vec<usize> = self.ports.iter().map(|port| port.number).collect();
        drop(self.streams);
        drop(self.ports);
        let (cards, models): (Vec<_>, Vec<_>) = (self.cards.into_iter())
            .map(|open| (open.card, open.model))
            .unzip();
        let closed = cards
            .into_iter()
            .filter_map(Arc::into_inner)
            .map(Card::close);
        let mut errors: Vec<Error> = closed.filter_map(Result::err).map(Error::from).collect();
        for (number, model) in models.into_iter().enumerate() {
            let Some(model) = model else { continue };
            let name = model.name();
            if used.contains(&number)
                && let Err(error) = model.finish_wire()
            {
                errors.push(anyhow!("{name}: {error}"));
            }
            if model.port() == 0 {
                errors.extend(objections(&model));
            }
        }
        errors
    }
}
