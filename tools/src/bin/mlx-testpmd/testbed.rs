//! The open cards and their ports, kept as the [`Config`] says.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow, ensure};
use mlx_pmd::model::{Model, WireSpec};
use mlx_pmd::{
    Card, Event, Pool, PoolConfig, PortConfig, PortStats, Rule, RuleId, RxQueue, TxQueue,
};
use mlx_pmd_tools::devices::{OpenPort, Selection, objections};

use crate::bonds::Outlet;
use crate::config::{BadSetting, Config, PortSettings};
use crate::summary::{PortSummary, both_wires};

/// The fields are in the order in which they have to be dropped.
pub struct Testbed {
    /// The ports in use, by number.
    pub ports: BTreeMap<usize, Slot>,
    /// One for each port number but those of bonds, whether or not the port is in use.
    pub cards: Vec<OpenPort>,
    pub pool: Pool,
    pool_config: PoolConfig,
    models: Vec<Model>,
    /// Those of the models whose wire is a capture.
    replaying: Vec<Model>,
}

pub struct Slot {
    /// The queues by number, apart from those that streams have taken.
    pub rx: BTreeMap<usize, RxQueue>,
    pub tx: BTreeMap<usize, TxQueue>,
    pub port: Outlet,
    /// The settings in force, while the port is started.
    running: Option<PortConfig>,
    /// The homes that a bond's send queues were given by name at that start.
    homes: BTreeMap<usize, usize>,
    /// The flow rules, by the numbers that the user knows.
    pub rules: BTreeMap<usize, Installed>,
    pub abandoned: u64,
    pub bad_checksums: [u64; 2],
    /// The counts that the library does not keep, as they were at the last `clear`.
    cleared: Option<PortSummary>,
}

pub struct Installed {
    pub id: RuleId,
    pub rule: Rule,
    pub outline: String,
}

impl Slot {
    pub fn new(port: Outlet) -> Slot {
        Slot {
            rx: BTreeMap::new(),
            tx: BTreeMap::new(),
            port,
            running: None,
            homes: BTreeMap::new(),
            rules: BTreeMap::new(),
            abandoned: 0,
            bad_checksums: [0; 2],
            cleared: None,
        }
    }

    fn stop(&mut self) -> Result<()> {
        let stopped = self
            .running
            .take()
            .map_or(Ok(()), |_| self.port.port_mut().stop());
        self.rx.clear();
        self.tx.clear();
        Ok(stopped?)
    }

    /// Whether the port is started, and only another start can give it these settings.
    fn must_restart(&self, settings: &PortSettings, card: &Card) -> bool {
        let wanted = &settings.port;
        self.running.clone().is_some_and(|mut running| {
            running.promiscuous = wanted.promiscuous;
            if card.capabilities().rss_update {
                running.rss = wanted.rss.clone();
            }
            running != *wanted || self.homes != settings.homes
        })
    }

    /// Replaces each send queue that has a named home. The new one gets the number that has just come free.
    fn move_queues(&mut self, homes: &BTreeMap<usize, usize>) -> Result<()> {
        if let Outlet::Bonded(bond, _) = &self.port {
            for (&number, &home) in homes {
                if self.tx.remove(&number).is_some() {
                    self.tx.insert(number, bond.open_tx_queue_on(home)?);
                }
            }
        }
        self.homes = homes.clone();
        Ok(())
    }

    fn bring_up(&mut self, settings: &PortSettings, pool: &Pool) -> Result<()> {
        let wanted = &settings.port;
        let Some(running) = &mut self.running else {
            let queues = self.port.port_mut().start(wanted, pool)?;
            self.rx = queues.rx.into_iter().enumerate().collect();
            self.tx = queues.tx.into_iter().enumerate().collect();
            self.running = Some(wanted.clone());
            if let Err(error) = self.move_queues(&settings.homes) {
                return self.stop().and(Err(error));
            }
            // Rules end with a stop, which the user did not ask for if any are left.
            for installed in self.rules.values_mut() {
                installed.id = self.port.port_mut().create_rule(&installed.rule)?;
            }
            return Ok(());
        };
        if running.promiscuous != wanted.promiscuous {
            self.port.port_mut().set_promiscuous(wanted.promiscuous)?;
            running.promiscuous = wanted.promiscuous;
        }
        if running.rss != wanted.rss {
            self.port.port_mut().set_rss(&wanted.rss)?;
            running.rss = wanted.rss.clone();
        }
        Ok(())
    }
}

