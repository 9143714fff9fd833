//! A card's whole life, by an application that shrugs off every error.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;

use mlx_pmd::model::{Fault, Model, Profile, Statement};
use mlx_pmd::*;

use super::lie::{self, Lie};

const RING: usize = 32;
const LONGEST_FRAME: usize = 1518;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// Only what has completions.
    Traffic,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub profile: Profile,
    software: bool,
    details: bool,
    timestamps: bool,
    portable: bool,
    inline: bool,
    /// A virtual function, or a Tavor that hides its memory.
    limited: bool,
    bonded: bool,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// How many statements were lied about.
    pub lies: usize,
    pub errors: Vec<String>,
    pub received: usize,
}

impl Outcome {
    fn ok<T>(&mut self, result: Result<T, impl Display>) -> Option<T> {
        let note = |error| self.errors.push(format!("{error}"));
        result.map_err(note).ok()
    }
}

/// A UDP frame of one of several flows.
fn frame(number: usize) -> Vec<u8> {
    let mut frame = Vec::new();
    etherparse::PacketBuilder::ethernet2([2; 6], [4; 6])
        .ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64)
        .udp(number as u16 / 24, 80)
        .write(&mut frame, &vec![0; 20 + number % 90])
        .unwrap();
    frame
}

fn rule(flow: u16, actions: &[Action]) -> Rule {
    let ends = |header, source: u128, destination: u128| {
        let item = Item::new(header).is(Field::Source, source);
        item.is(Field::Destination, destination)
    };
    let pattern = [
        ends(Header::Ipv4, 0x0a00_0001, 0x0a00_0002),
        ends(Header::Udp, flow.into(), 80),
    ];
    Rule::new(pattern, actions.to_vec())
}

/// The buffers of `held` and the pool's free ones, of which none may come twice.
fn census(pool: &Pool, held: &[Packet]) -> BTreeSet<usize> {
    let free = std::iter::from_fn(|| pool.alloc(1)).take(pool.capacity() + 1);
    let free: Vec<_> = free.collect();
    let addresses = free.iter().chain(held).map(|it| it.as_ptr().addr());
    let addresses: BTreeSet<_> = addresses.collect();
    let owners = free.len() + held.len();
    assert_eq!(addresses.len(), owners, "a buffer has two owners");
    addresses
}

impl Setup {
    pub const SOFTWARE: u8 = 1;

    /// Each bit of `settings` switches something on, where the card has it.
    pub fn new(profile: Profile, settings: u8) -> Setup {
        let (on, mlx5) = (
            |bit: u8| settings >> bit & 1 != 0,
            Profile::MLX5.contains(&profile),
        );
        let limited = on(5) && on(6) && (mlx5 || profile == Profile::Tavor);
        let software = settings & Setup::SOFTWARE != 0 && !limited;
        let software = software && [Profile::Cx6dx, Profile::Cx7].contains(&profile);
        Setup {
            profile,
            software,
            details: on(1),
            timestamps: on(2) && on(7) && mlx5,
            portable: on(3),
            inline: on(4),
            limited,
            bonded: on(5) && !on(6) && mlx5 && profile != Profile::Cx4 && !software,
        }
    }

    fn model(&self) -> Model {
        let builder = Model::builder(self.profile);
        match self.profile {
            Profile::Tavor => builder.hidden_ddr(self.limited).build(),
            _ => builder.vf(self.limited).build(),
        }
    }

    fn options(&self) -> CardOptions {
        let mut options = CardOptions::default();
        (options.vector_receive, options.vector_send) = (!self.portable, !self.portable);
        options.inline_max = if self.inline { 96 } else { 0 };
        if self.software {
            options.steering = Steering::Software;
        }
        options
    }

    fn config(&self) -> PortConfig {
        let mut config = PortConfig::default();
        (config.rx_ring, config.tx_ring, config.promiscuous) = (RING, RING, true);
        (config.rx_checksum, config.rx_packet_type) = (self.details, self.details);
        let more = self.details && self.profile != Profile::Cx3;
        (config.rx_hash, config.rx_mark, config.vlan_strip) = (more, more, more);
        config.timestamps = self.timestamps.then_some(ClockFormat::FreeRunning);
        config.rx_queues = 2;
        config
    }

