//! A card from its open to its close.

use std::collections::VecDeque;
use std::ops::Deref;

use mlx_pmd::model::{Fault, Model};
use mlx_pmd::*;

use crate::audit::{Book, Loss};
use crate::frames::OWN;
use crate::steering::{Forecast, random_rss};
use crate::traffic::Lane;
use crate::{Setup, Soak};

pub enum AnyPort {
    Alone(Port),
    Bonded(Bond),
}

impl Deref for AnyPort {
    type Target = Port;

    fn deref(&self) -> &Port {
        match self {
            AnyPort::Alone(port) => port,
            AnyPort::Bonded(bond) => bond,
        }
    }
}

impl AnyPort {
    pub fn port_mut(&mut self) -> PortMut<'_> {
        match self {
            AnyPort::Alone(port) => port.port_mut(),
            AnyPort::Bonded(bond) => bond.port_mut(),
        }
    }
}

pub struct Session<'a> {
    pub soak: &'a mut Soak,
    pub setup: &'a Setup,
    pub rx: Vec<Lane<RxQueue>>,
    pub tx: Vec<Lane<TxQueue>>,
    pub regions: VecDeque<Region>,
    pub port: AnyPort,
    pub cards: Vec<Card>,
    pub rx_ring: usize,
    pub forecast: Forecast,
    pub book: Book,
    pub burst: Burst,
    pub unplugged: [bool; 2],
    /// How many pages firmware has asked for since the open, and not offered back.
    pub extra_pages: i32,
}

/// No start asks for more, with the queues that a bond opens later.
pub fn largest() -> PortConfig {
    let mut config = PortConfig::default();
    (config.rx_queues, config.tx_queues) = (4, 6);
    (config.rx_ring, config.tx_ring) = (512, 512);
    config
}

impl<'a> Session<'a> {
    pub fn open(soak: &'a mut Soak, setup: &'a Setup) -> Session<'a> {
        let mut options = CardOptions::default();
        options.steering = setup.steering;
        for key in ["rxq_cqe_comp_en", "txq_mpw_en", "rx_vec_en", "tx_vec_en"] {
            options.set(key, soak.dice.pick(&["0", "1", "1"])).unwrap();
        }
        let inline = soak.dice.pick(&["0", "0", "100"]);
        options.set("txq_inline_max", inline).unwrap();
        let open = |model| Card::open(soak.domain.attach_model(model)?, &options);
        let cards: Vec<_> = setup.models.iter().map(|it| open(it).unwrap()).collect();
        let mut port = match &cards[..] {
            [first, second] => AnyPort::Bonded(Bond::new(first, second).unwrap()),
            _ => AnyPort::Alone(cards[0].port(0).unwrap()),
        };
        port.port_mut().set_mac(OWN).unwrap();
        let mut session = Session {
            soak,
            setup,
            rx: Vec::new(),
            tx: Vec::new(),
            regions: VecDeque::new(),
            port,
            cards,
            rx_ring: 0,
            forecast: Forecast::default(),
            book: Book::new(&setup.models),
            burst: Burst::new(64).unwrap(),
            unplugged: [false; 2],
            extra_pages: 0,
        };
        session.start();
        session
    }

    /// The function that has the queues.
    pub fn model(&self) -> &'a Model {
        &self.setup.models[0]
    }

    pub fn start(&mut self) {
        let (dice, mut config) = (&mut self.soak.dice, PortConfig::default());
        const RINGS: [usize; 5] = [16, 64, 256, 512, 512];
        (config.rx_queues, config.tx_queues) = (dice.pick(&[1, 2, 4]), dice.within(1..=3));
        (config.rx_ring, config.tx_ring) = (dice.pick(&RINGS), dice.pick(&RINGS));
        (config.promiscuous, config.rx_checksum) = (dice.one_in(4), dice.one_in(4));
        let tables = self.cards[0].capabilities().rss_table_len > 0;
        config.rss = random_rss(dice, tables.then_some(config.rx_queues));
        let Queues { rx, tx } = self
            .port
            .port_mut()
            .start(&config, &self.soak.pool)
            .unwrap();
        self.rx = rx.into_iter().map(Lane::new).collect();
        self.tx = tx.into_iter().map(Lane::new).collect();
        self.rx_ring = config.rx_ring;
        self.forecast.start(config.promiscuous);
        self.predict();
        self.settle();
        self.serve_card();
    }

    /// Whatever they still hold is missing.
    pub fn drop_queues(&mut self) {
        self.rx.iter_mut().for_each(|lane| lane.queue = None);
        self.tx.iter_mut().for_each(|lane| lane.queue = None);
        self.settle();
        self.write_off();
    }

    /// Tells whether it took any episode to get to that many frames.
    pub fn run_until(&mut self, offered: u64) -> bool {
        let behind = self.soak.offered < offered;
        while self.soak.offered < offered {
            self.episode();
        }
        behind
    }

    /// Closes the cards, of which one may die first, in mid-traffic.
    pub fn end(mut self) {
        let dead = self.soak.dice.one_in(3).then(|| self.kill());
        self.drop_queues();
        self.audit_model(dead.map_or(&[], |_| &[Loss::NotReceived, Loss::NotSent]));
        self.book.add_to(&mut self.soak.fates);
        drop((self.regions, self.port));
        for (function, card) in self.cards.into_iter().enumerate() {
            let closed = card.close();
            assert_eq!(closed.is_err(), dead == Some(function), "{closed:?}");
        }
        for model in &self.setup.models {
            model.assert_clean();
            model.clear_faults();
        }
        self.soak.check_buffers();
    }

    /// Returns the function that died.
    fn kill(&mut self) -> usize {
        let function = self.soak.dice.below(self.cards.len());
        let (fault, event) = self.soak.dice.pick(&[
            (Fault::DeadFirmware, "dead firmware"),
            (Fault::AllOnes, "card reads all ones"),
        ]);
        self.soak.note(event);
        self.offer(self.rx_ring / 2);
        self.setup.models[function].fault(fault);
        for queue in 0..self.rx.len() {
            self.take(queue).unwrap();
            self.send_once(queue % self.tx.len()).unwrap();
            self.burst.clear();
        }
        // A command finds silent firmware at once on the model, where a poll would take seconds.
        assert_eq!(self.port.stats().is_err(), function == 0);
        let error = std::iter::repeat_with(|| self.cards[function].poll()).take(8);
        let error = error.filter_map(Result::err).next();
        assert!(matches!(error, Some(Error::Dead { .. })), "{error:?}");
        function
    }
}
