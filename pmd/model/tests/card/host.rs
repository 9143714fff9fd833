//! A host that drives registers and the command queue, and can be made to do it wrongly.

use mlx_pmd_model::{Model, Profile};

use crate::memory::{Memory, PAGE};

pub const QUERY_HCA_CAP: u32 = 0x100;
pub const INIT_HCA: u32 = 0x102;
pub const ENABLE_HCA: u32 = 0x104;
pub const QUERY_PAGES: u32 = 0x107;
pub const MANAGE_PAGES: u32 = 0x108;
pub const SET_HCA_CAP: u32 = 0x109;
pub const QUERY_ISSI: u32 = 0x10a;
pub const SET_ISSI: u32 = 0x10b;
pub const CREATE_MKEY: u32 = 0x200;
pub const CREATE_EQ: u32 = 0x301;
pub const ALLOC_PD: u32 = 0x800;
pub const ALLOC_UAR: u32 = 0x802;
pub const NOP: u32 = 0x80d;

pub const BAD_PARAMETER: u8 = 3;

pub const ADDRESS_HIGH: u64 = 0x10;
pub const ADDRESS_LOW: u64 = 0x14;
pub const COMMAND_DOORBELL: u64 = 0x18;
const TOKEN: u32 = 0x5a;

/// Big-endian words under construction.
#[derive(Clone)]
pub struct Words(pub Vec<u8>);

impl Words {
    pub fn new(len: usize) -> Words {
        Words(vec![0; len])
    }

    pub fn bytes(mut self, offset: usize, bytes: &[u8]) -> Words {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    pub fn set(self, offset: usize, value: u32) -> Words {
        self.bytes(offset, &value.to_be_bytes())
    }

    pub fn set64(self, offset: usize, value: u64) -> Words {
        self.bytes(offset, &value.to_be_bytes())
    }
}

pub fn command(opcode: u32, op_mod: u32, len: usize) -> Words {
    Words::new(len).set(0, opcode << 16).set(4, op_mod)
}

/// ACCESS_REG for a register of `len` bytes.
pub fn register(id: u32, read: bool, len: usize) -> Words {
    command(0x805, read.into(), 16 + len).set(8, id)
}

pub fn word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes(bytes[offset..][..4].try_into().unwrap())
}

pub struct Host {
    pub model: Model,
    pub memory: Memory,
    /// The command queue. Only its first slot is used.
    pub slot: u64,
}

impl Host {
    /// Straight after power-on, with bus mastering.
    pub fn cold(profile: Profile) -> Host {
        Host::plug(Model::builder(profile).build())
    }

    /// After INIT_HCA, on a card with choices of its own.
    pub fn running_on(model: Model) -> Host {
        Host::plug(model).connect().boot().start(0)
    }

    fn plug(model: Model) -> Host {
        let mut memory = Memory::new();
        model.attach(&memory.iommu);
        memory.config_write(&model, 4, &[0b110, 0]);
        let slot = memory.alloc(PAGE);
        Host {
            model,
            memory,
            slot,
        }
    }

    /// Ready for the first command.
    pub fn connected(profile: Profile) -> Host {
        Host::cold(profile).connect()
    }

    /// Enabled, and with boot pages given.
    pub fn booted(profile: Profile) -> Host {
        Host::connected(profile).boot()
    }

    /// After INIT_HCA, with UARs that lie `4096 << log_uar_page` bytes apart.
    pub fn running(profile: Profile, log_uar_page: u16) -> Host {
        Host::booted(profile).start(log_uar_page)
    }

    /// Running again after a function reset.
    pub fn restarted(self) -> Host {
        self.model.reset();
        self.memory.config_write(&self.model, 4, &[0b110, 0]);
        self.connect().boot().start(0)
    }

    fn connect(self) -> Host {
        self.model.settle();
        self.announce_queue();
        self.model.settle();
        self
    }

    fn boot(mut self) -> Host {
        self.run(command(ENABLE_HCA, 0, 16));
        self.run(command(SET_ISSI, 0, 16).set(8, 1));
        self.satisfy(1);
        self
    }

    fn start(mut self, log_uar_page: u16) -> Host {
        let current = self.capabilities(1);
        self.run(set_capabilities(&current).bytes(0x10 + 0x92, &log_uar_page.to_be_bytes()));
        self.satisfy(2);
        self.run(command(INIT_HCA, 0, 16));
        self
    }

    pub fn register(&self, offset: u64, value: u32) {
        self.store(offset, &value.to_be_bytes());
    }

    pub fn store(&self, offset: u64, data: &[u8]) {
        self.memory.bar_write(&self.model, 0, offset, data);
    }

    pub fn announce_queue(&self) {
        self.register(ADDRESS_HIGH, (self.slot >> 32) as u32);
        self.register(ADDRESS_LOW, self.slot as u32);
    }

