//! TODO

use super::caps::Mode;
use super::hca::Hca;
use super::memory::Memory;
use crate::icm::registers::Registers;
use crate::options::Options;
use crate::profile::Profile;

pub struct Mthca {
    pub mode: Mode,
    pub hidden_ddr: bool,
    pub guid: u64,
    pub registers: Registers,
    pub memory: Memory,
    pub hca: Option<Hca>,
    /// What was still alive at CLOSE_HCA.
    pub abandoned: Vec<String>,
}

impl Mthca {
    pub fn new(options: &Options) -> Mthca {
        let mode = match options.profile {
            Profile::Tavor => Mode::Tavor,
            _ => Mode::Arbel,
        };
        let [a, b, c, d, e, f] = options.mac();
        Mthca {
            mode,
            hidden_ddr: options.hidden_ddr,
            guid: u64::from_be_bytes([a, b, c, d, e, f, 0, 0]),
            registers: Registers::new(false),
            memory: Memory::new(mode),
            hca: None,
            abandoned: Vec::new(),
        }
    }
}