impl Testbed {
    pub fn open(selection: &Selection, models: Vec<Model>, config: &Config) -> Result<Self> {
        let pool_config = config.pool()?;
        let replaying: Vec<_> = (config.devices.iter().flatten().zip(&models))
            .filter(|(spec, _)| matches!(spec.wire, WireSpec::Capture { .. }))
            .map(|(_, model)| model.clone())
            .collect();
        replaying.iter().for_each(|model| model.hold_input(true));
        let (pool, cards) = selection.open(&models, &pool_config)?;
        let mut testbed = Self {
            ports: BTreeMap::new(),
            cards,
            pool,
            pool_config,
            models,
            replaying,
        };
        testbed.take_ports(config).map(|()| testbed)
    }

    /// Holds every `rx_pcap` back, as at first, or lets them flow.
    ///
    /// A model also moves while the driver waits for its firmware. A capture that flowed then would
    /// arrive before the commands that were meant for it, and be lost when a port restarts.
    pub fn hold_captures(&self, held: bool) {
        self.replaying
            .iter()
            .for_each(|model| model.hold_input(held));
    }

    /// Gives up the ports that `config` lacks, and takes and sets up those of cards that are missing.
    pub fn take_ports(&mut self, config: &Config) -> Result<()> {
        (self.ports).retain(|number, _| config.ports.contains_key(number));
        for &number in config.ports.keys() {
            if let Entry::Vacant(place) = self.ports.entry(number) {
                let OpenPort { card, index, .. } = &self.cards[number];
                place.insert(Slot::new(Outlet::Single(card.port(*index)?)));
            }
        }
        self.check(config)?;
        self.apply(config).map(drop)
    }

    /// Refuses what a card lacks, so that it shows when it is asked for and not at a later start.
    pub fn check(&self, config: &Config) -> Result<()> {
        for (number, PortSettings { port, sending, .. }) in &config.ports {
            let has = self.card(*number).capabilities();
            let checksums = sending.ip || sending.udp || sending.tcp;
            let offloads = "--tx-offloads";
            for (option, what, wanted, there) in [
                (offloads, "checksum offload", checksums, has.tx_checksum),
                (offloads, "TSO", sending.tso.is_some(), has.tso),
                (
                    offloads,
                    "VLAN insertion",
                    sending.vlan.is_some(),
                    has.vlan_insert,
                ),
                (
                    "--enable-hw-vlan-strip",
                    "VLAN stripping",
                    port.vlan_strip,
                    has.vlan_strip,
                ),
                (
                    "--enable-rx-cksum",
                    "checking checksums",
                    port.rx_checksum,
                    has.rx_checksum,
                ),
            ] {
                ensure!(
                    there || !wanted,
                    BadSetting::of(option, format!("{what} is not supported by port {number}"))
                );
            }
            let limits = self.ports[number].port.limits()?;
            for (option, what, wanted, most) in [
                ("--max-pkt-len", "the MTU", port.mtu, limits.max_mtu),
                ("--rxq", "rxq", port.rx_queues, limits.max_rx_queues),
                ("--txq", "txq", port.tx_queues, limits.max_tx_queues),
                (
                    "--rxd",
                    "the receive ring size",
                    port.rx_ring,
                    limits.max_ring,
                ),
                ("--txd", "the send ring size", port.tx_ring, limits.max_ring),
            ] {
                if wanted > most {
                    let problem =
                        format!("{what} can be at most {most} on port {number}, not {wanted}");
                    return Err(BadSetting::of(option, problem));
                }
            }
        }
        Ok(())
    }

