//! A started port on a model, and frames to put through it.

use etherparse::PacketBuilder;
use mlx_pmd::model::{Model, Profile};
use mlx_pmd::*;

pub const ETHERNET: [Profile; 6] = [
    Profile::Cx3,
    Profile::Cx4,
    Profile::Cx5,
    Profile::Cx6dx,
    Profile::Cx7,
    Profile::Cx8,
];

pub fn model(profile: Profile) -> Model {
    Model::builder(profile).build()
}

/// A promiscuous port with rings of `ring` entries.
pub fn config(ring: usize) -> PortConfig {
    let mut config = PortConfig::default();
    (config.rx_ring, config.tx_ring, config.promiscuous) = (ring, ring, true);
    config
}

pub fn options(settings: &[(&str, &str)]) -> CardOptions {
    let mut options = CardOptions::default();
    for (key, value) in settings {
        options.set(key, value).unwrap();
    }
    options
}

/// A frame for nobody in particular, whose every byte depends on `number`.
pub fn frame(number: usize, len: usize) -> Vec<u8> {
    let header = [2, 0, 0, 0, 0, 0xaa, 2, 0, 0, 0, 0, 0xbb, 0x88, 0xb5];
    let counter = (number as u32).to_be_bytes();
    let filler = (0..).map(|offset: usize| (number + offset * 7) as u8);
    let bytes = header.into_iter().chain(counter).chain(filler);
    bytes.take(len).collect()
}

pub fn udp_frame(source: [u8; 4], target: [u8; 4], ports: (u16, u16)) -> Vec<u8> {
    let mut frame = Vec::new();
    PacketBuilder::ethernet2([2; 6], [4; 6])
        .ipv4(source, target, 64)
        .udp(ports.0, ports.1)
        .write(&mut frame, &[0; 32])
        .unwrap();
    frame
}

pub struct Rig {
    pub rx: Vec<RxQueue>,
    pub tx: Vec<TxQueue>,
    pub port: Port,
    pub card: Card,
    pub pool: Pool,
    pub domain: Domain,
    pub model: Model,
}

impl Rig {
    pub fn new(profile: Profile, config: &PortConfig) -> Rig {
        Rig::open(model(profile), config, &CardOptions::default()).unwrap()
    }

    pub fn open(model: Model, config: &PortConfig, options: &CardOptions) -> Result<Rig> {
        let domain = Domain::default();
        let device = domain.attach_model(&model)?;
        let pool = Pool::new(&domain, &PoolConfig::for_ports(config, 1))?;
        Rig::start(model, domain, device, pool, config, options)
    }

    pub fn start(
        model: Model,
        domain: Domain,
        device: Device,
        pool: Pool,
        config: &PortConfig,
        options: &CardOptions,
    ) -> Result<Rig> {
        let card = Card::open(device, options)?;
        let mut port = card.port(0)?;
        let Queues { rx, tx } = port.start(config, &pool)?;
        Ok(Rig {
            rx,
            tx,
            port,
            card,
            pool,
            domain,
            model,
        })
    }

    pub fn inject(&self, frames: &[Vec<u8>]) {
        frames.iter().for_each(|frame| self.model.inject(frame));
        self.model.settle();
    }

    /// Everything that reaches a queue until the card falls idle.
    pub fn receive_all(&mut self, queue: usize) -> Vec<Vec<u8>> {
        let (mut burst, mut frames) = (Burst::new(32).unwrap(), Vec::new());
        loop {
            self.model.settle();
            if self.rx[queue].receive(&mut burst).unwrap() == 0 && !self.model.step() {
                return frames;
            }
            frames.extend(burst.drain().map(|packet| packet.to_vec()));
        }
    }

    pub fn burst_of(&self, frames: &[Vec<u8>]) -> Burst {
        let mut burst = Burst::new(frames.len()).unwrap();
        for frame in frames {
            let mut packet = self.pool.alloc(frame.len()).unwrap();
            packet.copy_from_slice(frame);
            burst.push(packet).unwrap();
        }
        burst
    }

    /// Waits for the first queue's last packet, and returns what reached the wire.
    pub fn sent(&mut self) -> Vec<Vec<u8>> {
        self.tx[0].flush().unwrap();
        self.model.settle();
        assert_eq!(self.tx[0].flush(), Ok(0));
        self.model.take_sent()
    }

    /// Forwards from the first receive queue to the first send queue until nothing moves.
    pub fn forward(&mut self, burst: &mut Burst) -> Vec<Vec<u8>> {
        loop {
            let busy = self.model.step();
            let received = self.rx[0].receive(burst).unwrap();
            if self.tx[0].send(burst).unwrap() + received == 0 && !busy && !self.model.step() {
                return self.sent();
            }
        }
    }

    /// Checks that traffic still passes in both directions.
    pub fn assert_forwards(&mut self) {
        let frames: Vec<_> = (0..200).map(|number| frame(number, 64 + number)).collect();
        self.inject(&frames);
        assert_eq!(self.forward(&mut Burst::new(32).unwrap()), frames);
    }

    /// Closes everything, and checks that the card saw no breach and that nothing is left.
    pub fn finish(self) {
        drop((self.rx, self.tx, self.port));
        self.card.close().unwrap();
        assert_eq!(self.pool.available(), self.pool.capacity());
        self.model.assert_clean();
    }
}