    /// A chain of mailboxes for what follows a message's first 16 bytes.
    fn chain(&mut self, message: &[u8]) -> u64 {
        let blocks = message[16..].chunks(512);
        let count = blocks.len();
        if count == 0 {
            return 0;
        }
        let first = self.memory.alloc(count * 1024);
        for (number, data) in blocks.enumerate() {
            let address = first + number as u64 * 1024;
            let next = if number + 1 < count {
                address + 1024
            } else {
                0
            };
            let block = Words::new(0x240)
                .bytes(0, data)
                .set64(0x230, next)
                .set(0x238, number as u32)
                .set(0x23c, TOKEN << 16);
            self.memory.write(address, &block.0);
        }
        first
    }

    /// Writes a command without ringing. Returns the address of its output chain.
    pub fn post(&mut self, input: &Words, output_len: usize) -> u64 {
        let (input_chain, output_chain) = (self.chain(&input.0), self.chain(&vec![0; output_len]));
        let entry = Words::new(64)
            .set(0, 7 << 24)
            .set(4, input.0.len() as u32)
            .set64(8, input_chain)
            .bytes(0x10, &input.0[..16])
            .set64(0x30, output_chain)
            .set(0x38, output_len as u32)
            .set(0x3c, TOKEN << 24 | 1);
        self.memory.write(self.slot, &entry.0);
        output_chain
    }

    /// Returns the delivery status, or `None` while firmware owns the entry.
    pub fn ring(&self) -> Option<u8> {
        self.register(COMMAND_DOORBELL, 1);
        self.model.settle();
        let status = self.memory.read(self.slot + 0x3f, 1)[0];
        (status & 1 == 0).then_some(status >> 1)
    }

    pub fn call(&mut self, input: Words, output_len: usize) -> Vec<u8> {
        let chain = self.post(&input, output_len);
        assert_eq!(self.ring(), Some(0), "{:?}", self.model.violations());
        let mut output = self.memory.read(self.slot + 0x20, 16);
        for block in 0..(output_len as u64 - 16).div_ceil(512) {
            output.extend(self.memory.read(chain + block * 1024, 512));
        }
        output.truncate(output_len);
        output
    }

    pub fn status(&mut self, input: Words) -> u8 {
        self.call(input, 16)[0]
    }

    /// Runs a command that must succeed. Returns the number of the object, if it made one.
    #[track_caller]
    pub fn run(&mut self, input: Words) -> u32 {
        word(&self.run_with(input, 32), 8) & 0xff_ffff
    }

    /// As `run`, but returns the whole output.
    #[track_caller]
    pub fn run_with(&mut self, input: Words, output_len: usize) -> Vec<u8> {
        let output = self.call(input, output_len);
        assert_eq!(output[0], 0, "{:?}", self.model.violations());
        output
    }

    pub fn capabilities(&mut self, op_mod: u32) -> Vec<u8> {
        self.call(command(QUERY_HCA_CAP, op_mod, 16), 0x1010)
            .split_off(16)
    }

    /// The command that gives `count` fresh pages, and the address of the first.
    pub fn pages(&mut self, count: u32) -> (Words, u64) {
        let first = self.memory.alloc(count as usize * PAGE);
        let mut input = command(MANAGE_PAGES, 1, 16).set(12, count);
        let addresses = (first..).step_by(PAGE).take(count as usize);
        input.0.extend(addresses.flat_map(u64::to_be_bytes));
        (input, first)
    }

    /// Gives the boot (1), init (2) or run-time (3) pages. Returns the address of the first.
    pub fn satisfy(&mut self, kind: u32) -> u64 {
        let count = word(&self.call(command(QUERY_PAGES, kind, 16), 16), 12);
        let (input, first) = self.pages(count);
        self.run(input);
        first
    }

    /// A ring of 64-byte entries whose last bytes are all `last`.
    pub fn ring_of(&mut self, log_entries: u32, last: u8) -> u64 {
        let address = self.memory.alloc(64 << log_entries);
        let entry = Words::new(64).set(60, last.into());
        self.memory
            .write(address, &entry.0.repeat(1 << log_entries));
        address
    }

    /// An event queue of four entries for the event types in `mask`.
    pub fn event_queue(&mut self, uar: u32, mask: u64) -> u32 {
        let ring = self.ring_of(2, 1);
        self.run(
            command(CREATE_EQ, 0, 0x118)
                .set(0x1c, 2 << 24 | uar)
                .set64(0x58, mask)
                .set64(0x110, ring),
        )
    }

    #[track_caller]
    pub fn assert_blameless(&self) {
        assert_eq!(self.model.violations(), []);
        assert_eq!(self.model.unknown_commands(), [""; 0]);
    }

    /// The first violation must name the cause, so all that came before it was accepted.
    #[track_caller]
    pub fn assert_caught(&self, cause: &str) {
        let seen = self.model.violations();
        let named = seen
            .first()
            .is_some_and(|first| first.to_string().contains(cause));
        assert!(named, "expected {cause:?}, saw {seen:?}");
    }
}

pub fn set_capabilities(page: &[u8]) -> Words {
    command(SET_HCA_CAP, 0, 0x1010).bytes(16, page)
}
