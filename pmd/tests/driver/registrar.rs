//! An open card with one way of registering on it, and a peer's view of its keys.

use mlx_pmd::model::{Model, Profile};
use mlx_pmd::*;

pub const PAGE: usize = 4096;

pub fn remote() -> Access {
    Access::REMOTE_READ | Access::REMOTE_WRITE
}

/// An open card, and one way of registering on it.
pub struct Bench {
    pub card: Card,
    pub model: Model,
    pub method: Method,
}

impl Bench {
    pub fn open(model: Model, options: &CardOptions) -> Bench {
        let device = Domain::new(Hugepages::Never).attach_model(&model).unwrap();
        let card = Card::open(device, options).unwrap();
        let method = card.registration_methods()[0];
        Bench {
            card,
            model,
            method,
        }
    }

    pub fn new(profile: Profile) -> Bench {
        Bench::open(Model::builder(profile).build(), &CardOptions::default())
    }

    /// Every card with each of its methods.
    pub fn all() -> impl Iterator<Item = Bench> {
        let cards = Profile::ALL.map(|profile| (profile, false)).into_iter();
        cards
            .chain([(Profile::Tavor, true)])
            .flat_map(|(profile, hidden)| {
                let open = move || {
                    Bench::open(
                        Model::builder(profile).hidden_ddr(hidden).build(),
                        &CardOptions::default(),
                    )
                };
                let methods = open().card.registration_methods().to_vec();
                methods
                    .into_iter()
                    .map(move |method| Bench { method, ..open() })
            })
    }

    /// Those of the two older families.
    pub fn older() -> impl Iterator<Item = Bench> {
        Bench::all().filter(|bench| {
            [Profile::Cx3, Profile::Tavor, Profile::Arbel].contains(&bench.model.profile())
        })
    }

    pub fn memory(&self, offset: usize, len: usize, pieces: &[usize]) -> Memory {
        let mut config = MemoryConfig::default();
        (config.offset, config.len, config.pieces) = (offset, len, pieces.to_vec());
        Memory::with_config(self.card.domain(), &config).unwrap()
    }

    pub fn register(
        &self,
        memory: Memory,
        access: Access,
        page_size: Option<usize>,
    ) -> Result<Region, Refused<Memory>> {
        let mut config = RegionConfig::from(access);
        (config.page_size, config.method) = (page_size, Some(self.method));
        self.card.register(memory, config)
    }

    pub fn pages(&self, count: usize) -> Region {
        let memory = self.memory(0, count * PAGE, &[]);
        self.register(memory, remote(), Some(PAGE)).unwrap()
    }

    pub fn commands<T>(&self, work: impl FnOnce() -> T) -> (u64, T) {
        let before = self.model.counters().commands;
        let result = work();
        (self.model.counters().commands - before, result)
    }

    /// Moves every byte in and out through the card.
    #[track_caller]
    pub fn assert_translates(&self, region: &mut Region) {
        let (key, address, len) = (region.rkey(), region.address(), region.len());
        let pattern = |salt: u32| -> Vec<u8> {
            let words =
                (0u32..).flat_map(|word| (word ^ salt).wrapping_mul(0x9e37_79b1).to_le_bytes());
            words.take(len).collect()
        };
        let (inward, outward, mut seen) = (pattern(key), pattern(!key), vec![0; len]);
        self.model.peer_write(key, address, &inward).unwrap();
        region.read(0, &mut seen).unwrap();
        assert!(seen == inward, "{self}: a write went astray");
        region.write(0, &outward).unwrap();
        self.model.peer_read(key, address, &mut seen).unwrap();
        assert!(seen == outward, "{self}: a read went astray");
    }

    pub fn finish(self) {
        self.card.close().unwrap();
        self.model.assert_clean();
    }
}

impl std::fmt::Display for Bench {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} by {}", self.model.profile(), self.method)
    }
}
