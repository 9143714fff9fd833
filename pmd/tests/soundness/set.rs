//! A full set of values on a busy card, and a check that the card keeps to its own memory.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use mlx_pmd::model::wire::Wire;
use mlx_pmd::model::{Model, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::{config, frame, model, udp_pattern};

const LEN: usize = 100;
const PAINT: u8 = 0x5a;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Plain(Profile),
    SoftwareSteering,
    DataDirect,
    Bond,
}

/// Each family, and each feature that has objects or memory of its own.
pub const KINDS: [Kind; 7] = [
    Kind::Plain(Profile::Cx6dx),
    Kind::Plain(Profile::Cx3),
    Kind::Plain(Profile::Tavor),
    Kind::Plain(Profile::Arbel),
    Kind::SoftwareSteering,
    Kind::DataDirect,
    Kind::Bond,
];

/// A wire that holds frames back in their queues until it is opened.
#[derive(Default)]
pub struct Gate {
    pub open: AtomicBool,
    /// The wire panics in the step that brings this to zero.
    pub fuse: AtomicUsize,
    pub passed: AtomicUsize,
    damaged: AtomicBool,
}

struct GateWire(Arc<Gate>);

impl Wire for GateWire {
    fn peek(&mut self) -> io::Result<Option<&[u8]>> {
        Ok(None)
    }

    fn consume(&mut self) {}

    fn waits(&self) -> bool {
        false
    }

    fn is_timed(&self) -> bool {
        true
    }

    fn set_time(&mut self, _: Instant) {
        if (self.0.fuse).fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) == Ok(1) {
            quiet_panic();
        }
    }

    fn has_room(&self) -> bool {
        self.0.open.load(Relaxed)
    }

    fn send(&mut self, sent: &[u8]) -> io::Result<()> {
        self.0.passed.fetch_add(1, Relaxed);
        self.0.damaged.fetch_or(sent != frame(0, LEN), Relaxed);
        Ok(())
    }
}

/// Unwinds without a message.
pub fn quiet_panic() -> ! {
    std::panic::resume_unwind(Box::new(()))
}

pub type Value = Box<dyn Any + Send>;

pub struct Set {
    pub values: Vec<Option<Value>>,
    /// Packets that were received, and have to stay as they are.
    pub packets: Option<Burst>,
    pub gate: Arc<Gate>,
    pub models: Vec<Model>,
    /// The key and address of a region that a peer may write.
    pub target: (u32, u64),
    /// Whether a value was taken out, which may keep memory mapped.
    lent: bool,
    kind: Kind,
}

impl Set {
    /// Only the models.
    pub fn empty(kind: Kind) -> Set {
        let gate = Arc::<Gate>::default();
        let wired = |profile| Model::builder(profile).wire(Box::new(GateWire(gate.clone())));
        let mut models = vec![match kind {
            Kind::Plain(profile @ (Profile::Tavor | Profile::Arbel)) => model(profile),
            Kind::Plain(profile) => wired(profile).build(),
            Kind::DataDirect => wired(Profile::Cx8).build(),
            Kind::SoftwareSteering | Kind::Bond => wired(Profile::Cx6dx).build(),
        }];
        models.extend(match kind {
            Kind::Bond => Some(wired(Profile::Cx6dx).second_function_of(&models[0]).build()),
            _ => models[0].direct_function(),
        });
        Set {
            values: Vec::new(),
            packets: None,
            gate,
            models,
            target: (0, 0),
            lent: false,
            kind,
        }
    }

    pub fn new(kind: Kind) -> Set {
        let mut set = Set::empty(kind);
        set.fill().unwrap();
        set
    }

