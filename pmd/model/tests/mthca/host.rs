//! A minimal InfiniHost driver, which does just enough to register memory.

use mlx_pmd_model::{Model, Profile};

use crate::common::{Memory, PAGE};

pub const HCR: u64 = 0x8_0680;
pub const GO: u32 = 1 << 23;
pub const SW2HW_MPT: u32 = 0x0d;
pub const HW2SW_MPT: u32 = 0x0f;
pub const WRITE_MTT: u32 = 0x11;
pub const NOP: u32 = 0x31;
pub const MAP_ICM: u32 = 0xffa;
pub const UNMAP_ICM: u32 = 0xff9;
pub const ALL_RIGHTS: u32 = 0xf << 10;

/// The size of the table memory. The context tables take the first half, and the MTT the second.
const SPACE: u64 = 2 << 20;
pub const MTT: u64 = SPACE / 2;
/// The offset in the MTT of the tests' first entry. It is near the end of a page, so that the
/// entries cross into the next.
pub const FIRST: u64 = 0x1fc0;
pub const INDEX: u32 = 20;

pub struct Host {
    pub model: Model,
    pub memory: Memory,
    pub mailbox: u64,
    /// The card's address of its tables.
    base: u64,
    /// The bus address of Arbel's ICM.
    pub icm: Option<u64>,
}

pub fn put(data: &mut [u8], at: usize, value: u64) {
    data[at..at + 8].copy_from_slice(&value.to_be_bytes());
}

impl Host {
    pub fn all() -> [Host; 3] {
        [
            (Profile::Tavor, false),
            (Profile::Tavor, true),
            (Profile::Arbel, false),
        ]
        .map(|(profile, hidden)| Host::open(profile, hidden))
    }

    pub fn open(profile: Profile, hidden: bool) -> Host {
        let model = Model::builder(profile).hidden_ddr(hidden).build();
        let mut memory = Memory::attach(&model);
        let mailbox = memory.alloc(PAGE);
        let mut host = Host {
            model,
            memory,
            mailbox,
            base: 0,
            icm: None,
        };
        if profile == Profile::Tavor {
            assert_eq!(host.command(0x01, 0, 0), 0);
            assert_eq!(host.command(0x05, 0, 0), 0);
            host.base = u64::from_be_bytes(host.memory.read(mailbox, 8).try_into().unwrap());
        } else {
            assert_eq!(host.command(0xff8, 0, 0), 0x22);
            host.map_pages(0xfff, 8 << 20);
            assert_eq!(host.command(0xff6, 0, 0), 0);
            assert_eq!(host.command(0xffd, SPACE, 0), 0);
            host.map_pages(0xffc, 2 * PAGE);
            host.icm = Some(host.map_pages(MAP_ICM, SPACE as usize));
        }
        let mut input = [0; 0x200];
        // These are the QP, SRQ, CQ, extended QP, EQ and MPT tables, each with log2 of its size.
        let tables = [
            (0x30, 5),
            (0x48, 5),
            (0x50, 8),
            (0x60, 0),
            (0x80, 5),
            (0xf0, 0),
        ];
        let uars = [(0x130, 0), (0x138, 0)];
        for (place, (at, log)) in (0..).zip(tables.into_iter().chain(uars)) {
            put(&mut input, at, host.base + (place << 16) + log);
        }
        input[0xfb] = 8;
        put(&mut input, 0x100, host.base + MTT);
        assert_eq!(
            host.send(0x07, &input, 0),
            0,
            "{:?}",
            host.model.violations()
        );
        host
    }

    fn map_pages(&mut self, opcode: u32, len: usize) -> u64 {
        let bus = self.memory.alloc(len);
        assert_eq!(
            self.map(opcode, 0, bus | u64::from((len / PAGE).ilog2())),
            0
        );
        bus
    }

    pub fn map(&self, opcode: u32, icm: u64, page: u64) -> u8 {
        self.send(opcode, &[icm, page].map(u64::to_be_bytes).concat(), 1)
    }

