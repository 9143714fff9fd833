//! One of each of the library's values on a card with DMA in flight, and a check that the card
//! touches only its own memory.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use mlx_pmd::model::wire::Wire;
use mlx_pmd::model::{Model, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::{config, frame, model, udp_pattern, unpacked_domain};

const LEN: usize = 100;
/// Written into free buffers, so that a card's access to one shows.
const POISON: u8 = 0x5a;

/// A card, and the feature that is used on it.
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

/// The state of a wire that blocks sending until it is opened, so that frames stay in flight.
#[derive(Default)]
pub struct WireState {
    pub open: AtomicBool,
    /// Each step of the model decrements this. The wire panics when it reaches zero.
    pub panic_countdown: AtomicUsize,
    pub frames_sent: AtomicUsize,
    /// Whether any frame that was sent had the wrong bytes.
    damaged: AtomicBool,
}

struct BlockingWire(Arc<WireState>);

impl Wire for BlockingWire {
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
        if (self.0.panic_countdown).fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
            == Ok(1)
        {
            quiet_panic();
        }
    }

    fn has_room(&self) -> bool {
        self.0.open.load(Relaxed)
    }

    fn send(&mut self, sent: &[u8]) -> io::Result<()> {
        self.0.frames_sent.fetch_add(1, Relaxed);
        self.0.damaged.fetch_or(sent != frame(0, LEN), Relaxed);
        Ok(())
    }
}

/// Unwinds without a message.
pub fn quiet_panic() -> ! {
    std::panic::resume_unwind(Box::new(()))
}

pub type Value = Box<dyn Any + Send>;

/// An open card, with all its values in a list so that they can be dropped in any order.
pub struct BusyCard {
    /// The card, port, queues, pool, regions and so on. A dropped one is `None`.
    pub values: Vec<Option<Value>>,
    /// Packets that were received, and have to stay as they are.
    pub packets: Option<Burst>,
    pub wire_state: Arc<WireState>,
    pub models: Vec<Model>,
    /// The key and address of a region that a peer may write.
    pub peer_target: (u32, u64),
    /// Whether a value was taken out, which may keep memory mapped.
    value_taken: bool,
    kind: Kind,
}

impl BusyCard {
    /// Creates only the models. [`BusyCard::fill`] does the rest.
    pub fn empty(kind: Kind) -> BusyCard {
        let wire_state = Arc::<WireState>::default();
        let wired =
            |profile| Model::builder(profile).wire(Box::new(BlockingWire(wire_state.clone())));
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
        BusyCard {
            values: Vec::new(),
            packets: None,
            wire_state,
            models,
            peer_target: (0, 0),
            value_taken: false,
            kind,
        }
    }

    pub fn new(kind: Kind) -> BusyCard {
        let mut busy = BusyCard::empty(kind);
        busy.fill().unwrap();
        busy
    }

    /// Opens the card, posts buffers, and puts packets and a region in flight.
    pub fn fill(&mut self) -> Result<()> {
        let (domain, mut options) = (unpacked_domain(), CardOptions::default());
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
        self.peer_target = (region.rkey(), region.address() + 2048);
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

    /// Starts the port, leaves six frames in flight, and keeps four received packets.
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

    /// Borrows the first value of this type.
    pub fn get<T: Any>(&mut self) -> Option<&mut T> {
        (self.values.iter_mut().flatten()).find_map(|value| value.downcast_mut())
    }

    /// Removes the first value of this type.
    pub fn take<T: Any>(&mut self) -> Option<T> {
        self.value_taken = true;
        let mut values = self.values.iter_mut();
        let value = values.find_map(|value| value.take_if(|value| value.is::<T>()))?;
        value.downcast().ok().map(|value| *value)
    }

    /// Poisons every free buffer, and lets the card receive, send and serve a peer. Checks that no
    /// free buffer or held packet has changed, and that no poison was sent.
    pub fn assert_dma_is_safe(&mut self, case: &str) {
        let mut free = Burst::new(256).unwrap();
        self.get::<Pool>().map(|pool| pool.fill(&mut free, LEN));
        free.iter_mut().for_each(|packet| packet.fill(POISON));
        let (model, (key, address)) = (&self.models[0], self.peer_target);
        model.offer(&frame(1, LEN));
        model.settle();
        let written = model.peer_write(key, address, &[1; 8]);
        let has_key = model.keys().iter().any(|it| it.key == key && !it.free);
        assert!(written.is_ok() || !has_key, "{case}: {written:?}");

        assert!(free.iter().all(|it| it[..] == [POISON; LEN]), "{case}");
        let (mut held, expected) = (self.packets.iter().flatten(), frame(0, LEN));
        assert!(held.all(|packet| packet[..] == expected), "{case}");
        assert!(!self.wire_state.damaged.load(Relaxed), "{case}");
    }

    pub fn assert_no_violation(&self, case: &str) {
        for model in &self.models {
            let violations = model.violations();
            assert!(violations.is_empty(), "{case}: {violations:?}");
        }
    }

    /// Drops what is left, and checks that the models are clean and no memory stays mapped.
    pub fn finish(mut self) {
        self.values.clear();
        self.models.iter().for_each(Model::assert_clean);
        self.packets = None;
        let mapped = self.models[0].iommu().unwrap().mapped_bytes();
        assert!(
            mapped == 0 || self.value_taken,
            "{mapped} bytes are still mapped"
        );
    }
}