    /// Opens the card, posts buffers, and puts packets and a region in flight.
    pub fn fill(&mut self) -> Result<()> {
        let (domain, mut options) = (Domain::default(), CardOptions::default());
        if let Kind::SoftwareSteering = self.kind {
            options.set("steering", "software")?;
        }
        let card = Card::open(domain.attach_model(&self.models[0])?, &options)?;
        let models = self.models.clone();
        let second = || domain.attach_model(&models[1]);
        let mut access = RegionConfig::from(Access::REMOTE_WRITE);
        if let Kind::DataDirect = self.kind {
            let function = [DirectFunction::open(second()?)?];
            card.pair(&function)?;
            access.data_direct = true;
            self.add(function);
        }
        let mut memory = Memory::new(&domain, 4096)?;
        memory[..LEN].copy_from_slice(&frame(0, LEN));
        let region = card.register(memory, access)?;
        self.target = (region.rkey(), region.address() + 2048);
        if card.info().ports == 0 {
            let adopted = Memory::adopt(&domain, vec![0; 5000].into())?;
            self.add(card.register(adopted, Access::REMOTE_WRITE)?);
            self.add(Memory::new(&domain, 4096)?);
            self.add(domain.clone());
        } else {
            let mut sizes = PoolConfig::for_ports(&config(64), 1);
            sizes.buffers = 256;
            let pool = Pool::new(&domain, &sizes)?;
            if let Kind::Bond = self.kind {
                let second = Card::open(second()?, &options)?;
                let mut bond = Bond::new(&card, &second)?;
                self.start(bond.port_mut(), &pool, &region)?;
                self.add(bond);
                self.add(second);
            } else {
                let mut port = card.port(0)?;
                self.start(port.port_mut(), &pool, &region)?;
                self.add(port);
            }
            self.add(pool);
        }
        self.add(region);
        self.add(card);
        Ok(())
    }

    fn start(&mut self, mut port: PortMut, pool: &Pool, region: &Region) -> Result<()> {
        let Queues { mut rx, mut tx, .. } = port.start(&config(64), pool)?;
        let (mut rx, mut tx, mut burst) = (rx.remove(0), tx.remove(0), Burst::new(4).unwrap());
        if let Kind::SoftwareSteering = self.kind {
            let tuple = udp_pattern([10, 0, 0, 1], [10, 0, 0, 1], (7, 7));
            port.create_rule(&Rule::new(tuple, [Action::Drop]))?;
        }
        (0..8).for_each(|_| self.models[0].inject(&frame(0, LEN)));
        self.models[0].settle();
        assert_eq!(rx.receive(&mut burst), Ok(4));
        assert_eq!(tx.send(&mut burst), Ok(4));
        assert_eq!(tx.send_from(region, &[0..LEN, 0..LEN]), Ok(2));
        assert_eq!(rx.receive(&mut burst), Ok(4));
        self.packets = Some(burst);
        self.add(rx);
        self.add(tx);
        Ok(())
    }

    fn add(&mut self, value: impl Any + Send) {
        self.values.push(Some(Box::new(value)));
    }

    pub fn get<T: Any>(&mut self) -> Option<&mut T> {
        (self.values.iter_mut().flatten()).find_map(|value| value.downcast_mut())
    }

    pub fn take<T: Any>(&mut self) -> Option<T> {
        self.lent = true;
        let mut values = self.values.iter_mut();
        let value = values.find_map(|value| value.take_if(|value| value.is::<T>()))?;
        value.downcast().ok().map(|value| *value)
    }

    /// Paints every free buffer, lets the card receive, send and serve a peer, and checks that
    /// neither the paint nor a packet has changed, and that no paint was sent.
    pub fn provoke(&mut self, case: &str) {
        let mut free = Burst::new(256).unwrap();
        self.get::<Pool>().map(|pool| pool.fill(&mut free, LEN));
        free.iter_mut().for_each(|packet| packet.fill(PAINT));
        let (model, (key, address)) = (&self.models[0], self.target);
        model.offer(&frame(1, LEN));
        model.settle();
        let written = model.peer_write(key, address, &[1; 8]);
        let has_key = model.keys().iter().any(|it| it.key == key && !it.free);
        assert!(written.is_ok() || !has_key, "{case}: {written:?}");

        assert!(free.iter().all(|it| it[..] == [PAINT; LEN]), "{case}");
        let (mut held, expected) = (self.packets.iter().flatten(), frame(0, LEN));
        assert!(held.all(|packet| packet[..] == expected), "{case}");
        assert!(!self.gate.damaged.load(Relaxed), "{case}");
    }

    pub fn assert_no_violation(&self, case: &str) {
        for model in &self.models {
            let violations = model.violations();
            assert!(violations.is_empty(), "{case}: {violations:?}");
        }
    }

    pub fn finish(mut self) {
        self.values.clear();
        self.models.iter().for_each(Model::assert_clean);
        self.packets = None;
        let mapped = self.models[0].iommu().unwrap().mapped_bytes();
        assert!(mapped == 0 || self.lent, "{mapped} bytes are still mapped");
    }
}