    /// Panics if the driver does, or loses track of a buffer.
    pub fn tour(&self, extent: Extent, lies: &[Lie]) -> Outcome {
        let (model, domain) = (self.model(), Domain::new(Hugepages::Never));
        #[allow(unsafe_code)]
        // SAFETY: the tour alone steps the model, and borrows a packet's bytes only between calls.
        let told = unsafe { lie::tell(&model, lies) };
        let device = domain.attach_model(&model).unwrap();
        let mut size = PoolConfig::default();
        size.buffers = 8 * RING;
        let pool = Pool::new(&domain, &size).unwrap();
        let mut tour = Tour {
            setup: *self,
            buffers: census(&pool, &[]),
            out: Outcome::default(),
            held: Vec::new(),
            extent,
            model,
            domain,
            pool,
        };
        if let Some(card) = tour.out.ok(Card::open(device, &self.options())) {
            tour.visit(&card);
            tour.out.ok(card.close());
        }
        // The driver leaks, rightly, what a card might reach that denies having stopped its DMA.
        let denies = |it: &Lie| matches!(it.place.statement, Statement::Configuration { .. });
        let found = census(&tour.pool, &tour.held);
        assert!(found.is_subset(&tour.buffers), "a buffer is not the pool's");
        let whole = found == tour.buffers || lies.iter().any(denies);
        assert!(whole, "a buffer is lost");
        if lies.is_empty() {
            tour.model.assert_clean();
        }
        tour.out.lies = told.load(Relaxed);
        tour.out
    }
}

struct Tour {
    setup: Setup,
    extent: Extent,
    out: Outcome,
    /// Packets that the application keeps until the card has closed.
    held: Vec<Packet>,
    buffers: BTreeSet<usize>,
    pool: Pool,
    domain: Domain,
    model: Model,
}

impl Tour {
    fn visit(&mut self, card: &Card) {
        if self.extent == Extent::Whole {
            self.data_direct(card);
        }
        let region = self.register(card);
        if self.setup.bonded {
            let second = Model::builder(self.setup.profile).second_function_of(&self.model);
            let device = self.domain.attach_model(&second.build()).unwrap();
            if let Some(second) = self.out.ok(Card::open(device, &self.setup.options()))
                && let Some(mut bond) = self.out.ok(Bond::new(card, &second))
            {
                self.use_port(card, &mut bond.port_mut(), region.as_ref());
                self.out.ok(bond.links());
            }
        } else if card.info().ports > 0
            && let Some(mut port) = self.out.ok(card.port(0))
        {
            self.use_port(card, &mut port.port_mut(), region.as_ref());
        }
        self.out.ok(card.poll());
        region.map(|region| self.out.ok(region.deregister()));
    }

    fn data_direct(&mut self, card: &Card) {
        if let Some(second) = self.model.direct_function() {
            let second = DirectFunction::open(self.domain.attach_model(&second).unwrap());
            self.out.ok(card.pair(&[second.unwrap()]));
            let mut config = RegionConfig::default();
            config.data_direct = true;
            self.out.ok(card.register(self.memory(2), config));
        }
    }

    fn memory(&self, pages: usize) -> Memory {
        Memory::new(&self.domain, pages << 12).unwrap()
    }

    fn register(&mut self, card: &Card) -> Option<Region> {
        let mut config = RegionConfig::from(Access::RELAXED_ORDERING);
        config.page_size = Some(4096);
        let mut last = None;
        for &method in card.registration_methods().iter().rev() {
            config.method = Some(method);
            last = self.out.ok(card.register(self.memory(600), config.clone()));
        }
        let mut region = last?;
        self.out.ok(region.set_access(Access::LOCAL_WRITE));
        self.out.ok(region.set_memory(self.memory(1), config));
        Some(region)
    }

    fn use_port(&mut self, card: &Card, port: &mut PortMut, region: Option<&Region>) {
        if let Some(mut queues) = self.out.ok(port.start(&self.setup.config(), &self.pool)) {
            if card.capabilities().flow_rules {
                self.steer(card, port);
            }
            self.traffic(card, &mut queues, region);
            if self.extent == Extent::Whole {
                self.count(port);
                self.filter(card, port);
                self.events(card);
            }
        }
        if self.extent == Extent::Whole {
            self.ask(card, port);
            self.out.ok(port.stop());
            self.count(port);
        }
    }