    /// Starts, stops and changes ports to match `config`. No stream may hold their queues.
    /// Returns the ports that had to be stopped and started again.
    pub fn apply(&mut self, config: &Config) -> Result<Vec<usize>> {
        let needed = config.pool()?;
        let outgrown = needed.buffers > self.pool_config.buffers
            || needed.buffer_size > self.pool_config.buffer_size;
        // Packets pass between ports without a copy, so all of them move to a new pool.
        let moving = outgrown && config.ports.values().any(|settings| settings.started);
        if moving {
            self.pool = Pool::new(self.cards[0].card.domain(), &needed)?;
            self.pool_config = needed;
        }
        let mut restarted = Vec::new();
        for (&number, wanted) in &config.ports {
            let slot = &self.ports[&number];
            let restart =
                moving && slot.running.is_some() || slot.must_restart(wanted, self.card(number));
            let slot = self.slot(number);
            if restart || !wanted.started {
                slot.stop()?;
                match wanted.started {
                    true => restarted.push(number),
                    false => slot.rules.clear(),
                }
            }
        }
        for (slot, wanted) in self.ports.values_mut().zip(config.ports.values()) {
            if wanted.started {
                slot.bring_up(wanted, &self.pool)?;
            }
        }
        Ok(restarted)
    }

    /// The port has to be in use.
    pub fn slot(&mut self, number: usize) -> &mut Slot {
        self.ports.get_mut(&number).expect("the port is in use")
    }

    /// For a bond this and [`model`](Self::model) give the first member's.
    pub fn card(&self, port: usize) -> &Card {
        &self.cards[self.wires(port)[0]].card
    }

    pub fn model(&self, port: usize) -> Option<&Model> {
        self.cards[self.wires(port)[0]].model.as_ref()
    }

    /// The ports of cards that are in use, on their own or in a bond.
    pub fn used_wires(&self) -> Vec<usize> {
        (self.ports.keys().flat_map(|&port| self.wires(port))).collect()
    }

    pub fn models(&self) -> &[Model] {
        &self.models
    }

    /// Steps each model on this thread. Returns whether any had work.
    pub fn step_models(&self) -> bool {
        let busy = self.models.iter().filter(|model| model.step());
        busy.count() > 0
    }

    /// Serves the cards, and with them the bonds. Returns the cards' ports whose links have changed.
    pub fn poll(&self) -> Result<Vec<usize>> {
        let mut changed = Vec::new();
        for open in &self.cards {
            while let Some(event) = open.card.poll()? {
                if let Event::LinkChanged { port } = event {
                    changed.extend((0..self.cards.len()).filter(|&number| {
                        let other = &self.cards[number];
                        Arc::ptr_eq(&other.card, &open.card) && other.index == port
                    }));
                }
            }
        }
        changed.sort_unstable();
        changed.dedup();
        Ok(changed)
    }

    /// A port's counters since they were last cleared.
    pub fn summary(&self, number: usize) -> Result<PortSummary> {
        let slot = &self.ports[&number];
        let models = self
            .wires(number)
            .into_iter()
            .filter_map(|port| self.model(port));
        let counters = models.map(Model::counters).reduce(both_wires);
        let summary = PortSummary {
            number,
            info: self.card(number).info().clone(),
            mac: slot.port.mac(),
            link: slot.port.link()?,
            stats: slot.port.stats()?,
            abandoned: slot.abandoned,
            bad_checksums: slot.bad_checksums,
            model: self.model(number).map(Model::profile).zip(counters),
            bond: self.bond_summary(number)?,
        };
        Ok(slot.cleared.iter().fold(summary, PortSummary::since))
    }

    pub fn summaries(&self) -> Result<Vec<PortSummary>> {
        let numbers = self.ports.keys();
        numbers.map(|&number| self.summary(number)).collect()
    }

    /// Has a port count from zero; if `extended`, in the card's counters and the account too.
    pub fn clear(&mut self, number: usize, extended: bool) -> Result<()> {
        let slot = self.slot(number);
        match extended {
            true => slot.port.reset_xstats()?,
            false => slot.port.reset_stats()?,
        }
        slot.cleared = None;
        let mut cleared = self.summary(number)?;
        cleared.stats = PortStats::default();
        self.slot(number).cleared = Some(cleared);
        Ok(())
    }

    /// Closes the cards, completes the captures and asks each model what it objects to.
    ///
    /// Unless the run has `forwarded`, no output is touched.
    pub fn close(self, forwarded: bool) -> Vec<Error> {
        let used: Vec<usize> = self
            .used_wires()
            .into_iter()
            .filter(|_| forwarded)
            .collect();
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
