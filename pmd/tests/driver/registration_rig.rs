//! An open card for tests of memory registration, which reach its keys as a remote peer would.

use mlx_pmd::model::{KeyInfo, Model, Profile};
use mlx_pmd::*;

pub const PAGE: usize = 4096;

/// The rights that let a peer read and write.
pub fn remote_access() -> Access {
    Access::REMOTE_READ | Access::REMOTE_WRITE
}

/// An open card, and the registration method to use on it.
pub struct RegistrationRig {
    pub card: Card,
    pub model: Model,
    pub method: Method,
}

impl RegistrationRig {
    /// Opens `model`, and picks the card's preferred method.
    pub fn open(model: Model, options: &CardOptions) -> RegistrationRig {
        let device = Domain::new(Hugepages::Never).attach_model(&model).unwrap();
        let card = Card::open(device, options).unwrap();
        let method = card.registration_methods()[0];
        RegistrationRig {
            card,
            model,
            method,
        }
    }

    pub fn new(profile: Profile) -> RegistrationRig {
        RegistrationRig::open(Model::builder(profile).build(), &CardOptions::default())
    }

    /// Every card with each of its methods.
    pub fn all() -> impl Iterator<Item = RegistrationRig> {
        let cards = Profile::ALL.map(|profile| (profile, false)).into_iter();
        cards
            .chain([(Profile::Tavor, true)])
            .flat_map(|(profile, hidden)| {
                let open = move || {
                    RegistrationRig::open(
                        Model::builder(profile).hidden_ddr(hidden).build(),
                        &CardOptions::default(),
                    )
                };
                let methods = open().card.registration_methods().to_vec();
                methods
                    .into_iter()
                    .map(move |method| RegistrationRig { method, ..open() })
            })
    }

    /// Those of [`RegistrationRig::all`] that are a ConnectX-3 or an InfiniHost.
    pub fn older() -> impl Iterator<Item = RegistrationRig> {
        RegistrationRig::all().filter(|rig| {
            [Profile::Cx3, Profile::Tavor, Profile::Arbel].contains(&rig.model.profile())
        })
    }

    /// Allocates `len` bytes that start at `offset`. For the card they are scattered in pieces of
    /// the given sizes, if any.
    pub fn memory(&self, offset: usize, len: usize, pieces: &[usize]) -> Memory {
        let mut config = MemoryConfig::default();
        (config.offset, config.len, config.pieces) = (offset, len, pieces.to_vec());
        Memory::with_config(self.card.domain(), &config).unwrap()
    }

    /// Registers `memory` by the rig's method.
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

    /// Registers new memory as `count` pages of 4 KiB that a peer may read and write.
    pub fn register_pages(&self, count: usize) -> Region {
        let memory = self.memory(0, count * PAGE, &[]);
        self.register(memory, remote_access(), Some(PAGE)).unwrap()
    }

    /// The model's view of a key.
    pub fn key(&self, key: u32) -> KeyInfo {
        let found = self.model.keys().into_iter().find(|info| info.key == key);
        found.unwrap_or_else(|| panic!("{self}: no key {key:#x}"))
    }

    /// Returns how many firmware commands `work` took, and its result.
    pub fn count_commands<T>(&self, work: impl FnOnce() -> T) -> (u64, T) {
        let before = self.model.counters().commands;
        let result = work();
        (self.model.counters().commands - before, result)
    }

    /// Has a peer write and read every byte of `region`, and checks that each is in its place.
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
        assert!(seen == inward, "{self}: a write reached the wrong bytes");
        region.write(0, &outward).unwrap();
        self.model.peer_read(key, address, &mut seen).unwrap();
        assert!(seen == outward, "{self}: a read reached the wrong bytes");
    }

    /// Closes the card, and checks that it saw no violation and holds no object.
    pub fn finish(self) {
        self.card.close().unwrap();
        self.model.assert_clean();
    }
}

impl std::fmt::Display for RegistrationRig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} by {}", self.model.profile(), self.method)
    }
}