    fn steer(&mut self, card: &Card, port: &mut PortMut) {
        let mut plans = vec![
            vec![Action::Mark(7), Action::Queue(1)],
            vec![Action::Drop],
            vec![Action::Rss(Rss::default())],
            vec![Action::Queue(0)],
        ];
        let counted = card.capabilities().rule_counters && !self.setup.software;
        plans[3].extend(counted.then_some(Action::Count));
        let mut last = None;
        for (flow, actions) in (2..).zip(plans) {
            last = self.out.ok(port.create_rule(&rule(flow, &actions)));
        }
        self.out.ok(port.sync_rules());
        if let Some(id) = last {
            counted.then(|| self.out.ok(port.query_rule(id)));
            self.out.ok(port.destroy_rule(id));
        }
    }

    /// Lone packets and sessions of several arrays, for some laps of the rings.
    fn traffic(&mut self, card: &Card, queues: &mut Queues, region: Option<&Region>) {
        let clock = (self.setup.timestamps).then(|| card.clock(ClockFormat::FreeRunning));
        let clock = clock.and_then(|clock| self.out.ok(clock));
        let (tx, mut number) = (&mut queues.tx[0], 0);
        for (round, count) in [1, 1, 20, 3, 9, 1, 30, 17, 2, 26].into_iter().enumerate() {
            (number..number + count).for_each(|number| self.model.inject(&frame(number)));
            number += count;
            let mut burst = Burst::new([32, 5, 8][round % 3]).unwrap();
            for rx in &mut queues.rx {
                for _ in 0..1 + count / burst.capacity() {
                    self.model.step();
                    if self.out.ok(rx.receive(&mut burst)).is_none() {
                        self.out.ok(rx.recover());
                    }
                    burst.iter().for_each(|packet| self.examine(packet));
                    self.held.extend(burst.pop());
                    if self.out.ok(tx.send(&mut burst)).is_none() {
                        self.out.ok(tx.recover());
                    }
                    burst.clear();
                }
            }
            region.map(|region| self.out.ok(tx.send_from(region, &[0..60, 64..200])));
            self.model.step();
            self.out.ok(tx.flush());
            while let Some((clock, departure)) = clock.as_ref().zip(tx.departure()) {
                clock.between(departure.time, clock.now());
                clock.nanoseconds(departure.time);
            }
            if round % 4 == 2 {
                census(&self.pool, &self.held);
            }
        }
    }

    fn examine(&mut self, packet: &Packet) {
        assert!((14..=LONGEST_FRAME).contains(&packet.len()));
        assert!(self.buffers.contains(&packet.as_ptr().addr()));
        std::hint::black_box((packet.packet_type(), packet.mark(), packet.last()));
        self.out.received += 1;
    }

    fn count(&mut self, port: &mut PortMut) {
        self.out.ok(port.xstats());
        if let Some(account) = self.out.ok(port.account()) {
            let dropped = [account.receive.dropped(), account.send.dropped()];
            std::hint::black_box((dropped, account.to_string()));
        }
        self.out.ok(port.reset_xstats());
    }

    fn filter(&mut self, card: &Card, port: &mut PortMut) {
        self.out.ok(port.add_mac(MacAddress([2; 6])));
        self.out.ok(port.add_multicast(MacAddress([3; 6])));
        self.out.ok(port.set_promiscuous(false));
        if card.capabilities().rss_update {
            self.out.ok(port.add_vlan(5));
            self.out.ok(port.set_vlan_filter(true));
            self.out.ok(port.set_rss(&Rss::default()));
        }
    }

    fn events(&mut self, card: &Card) {
        let faults = [
            Fault::Link(false),
            Fault::RequestPages(9),
            Fault::Link(true),
            Fault::RequestPages(-4),
        ];
        for fault in faults {
            self.model.fault(fault);
            self.model.step();
            self.out.ok(card.poll());
        }
    }

    fn ask(&mut self, card: &Card, port: &mut PortMut) {
        let (has, out) = (card.capabilities(), &mut self.out);
        out.ok(port.limits());
        out.ok(port.link());
        has.speeds.then(|| out.ok(port.speeds()));
        (has.set_speed).then(|| out.ok(port.set_speed(Speed::Negotiated(10_000))));
        has.fec
            .then(|| (out.ok(port.fec()), out.ok(port.set_fec(Fec::Off))));
        has.pause.then(|| out.ok(port.pause()));
        let clock = has
            .real_time_clock
            .then(|| card.clock(ClockFormat::RealTime));
        if let Some(clock) = clock.and_then(|clock| out.ok(clock)) {
            clock.between(clock.now(), clock.now());
        }
        has.module.then(|| out.ok(port.module()));
    }
}