    pub fn close(self) {
        assert_eq!(self.command(0x08, 0, 0), 0);
        if self.icm.is_some() {
            assert_eq!(self.command(UNMAP_ICM, 0, SPACE as u32 / 4096), 0);
            assert_eq!(self.command(0xffb, 0, 0), 0);
            assert_eq!(self.command(0xffe, 0, 0), 0);
        } else {
            assert_eq!(self.command(0x02, 0, 0), 0);
        }
        self.model.assert_clean();
    }

    pub fn post(&self, opcode: u32, input: u64, modifier: u32) {
        let [(a, b), (c, d)] = [input, self.mailbox].map(|x| ((x >> 32) as u32, x as u32));
        for (word, value) in (0..).zip([a, b, modifier, c, d, 0xffff << 16, GO | opcode]) {
            self.write(HCR + 4 * word, &value.to_be_bytes());
        }
        self.model.settle();
    }

    pub fn write(&self, offset: u64, data: &[u8]) {
        self.memory.bar_write(&self.model, 0, offset, data);
    }

    pub fn register(&self, offset: u64) -> u32 {
        let mut word = [0; 4];
        self.model.bar_read(0, offset, &mut word);
        u32::from_be_bytes(word)
    }

    pub fn command(&self, opcode: u32, input: u64, modifier: u32) -> u8 {
        self.post(opcode, input, modifier);
        let word = self.register(HCR + 0x18);
        assert_eq!(word & GO, 0);
        (word >> 24) as u8
    }

    pub fn send(&self, opcode: u32, input: &[u8], modifier: u32) -> u8 {
        self.memory.write(self.mailbox, input);
        self.command(opcode, self.mailbox, modifier)
    }

    /// Stores entries in the most direct way that the card has.
    #[allow(unsafe_code)]
    pub fn store(&self, offset: u64, entries: &[u64]) {
        let bytes: Vec<u8> = entries
            .iter()
            .flat_map(|entry| entry.to_be_bytes())
            .collect();
        if let Some(icm) = self.icm {
            self.memory.write(icm + MTT + offset, &bytes);
        } else if let Some(bar) = self.model.bar_memory(4) {
            let at = (MTT + offset) as usize;
            assert!(at + bytes.len() <= bar.len());
            // SAFETY: the bytes lie inside the BAR, and the model runs only on this thread.
            unsafe {
                bar.cast::<u8>()
                    .add(at)
                    .as_ptr()
                    .copy_from(bytes.as_ptr(), bytes.len())
            }
        } else {
            let header = [self.base + MTT + offset, 0].map(u64::to_be_bytes).concat();
            assert_eq!(
                self.send(WRITE_MTT, &[header, bytes].concat(), entries.len() as u32),
                0
            );
        }
    }

    /// Runs SW2HW_MPT for [`Host::key`].
    pub fn enable(&self, rights: u32, start: u64, len: u64, log_page: u64, offset: u64) -> u8 {
        let mut entry = [0; 0x40];
        put(
            &mut entry,
            0,
            u64::from(0xf002_0100 | rights) << 32 | (log_page - 12),
        );
        put(&mut entry, 8, u64::from(0x7700_0000 | INDEX) << 32 | 5);
        put(&mut entry, 0x10, start);
        put(&mut entry, 0x18, len);
        put(&mut entry, 0x2c, self.base + MTT + offset);
        self.send(SW2HW_MPT, &entry, INDEX)
    }

    pub fn key(&self) -> u32 {
        match self.icm {
            Some(_) => INDEX << 8 | 0x77,
            None => 0x7700_0000 | INDEX,
        }
    }

    /// Stores the entries of ten pages, whose bus addresses descend.
    pub fn pages(&mut self) -> Vec<u64> {
        let pages: Vec<_> = (0..10).map(|_| self.memory.alloc(PAGE)).collect();
        let entries: Vec<_> = pages.iter().rev().map(|page| page | 1).collect();
        self.store(FIRST, &entries);
        pages.into_iter().rev().collect()
    }

    #[track_caller]
    pub fn assert_violation(&self, text: &str) {
        let last = self.model.violations().pop().map(|last| last.to_string());
        assert!(
            last.as_ref().is_some_and(|last| last.contains(text)),
            "{last:?}"
        );
    }
}
